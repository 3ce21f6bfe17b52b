"""The inference.json that release 0.1 saved into each trained bundle names `measure_report` by this path."""

from medvlm_num.placing.reports import measure_report

__all__ = ["measure_report"]
