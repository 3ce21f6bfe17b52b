"""The one entry to measuring, for the command, the bundles, the batch runner and Python."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from numpy.typing import ArrayLike

from dicom_tools import Answer, Finding, InputError, Objection, Volume
from medvlm_num.bundles import bundle_path
from medvlm_num.devices import pick_device
from medvlm_num.memory import TO_ANSWER, keep_freed_memory, memory_advice
from medvlm_num.model import NumberVLM
from medvlm_num.sources import Source, find_model
from medvlm_num.tasks.measuring import results, search
from medvlm_num.tasks.measuring.calipers import as_point
from medvlm_num.tasks.measuring.conversation import converse
from medvlm_num.tasks.measuring.free_text import answer_in_text
from medvlm_num.tasks.measuring.questions import QUANTITIES, named_slice, normalised, understand
from medvlm_num.views import middle_slice

BUNDLED = "ct_measurement"


class Measurer:
    """Measures lesions at points, and answers questions about structures.

    Args:
        model: A bundle or a stock VLM, by folder or hub name, or a model in memory. By default the bundled model.
        device: "cpu", "cuda" or "cuda:N". By default a GPU if there is one.
    """

    @memory_advice(TO_ANSWER)
    def __init__(
        self, model: str | os.PathLike[str] | NumberVLM | None = None, *, device: str | torch.device | None = None
    ) -> None:
        self.source: Source | None = None
        if not isinstance(model, NumberVLM):
            self.source = find_model(model or bundle_path(BUNDLED))
            model = self.source.load(device)
        self.model = model.to(pick_device(device)).eval()
        keep_freed_memory()

    @property
    def model_name(self) -> str:
        """The name of the model's bundle."""
        return self.source.name if self.source else "unsaved"

    @cached_property
    def model_hash(self) -> str:
        """The SHA-256 of the saved weights and settings."""
        return self.source.hash() if self.source else ""

    def measure(
        self,
        volume: Volume,
        *,
        voxel: ArrayLike | None = None,
        lps: ArrayLike | None = None,
        ras: ArrayLike | None = None,
        box_lps: ArrayLike | None = None,
        label: str = "",
    ) -> Finding:
        """Measure the lesion at a point anywhere inside it, or in a rough box.

        Args:
            volume: The scan.
            voxel, lps, ras: The point, in one of these frames.
            box_lps: Two opposite corners. The box helps to find the lesion; it does not bound the result.
            label: Copied to the finding.

        Raises:
            InputError: If the point is outside the scan.
        """
        hint_mm = 0.0
        if box_lps is not None:
            corners = np.asarray(box_lps, dtype=float)
            if corners.size != 6 or not np.isfinite(corners).all():
                raise InputError("a box needs two corners of three finite numbers each")
            hint_mm = float(np.ptp(corners.reshape(2, 3), axis=0)[:2].max())
            if voxel is None and lps is None and ras is None:
                lps = corners.reshape(2, 3).mean(0)
        (finding,) = self._measure(volume, [volume.point_lps(voxel=voxel, lps=lps, ras=ras)], hint_mm)
        return replace(finding, label=label)

    def measure_many(self, volume: Volume, points_lps: Sequence[ArrayLike]) -> list[Finding]:
        """Measure the lesion at each point, in batches. The results are those of `measure`."""
        return self._measure(volume, [volume.point_lps(lps=point) for point in points_lps], 0.0)

    def screen(self, volume: Volume, points_lps: Sequence[ArrayLike]) -> list[Finding]:
        """Take one quick look at each point, to rank candidates by `confidence`. The sizes are rough and unchecked."""
        settings, axial = self.model.settings, volume.axial()
        points = [volume.point_lps(lps=point) for point in points_lps]
        if not settings.measures_points:
            return self._measure(volume, points, 0.0)
        outcomes = search.run_together(self.model, [search.glance(axial, point, settings.views) for point in points])
        return [results.rough_finding(*pair, settings) for pair in zip(outcomes, points, strict=True)]

    def _measure(self, volume: Volume, points: Sequence[np.ndarray], hint_mm: float) -> list[Finding]:
        settings, axial = self.model.settings, volume.axial()
        if not settings.measures_points:
            reason = f"this model was not trained to measure at a point. {self.abilities}"
            return [
                Finding("declined", point_lps=as_point(p)).objected(Objection("declined", "not taught", reason))
                for p in points
            ]
        searches = [search.find_lesion(axial, point, settings.views, hint_mm=hint_mm) for point in points]
        outcomes = search.run_together(self.model, searches)
        return [results.checked_finding(*pair, settings) for pair in zip(outcomes, points, strict=True)]

    def ask(self, volume: Volume, text: str) -> Answer:
        """Answer a question such as "How wide is the body on image 40?", or decline it and say what can be asked.

        Without an image number, the scan's middle slice is measured.

        Raises:
            InputError: If the scan has no such image.
        """
        settings, axial = self.model.settings, volume.axial()
        if normalised(text) in settings.questions:
            return converse(self.model, axial, text)
        if self.model.backbone.origin and not understand(text, settings.structures):
            return answer_in_text(self.model, axial, text)
        if not (request := understand(text, settings.structures)):
            reason = f"this model was not trained for that question. {self.abilities}"
            return Answer("declined", f"Not answered: {reason}", reason=reason)
        k = named_slice(axial, text)
        k = middle_slice(axial) if k is None else k
        searches = [search.find_structure(axial, k, name, settings.views) for name in request.structures]
        pairs = zip(search.run_together(self.model, searches), request.structures, strict=True)
        return results.joined([results.structure_answer(*pair, request.quantities, settings) for pair in pairs])

    def survey(self, volume: Volume) -> list[Answer]:
        """Measure every structure in view, and return one answer for each."""
        answers = (self.ask(volume, f"Measure the {name}") for name in self.model.settings.structures)
        return [answer for answer in answers if not answer.findings[0].has("nothing there")]

    @property
    def abilities(self) -> str:
        """What this model answers, in a sentence or two."""
        settings, parts = self.model.settings, []
        if settings.structures:
            parts.append(
                f"It gives the {', '.join(QUANTITIES[:-1])} or {QUANTITIES[-1]} of: {', '.join(settings.structures)}, "
                f'as in "How wide is the {settings.structures[0]} on image 40?"'
            )
        if settings.measures_points:
            parts.append("It measures a lesion or a round vessel when given a point inside it.")
        if settings.questions:
            parts.append(f"It answers the {len(settings.questions)} questions listed in its models/model.json.")
        return " ".join(parts) or "Train it with the ct_measurement bundle first."
