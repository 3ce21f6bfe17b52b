"""The one entry to measuring, for the command, the bundles, the batch runner and Python."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, cached_property

import numpy as np
import torch
from numpy.typing import ArrayLike

from dicom_tools import Answer, Finding, InputError, Objection, Volume
from medvlm_num.bundles import bundle_path
from medvlm_num.checkpoint import load_model
from medvlm_num.devices import pick_device
from medvlm_num.memory import TO_ANSWER, memory_advice
from medvlm_num.model.backbones.outline import OutlineBackbone
from medvlm_num.model.vlm import NumberVLM
from medvlm_num.questions import Intent, named_slice, normalised
from medvlm_num.sources import Source, find_model
from medvlm_num.tasks.lesions import finder, findings, judging
from medvlm_num.tasks.lesions import search as outlining
from medvlm_num.tasks.lesions.finder import Description, Suspect
from medvlm_num.tasks.lesions.looks import Marks
from medvlm_num.tasks.measuring import results, search
from medvlm_num.tasks.measuring.answers import answer_of
from medvlm_num.tasks.measuring.calipers import as_point
from medvlm_num.tasks.measuring.conversation import converse
from medvlm_num.tasks.measuring.free_text import answer_in_text
from medvlm_num.tasks.organs import map_anatomy
from medvlm_num.tasks.organs.findings import drafts_of, findings_of
from medvlm_num.tasks.organs.structures import AORTIC_LEVELS
from medvlm_num.views import middle_slice

BUNDLED = "ct_measurement"
MAX_FURTHER_POINTS = 64


@cache
def _bundled() -> NumberVLM:
    """Return the shipped model, which reads questions and finds lesions for a backbone that cannot."""
    return load_model(bundle_path(BUNDLED))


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
        self._outlines = model.backbone if isinstance(model.backbone, OutlineBackbone) else None

    @property
    def model_name(self) -> str:
        """The name of the model's bundle."""
        return self.source.name if self.source else "unsaved"

    @cached_property
    def model_hash(self) -> str:
        """The SHA-256 of the saved weights and settings."""
        return self.source.hash() if self.source else ""

    @property
    def _finder(self) -> tuple[OutlineBackbone, dict[str, float]]:
        model = self.model if self._outlines else _bundled()
        assert isinstance(model.backbone, OutlineBackbone)
        return model.backbone, model.settings.calibration

    def measure(
        self,
        volume: Volume,
        *,
        voxel: ArrayLike | None = None,
        lps: ArrayLike | None = None,
        ras: ArrayLike | None = None,
        box_lps: ArrayLike | None = None,
        include_lps: Sequence[ArrayLike] = (),
        exclude_lps: Sequence[ArrayLike] = (),
        label: str = "",
    ) -> Finding:
        """Measure the lesion at a point anywhere inside it, or in a rough box.

        Args:
            volume: The scan.
            voxel, lps, ras: The point, in one of these frames.
            box_lps: Two opposite corners. The box helps to find the lesion; it does not bound the result.
            include_lps, exclude_lps: Further points that correct the outline: they belong to the lesion, or do not.
            label: Copied to the finding.

        Raises:
            InputError: If a point is outside the scan.
        """
        corners = None
        if box_lps is not None:
            corners = np.asarray(box_lps, dtype=float)
            if corners.size != 6 or not np.isfinite(corners).all():
                raise InputError("a box needs two corners of three finite numbers each")
            corners = corners.reshape(2, 3)
            if voxel is None and lps is None and ras is None:
                lps = corners.mean(0)
        if (further := len(include_lps) + len(exclude_lps)) > MAX_FURTHER_POINTS:
            raise InputError(f"a lesion takes at most {MAX_FURTHER_POINTS} further points, got {further}")
        if further and not self._outlines:
            raise InputError("this model draws no outline, so further points cannot correct it: use the bundled model")
        include, exclude = (
            np.reshape([volume.point_lps(lps=point) for point in points], (-1, 3))
            for points in (include_lps, exclude_lps)
        )
        point = volume.point_lps(voxel=voxel, lps=lps, ras=ras)
        if (np.linalg.norm(np.vstack([point, include])[:, None] - exclude, axis=-1) < volume.spacing_mm.min()).any():
            raise InputError("one point is given as both inside the lesion and outside it")
        return replace(self._measure(volume, [Marks(point, include, exclude, corners)])[0], label=label)

    def measure_many(self, volume: Volume, points_lps: Sequence[ArrayLike]) -> list[Finding]:
        """Measure the lesion at each point, in batches. The results are those of `measure`."""
        return self._measure(volume, [Marks(volume.point_lps(lps=point)) for point in points_lps])

    def screen(self, volume: Volume, points_lps: Sequence[ArrayLike]) -> list[Finding]:
        """Take one quick look at each point, and give its sizes whatever is there. They are rough and unchecked."""
        settings, axial = self.model.settings, volume.axial()
        marks = [Marks(volume.point_lps(lps=point)) for point in points_lps]
        if not settings.measures_points:
            return self._measure(volume, marks)
        if self._outlines:
            traced = judging.trace_points(self._outlines, axial, marks, outlining.glance)
            return [findings.unchecked(each, settings.calibration) for each in judging.judge(self.model, traced)]
        outcomes = search.run_together(self.model, [search.glance(axial, m.point, settings.views) for m in marks])
        return [results.rough_finding(each, m.point, settings) for each, m in zip(outcomes, marks, strict=True)]

    @memory_advice(TO_ANSWER)
    def _measure(self, volume: Volume, marks: Sequence[Marks]) -> list[Finding]:
        settings, axial = self.model.settings, volume.axial()
        if not settings.measures_points:
            reason = f"this model was not trained to measure at a point. {self.abilities}"
            objection = Objection("declined", "not taught", reason)
            return [Finding("declined", point_lps=as_point(each.point)).objected(objection) for each in marks]
        if self._outlines:
            judged = judging.judge(self.model, judging.trace_points(self._outlines, axial, marks))
            return [findings.checked(each, settings.calibration) for each in judged]
        hints_mm = [0.0 if each.box is None else float(np.ptp(each.box, axis=0)[:2].max()) for each in marks]
        searches = [
            search.find_lesion(axial, each.point, settings.views, hint_mm=hint_mm)
            for each, hint_mm in zip(marks, hints_mm, strict=True)
        ]
        outcomes = zip(search.run_together(self.model, searches), marks, strict=True)
        return [results.checked_finding(outcome, each.point, settings) for outcome, each in outcomes]

    def locate(self, volume: Volume, description: Description, k: int | None = None) -> list[Suspect]:
        """Return the places that a report's words and size may mean, the likeliest first.

        It searches slice `k` of `volume.axial()`, or without one the organ that the description names.
        """
        backbone, calibration = self._finder
        return finder.ranked(finder.candidates(backbone, volume.axial(), description, k), description, calibration)

    def lesions_near(
        self, volume: Volume, point_lps: ArrayLike, *, size_mm: float, reach_mm: float
    ) -> list[np.ndarray]:
        """Return points within `reach_mm` of a place that may lie in a lesion of about a size, the likeliest first."""
        return finder.near(self._finder[0], volume.axial(), np.asarray(point_lps, float), size_mm, reach_mm)

    def read(self, text: str) -> Intent | None:
        """Return what a question asks of the structures that this model knows, or None if it asks anything else."""
        settings = self.model.settings
        if not settings.structures or normalised(text) in settings.questions:
            return None
        return self._finder[0].reader.read(text, settings.structures)

    def ask(self, volume: Volume, text: str) -> Answer:
        """Answer a question such as "What is the volume of the spleen?", or decline it and say what can be asked.

        Without an image number, the whole scan is searched.

        Raises:
            InputError: If the scan has no such image.
        """
        settings, axial = self.model.settings, volume.axial()
        if normalised(text) in settings.questions:
            return converse(self.model, axial, text)
        if intent := self.read(text):
            return self.answer(axial, intent, named_slice(axial, text))
        if self.model.backbone.origin:
            return answer_in_text(self.model, axial, text)
        reason = f"this model was not trained for that question. {self.abilities}"
        return Answer("declined", f"Not answered: {reason}", reason=reason)

    @memory_advice(TO_ANSWER)
    def answer(self, volume: Volume, intent: Intent, k: int | None = None) -> Answer:
        """Measure what a question was read to ask, on slice `k` of `volume.axial()` if one is given."""
        settings, axial = self.model.settings, volume.axial()
        if unknown := [name for name in intent.structures if name not in settings.structures]:
            objection = Objection("declined", "not taught", f"this model was not trained for it. {self.abilities}")
            return answer_of([Finding("declined", kind=name, site=name).objected(objection) for name in unknown])
        if not self._outlines:
            quantities = results.quantities_for(intent.quantities)
            shown = middle_slice(axial) if k is None else k
            searches = [search.find_structure(axial, shown, name, settings.views) for name in intent.structures]
            outcomes = search.run_together(self.model, searches)
            pairs = zip(outcomes, intent.structures, strict=True)
            found = [results.structure_finding(*pair, quantities, settings, named=k is not None) for pair in pairs]
            return answer_of(found, outcomes[0].reading.strides)
        anatomy = map_anatomy(self._outlines.anatomy, axial)
        drafts = {name: drafts_of(anatomy, name, intent.quantities, k) for name in intent.structures}
        found, replies = findings_of(self.model, axial, drafts)
        # "The aorta" means each of its levels that the scan shows.
        levels = [finding for finding in found if finding.kind in AORTIC_LEVELS]
        if len(levels) > 1 and not all(level.has("not found") for level in levels):
            found = [finding for finding in found if not (finding in levels and finding.has("not found"))]
        return answer_of(found, replies[0].strides if replies else None)

    @memory_advice(TO_ANSWER)
    def survey(self, volume: Volume) -> list[Answer]:
        """Measure every structure in view, and return one answer for each."""
        axial, names = volume.axial(), self.model.settings.structures
        if not self._outlines:
            answers = (self.answer(axial, Intent((name,), ("size",)), middle_slice(axial)) for name in names)
            return [answer for answer in answers if not answer.findings[0].has("not found")]
        drafts = map_anatomy(self._outlines.anatomy, axial).survey() if names else {}
        found, _ = findings_of(self.model, axial, {name: own for name, own in drafts.items() if name in names})
        return [answer_of([finding]) for finding in found]

    @property
    def abilities(self) -> str:
        """What this model answers, in a sentence or two."""
        settings, parts = self.model.settings, []
        if settings.structures:
            what = (
                "volume, length, diameter, density and other sizes" if self._outlines else "width, depth, axes or area"
            )
            parts.append(
                f"It gives the {what} of: {', '.join(settings.structures)}, "
                f'as in "How wide is the {settings.structures[0]} on image 40?"'
            )
        if settings.measures_points:
            parts.append("It measures a lesion or a round vessel when given a point inside it.")
        if settings.questions:
            parts.append(f"It answers the {len(settings.questions)} questions listed in its models/model.json.")
        return " ".join(parts) or "Train it with the ct_measurement bundle first."
