"""Examples of measuring a named structure on one slice."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dicom_tools import Volume
from medvlm_num.model.prompt import Prompt
from medvlm_num.settings import ViewSettings
from medvlm_num.tasks.measuring import form
from medvlm_num.tasks.measuring.examples.appearance import furnished, log_uniform, random_warp, rescanned
from medvlm_num.tasks.measuring.examples.targets import Outlined, describe
from medvlm_num.tasks.measuring.looks import Extent, structure_view, whole_view
from medvlm_num.views import AIR_HU


class StructureExamples:
    """Makes examples of one structure from (object, labelled slices) pairs, on slices with it and without."""

    def __init__(self, labelled: Sequence[tuple[Outlined, Sequence[int]]], settings: ViewSettings) -> None:
        self.settings = settings
        self.present = [(item, ks) for item, known in labelled if (ks := sorted({*known} & {*item.filled}))]
        self.absent = [(item, ks) for item, known in labelled if (ks := sorted({*known} - {*item.filled}))]

    def draw(self, rng: np.random.Generator) -> Prompt:
        """Return an example. The field is random and off centre, since scans may be cropped to the body."""
        pool = self.present if self.present and (rng.random() < 0.75 or not self.absent) else self.absent
        weights = np.sqrt([len(ks) for _, ks in pool])
        item, ks = pool[rng.choice(len(pool), p=weights / weights.sum())]
        k, zoom = int(rng.choice(ks)), log_uniform(rng, 0.8, 1.25)
        found = pool is self.present
        if self.present and rng.random() < 0.5:
            extent = item.extent([k]) if found else self._where_it_would_be(rng, item.scan, k)
            view, scale = structure_view(item.scan, extent, self.settings), log_uniform(rng, 0.88, 1.25)
        else:
            view, scale = whole_view(item.scan, k, self.settings), log_uniform(rng, 0.92, 1.55)
        view = replace(view, centre_lps=view.to_lps(50 + rng.normal(0, 3.5, 2) * scale**2, k))
        # Most patients lie square, with a flat back along the view's edge, and that reads wider than a tilted one.
        askew = rng.choice([0.1, 1], p=[0.6, 0.4])
        stretch = np.diag(np.exp(rng.uniform(-0.12, 0.12) * np.r_[1, -1]))
        warp = stretch @ random_warp(rng, turn=0.25 * askew, stretch=0.1 * askew)
        view = view.warped(scale * warp)  # Never mirrored: structures have sides.
        pixel_mm = zoom * view.field_mm / view.size
        hu, mask = view.sample(), view.sample(item.mask, fill=0)
        if rng.random() < 0.7 and view.field_mm > 300:
            hu = furnished(rng, hu, pixel_mm)
        hu = rescanned(rng, hu + rng.uniform(0, 20) * (hu > -30), pixel_mm, most_noise=90)
        if rng.random() < 0.02:
            hu, mask, found = np.full_like(hu, AIR_HU), 0 * mask, False
        prompt = form.question_about(hu, item.kind, field_mm=zoom * view.field_mm, step_mm=view.step_mm)
        if not found:
            return replace(prompt, answer=form.NOTHING, target_map=mask)
        values = describe(view, {k: item.contours_lps(k)})
        return replace(prompt, answer=form.answer_for(item.kind), answer_values=values, target_map=mask)

    def _where_it_would_be(self, rng: np.random.Generator, scan: Volume, k: int) -> Extent:
        """Borrow the structure's extent from another slice, since a closer look must be able to find nothing too."""
        other, ks = self.present[rng.integers(len(self.present))]
        extent = other.extent([int(rng.choice(ks))])
        offset_mm = extent.centre_lps - other.scan.to_lps(np.array(other.scan.shape) / 2)
        return Extent(scan.to_lps(np.array(scan.shape) / 2) + offset_mm * (1, 1, 0), extent.width_mm, k, k, k)
