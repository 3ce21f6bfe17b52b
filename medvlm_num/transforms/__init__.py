"""MONAI dictionary transforms: thin wrappers over the path that `Measurer` takes."""

from medvlm_num.transforms.loading import LoadCTd, LoadReportd
from medvlm_num.transforms.measuring import BuildPromptd, MakeViewd, Measured
from medvlm_num.transforms.tensors import as_tensor, as_volume

__all__ = ["BuildPromptd", "LoadCTd", "LoadReportd", "MakeViewd", "Measured", "as_tensor", "as_volume"]
