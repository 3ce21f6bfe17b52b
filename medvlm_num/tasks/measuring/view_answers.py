"""One look: put views to the model, and read its replies."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from dicom_tools.mask_geometry import outlines
from medvlm_num.model.generation import generate
from medvlm_num.model.prompt import Reply
from medvlm_num.model.vlm import NumberVLM
from medvlm_num.tasks.measuring import form
from medvlm_num.tasks.measuring.looks import Extent
from medvlm_num.views import SLICE_UNITS, UNITS, View, mean_in_box

BATCH = 32
_SPECK_SHARE = 0.1  # Set by hand: a part of the attention map that is this small beside the largest is no outline.
Subject = np.ndarray | str  # A point in LPS, or a structure's name.
_MIRRORS = ((1, 1), (-1, -1), (-1, 1), (1, -1))


@dataclass(frozen=True)
class ViewAnswer:
    """What the model says of a view.

    Attributes:
        confidence: The probability that there is something to measure.
        numbers: By name in `form.FIELDS`: the median, 5% and 95% quantile, in view units. Empty if the reply
            was not in the trained form.
        focus: The attention map [slices, y, x], if the backbone has one.
    """

    view: View
    is_vessel: bool
    confidence: float
    numbers: dict[str, np.ndarray]
    focus: np.ndarray | None
    strides: dict[str, float | list[float]]

    def mm(self, name: str) -> np.ndarray:
        """Return a length and its quantiles in millimetres."""
        return self.numbers[name] * self.view.field_mm / UNITS

    @cached_property
    def box(self) -> np.ndarray:
        """The corners [[x0, y0], [x1, y1]] in view units."""
        return np.sort(np.reshape([self.numbers[name][0] for name in ("x0", "y0", "x1", "y1")], (2, 2)), axis=0)

    @property
    def overflows(self) -> bool:
        """Whether the object reaches the view's edge."""
        return bool(self.box.min() < 2 or self.box.max() > UNITS - 2)

    @cached_property
    def key_index(self) -> int:
        """The key slice's place among those shown."""
        return int(np.clip(round(self.numbers["key"][0] / SLICE_UNITS) - 1, 0, len(self.view.ks) - 1))

    @cached_property
    def extent(self) -> Extent:
        """Where the object is."""
        view, key = self.view, self.view.ks[self.key_index]
        low, high = sorted(view.k_of(self.numbers[name][0]) for name in ("z0", "z1"))
        k_low, k_high = max(min(round(low + 0.5), key), 0), min(max(round(high - 0.5), key), view.volume.shape[2] - 1)
        width_mm = float(np.ptp(self.box, axis=0).max()) * view.field_mm / UNITS
        return Extent(view.to_lps(self.box.mean(0), key), width_mm, k_low, k_high, key)

    @cached_property
    def outline(self) -> list[np.ndarray]:
        """The attention map's contours on the key slice in view units, less specks; empty if there are none."""
        if self.focus is None:
            return []
        focus = self.focus[self.key_index].T
        contours = [(c + 0.5) * UNITS / len(focus) for c in outlines(focus, min(0.5, max(0.7 * focus.max(), 0.1)))]
        areas = [cv2.contourArea(contour.astype(np.float32)) for contour in contours]
        return [contour for contour, area in zip(contours, areas, strict=True) if area > _SPECK_SHARE * max(areas)]

    @property
    def attention(self) -> float | None:
        """The attention map's mean inside the box on the key slice, if there are both."""
        return None if self.focus is None or not self.numbers else mean_in_box(self.focus[self.key_index], self.box)

    @property
    def open_ends(self) -> tuple[bool, bool]:
        """Whether the object may go on past the lowest and the highest k shown, while the scan does."""
        ks, stride = self.view.ks, abs(self.view.step)
        return (
            self.extent.k_low <= min(ks) >= stride,
            self.extent.k_high >= max(ks) and max(ks) + stride < self.view.volume.shape[2],
        )


def look(model: NumberVLM, requests: Sequence[tuple[View, Subject, int]]) -> list[ViewAnswer]:
    """Answer each (view, subject, mirrors), averaging over that many mirror images of the view."""
    if len(requests) > BATCH:
        return [reading for at in range(0, len(requests), BATCH) for reading in look(model, requests[at : at + BATCH])]
    prompts = []
    for view, subject, mirrors in requests:
        hu = view.sample()
        for sx, sy in _MIRRORS[:mirrors]:
            asked = subject if isinstance(subject, str) else view.warped(np.diag([sx, sy])).point_of(subject)
            prompts.append(form.question_about(hu[:, ::sy, ::sx], asked, field_mm=view.field_mm, step_mm=view.step_mm))
    nothing = model.backbone.answer_ids(form.NOTHING)[0]
    draft = form.answer_for(subject if isinstance(subject, str) else form.LESION)
    fields = form.FIELDS[:-1] if model.backbone.has_map else form.FIELDS  # A map shows the angle better.
    # The answer is heard out even when it would be "nothing", so that the caller can set the threshold.
    replies = iter(generate(model, prompts, max_numbers=len(fields), draft=draft, never_open_with=nothing))
    return [_read(view, [next(replies) for _ in range(mirrors)], fields, nothing) for view, _, mirrors in requests]


def _read(view: View, replies: Sequence[Reply], fields: Sequence[str], nothing: int) -> ViewAnswer:
    confidence = 1 - float(np.mean([reply.opening[nothing] for reply in replies]))
    is_vessel = all(reply.text.lstrip().startswith(form.VESSEL) for reply in replies)
    answers, maps = [], []
    for reply, (sx, sy) in zip(replies, _MIRRORS, strict=False):
        if len(reply.numbers) in (len(fields), len(form.FIELDS)):  # Spelt-out numbers are not cut short.
            numbers = {"angle": np.zeros(3), **dict(zip(form.FIELDS, reply.numbers, strict=False))}
            for sign, near, far in ((sx, "x0", "x1"), (sy, "y0", "y1")):
                if sign < 0:
                    numbers[near], numbers[far] = (UNITS - numbers[name][[0, 2, 1]] for name in (far, near))
            answers.append(numbers | {"angle": numbers["angle"] * sx * sy})
        if reply.focus is not None:
            maps.append(reply.focus[:, ::sy, ::sx])
    mean = {name: np.mean([answer[name] for answer in answers], axis=0) for name in form.FIELDS} if answers else {}
    if answers:  # An angle and a slice are choices, not amounts: their mean may fit neither mirror image.
        mean |= {name: answers[0][name] for name in ("angle", "key")}
    return ViewAnswer(view, is_vessel, confidence, mean, np.mean(maps, axis=0) if maps else None, replies[0].strides)
