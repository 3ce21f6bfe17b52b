"""What inference.json hands to MONAI's SupervisedEvaluator: scans with requests, the inferer and the writer."""

from medvlm_num.inference.engine import MeasuringInferer, Progress, Result, as_inputs
from medvlm_num.inference.lists import ScanRequests, gather_requests
from medvlm_num.inference.writer import ResultWriter

__all__ = [
    "MeasuringInferer",
    "Progress",
    "Result",
    "ResultWriter",
    "ScanRequests",
    "as_inputs",
    "gather_requests",
]
