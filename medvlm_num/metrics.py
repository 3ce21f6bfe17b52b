"""MONAI metrics for measurements. They gather across processes, and count each sample once."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from monai.metrics import CumulativeIterationMetric
from torch import Tensor, distributed

from medvlm_num.evaluation.statistics import AGREEMENT, agreement, box_iou


class _RowMetric(CumulativeIterationMetric):
    """Keeps one row per sample: the prediction, the truth and the sample's index, which is NaN if it has none."""

    pred_width: int
    truth_width: int

    def _compute_tensor(self, y_pred: Tensor, y: Tensor | None = None, **kwargs: Any) -> Tensor:
        if y is None or len(y) != len(y_pred):
            raise ValueError("y needs a row for each row of y_pred")
        pred, truth = (part.reshape(len(part), part.shape[1:].numel()).double().cpu() for part in (y_pred, y))
        if pred.shape[1] != self.pred_width or truth.shape[1] - self.truth_width not in (0, 1):
            raise ValueError(
                f"expected y_pred [batch, {self.pred_width}] and y [batch, {self.truth_width} or one more], "
                f"got {tuple(y_pred.shape)} and {tuple(y.shape)}"
            )
        index = torch.full((len(truth), self.truth_width + 1 - truth.shape[1]), torch.nan)
        return torch.cat([pred, truth, index], 1)

    def extend(self, *data: Any) -> None:
        """Add a batch's rows. MONAI's own fails on an empty batch."""
        if len(data[0]):
            super().extend(*data)

    def _rows(self) -> np.ndarray:
        """Return every process's rows, less repeats. MONAI's own gathering hangs if one process has no sample."""
        rows = [row.tolist() for row in (self._buffers or [[]])[0]]
        shares: list[Any] = [rows]
        if distributed.is_available() and distributed.is_initialized():
            shares = [None] * distributed.get_world_size()
            distributed.all_gather_object(shares, rows)
        table = np.reshape([row for share in shares for row in share], (-1, self.pred_width + self.truth_width + 1))
        if len(shares) > 1 and np.isnan(table[:, -1]).any():
            raise ValueError("with several processes, end each row of y with the sample's index: samplers repeat some")
        return table[np.sort(np.unique(table[:, -1], return_index=True, equal_nan=False)[1]), :-1]


class MeasurementMetric(_RowMetric):
    """Agreement of one quantity with its truth.

    `y_pred` is [batch, 3]: the value and the ends of its interval, NaN if declined. `y` is [batch, 1], or [batch, 2]
    with the sample's index last. Declined samples lower `success_rate` and enter no other figure.

    Args:
        statistic: What `aggregate` returns: mae, relative_error, r2, bias, lower_limit, upper_limit, coverage or
            success_rate.
    """

    pred_width, truth_width = 3, 1

    def __init__(self, statistic: str = "mae") -> None:
        super().__init__()
        if statistic not in AGREEMENT:
            raise ValueError(f"statistic is {statistic!r}, not one of {', '.join(AGREEMENT)}")
        self.statistic = statistic

    def aggregate(self) -> Tensor:
        """Return the statistic over all samples so far, or NaN if there are too few."""
        return torch.tensor(agreement(*self._rows().T)[self.statistic].item())


class BoxIoUMetric(_RowMetric):
    """Mean intersection over union of 3D boxes.

    Boxes are [batch, 6], the lowest corner and then the highest, and `y` may end in the sample's index. A declined
    sample is NaN, and scores 0.
    """

    pred_width = truth_width = 6

    def aggregate(self) -> Tensor:
        """Return the mean over all samples so far."""
        rows = self._rows()
        return torch.tensor(np.nan_to_num(box_iou(rows[:, :6], rows[:, 6:]))).mean().float()
