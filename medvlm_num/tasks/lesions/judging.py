"""Ask the decoder what a traced thing is, and how large.

Each number of its answer is in hundredths of the outline's own size, so 100 agrees with the outline. One range then
serves every size, and RND's distribution is directly one of how far the outline is off.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

import numpy as np

from dicom_tools import Volume
from dicom_tools.mask_geometry import length
from medvlm_num.model.backbones.outline import OutlineBackbone
from medvlm_num.model.generation import generate
from medvlm_num.model.prompt import NUM, Prompt, Reply
from medvlm_num.model.vlm import NumberVLM
from medvlm_num.sites import SITES
from medvlm_num.tasks.lesions import search
from medvlm_num.tasks.lesions.looks import Marks
from medvlm_num.tasks.lesions.maps import SURE, Map
from medvlm_num.tasks.lesions.search import Search, Trace
from medvlm_num.tasks.measuring.form import AGREES, MOST, VESSEL
from medvlm_num.tasks.organs import STRUCTURES, anatomy_at
from medvlm_num.tasks.organs.structures import AORTA, AORTIC_PARTS
from medvlm_num.views import UNITS

ANATOMY = "anatomy"
QUESTION = "measure the lesion"
# An answer opens with one word, which for a lesion is its site's. The long axis, the short axis, the area's square
# root and the box's six faces follow.
OPENINGS = {name: name.split()[0] for name in (*SITES, VESSEL, ANATOMY)}
SIZES, NUMBERS = 3, 9
NAMED_FROM = 0.3  # Each structure is marked on its own, so at a border none need reach a half.
_LOOSER = 1.2  # In logits: how far the border is moved to see how much hangs on it.


@dataclass(frozen=True)
class Traced:
    """A trace, and the anatomy round its point: `anatomy_at` for the bundled structures."""

    trace: Trace
    around: np.ndarray

    @cached_property
    def figures(self) -> dict[str, float]:
        """What hints at how good the outline is, each about 1 in size."""
        whole, last, volume = self.trace.whole, self.trace.last, self.trace.whole.view.volume
        long_mm = length(whole.axes.long) * whole.view.field_mm / UNITS
        lengths = np.log([seen.close.rough_size for seen in last])
        others = [seen.close.on(whole.view) > 0 for seen in last]
        overlap = np.mean([2 * (own & whole.inside).sum() / (own.sum() + whole.inside.sum()) for own in others])
        loose, tight = (Map(whole.view, whole.logits + by).rough_lengths.max() + 1 for by in (_LOOSER, -_LOOSER))
        starts, rivals = (
            np.log([seen.close.width_mm / whole.width_mm for seen in each])
            for each in (self.trace.starts, self.trace.rivals)
        )
        return {
            "size": np.log(long_mm / 20),
            "pixel": np.log(volume.spacing_mm[0]),
            "slice": np.log(volume.spacing_mm[2] / 2.5) * (volume.shape[2] > 1),
            "one slice": float(volume.shape[2] == 1),
            "softness": np.log(10 * whole.softness),
            "spread": np.log(1 + 30 * lengths.std()),
            "mismatch": np.log(0.2 + 20 * (1 - overlap)),
            "leeway": np.log(0.2 + 6 * np.log(loose / tight)),
            "starts": np.median(starts),
            "larger rival": rivals.max(),
            "smaller rival": -rivals.min(),
            "roundness": length(whole.axes.short) / length(whole.axes.long),
            "depth": np.log(len(whole.ks) * volume.spacing_mm[2] / long_mm) * (volume.shape[2] > 1),
            "at point": float(whole.logits[whole.index_of(self.trace.marks.point)] / SURE),
            "quality": np.mean([seen.quality[0] for seen in last]) - 1.5,
            "correction": 8 * np.mean([seen.quality[1] for seen in last]),
            "unsettled": float(not self.trace.settled),
        }

    @property
    def sites(self) -> np.ndarray:
        """The encoder's log-probability of each site, over the fitted looks and the wide starts."""
        return np.mean([seen.sites for seen in (self.trace.last[0], *self.trace.starts)], 0)

    @property
    def prompt(self) -> Prompt:
        """The question, with a token for each slice of one fitted look."""
        starts, last = self.trace.starts, self.trace.last
        close, view = last[0].close, last[0].close.view
        chances = 0.5 + 0.5 * np.tanh(close.logits / 2) / np.tanh(SURE / 2)
        softness = 5 * (chances * (1 - chances)).sum((1, 2)) / (chances.sum((1, 2)) + 10)
        shares = close.rough_lengths / close.rough_lengths.max(), np.sqrt(close.areas / close.areas.max())
        rows = np.column_stack([last[0].features, *shares, softness, chances.max((1, 2))])
        summary, kinds = (np.mean([getattr(seen, name) for seen in last], 0) for name in ("summary", "kinds"))
        kinds = np.concatenate([kinds, *(seen.kinds for seen in starts)])
        overview = np.r_[summary, [*self.figures.values()], kinds / 2, self.sites / 3, self.around.ravel()]
        return Prompt(rows, QUESTION, (), view.field_mm / view.size, view.step_mm, overview=overview)

    def outline(self, kind: str) -> Map:
        """Return what is measured: a lesion whole, and a vessel on the slice of the point."""
        whole = self.trace.whole
        return whole.only(whole.index_of(self.trace.marks.point)[0]) if kind == VESSEL else whole

    def taught(self, what: str, sizes_mm: Sequence[float] = (), box_lps: np.ndarray | None = None) -> Prompt:
        """Return the prompt with its right answer. `what` is one of `OPENINGS`."""
        if box_lps is None:
            return replace(self.prompt, answer=OPENINGS[what])
        outline = self.outline(what)
        own = box_of(outline)
        outward = (box_lps - own) * [[-1], [1]] / (own[1] - own[0])
        values = AGREES * np.r_[np.array(sizes_mm) / sizes_of(outline), 1 + outward.ravel()]
        answer = " ".join([OPENINGS[what], *[NUM] * NUMBERS])
        return replace(self.prompt, answer=answer, answer_values=tuple(values.clip(0, MOST).tolist()))


def sizes_of(outline: Map) -> np.ndarray:
    """Return an outline's long axis, its short axis and its area's square root, in mm."""
    axes = outline.axes
    return np.array([length(axes.long), length(axes.short), axes.area**0.5]) * outline.view.field_mm / UNITS


def box_of(outline: Map) -> np.ndarray:
    """Return an outline's least and greatest corners in LPS, as [2, 3]."""
    faces = min(outline.ks) - 0.5, max(outline.ks) + 0.5
    corners = np.concatenate([outline.view.to_lps(list(product(*outline.box.T)), k) for k in faces])
    return np.array([corners.min(0), corners.max(0)])


@dataclass(frozen=True)
class Judged:
    """A trace with the decoder's answer.

    Attributes:
        chances: Of each of `OPENINGS`.
        shares: [NUMBERS, 3]: each number's median, 5% and 95% quantile over `AGREES`. Empty if the reply had none.
    """

    traced: Traced
    chances: dict[str, float]
    shares: np.ndarray
    reply: Reply

    @property
    def lesion_chance(self) -> float:
        """The probability that it is a lesion."""
        return sum(self.chances[site] for site in SITES)

    @property
    def anatomy_name(self) -> str:
        """What the anatomy encoder takes the point for, or "" if it cannot tell."""
        chances = dict(zip(STRUCTURES, self.traced.around[0].tolist(), strict=True))
        in_body, name = chances.pop("body"), max(chances, key=chances.__getitem__)
        if chances[name] < NAMED_FROM:
            return "air" if in_body < NAMED_FROM else ""
        return AORTA if name in AORTIC_PARTS else name


def trace_points(
    backbone: OutlineBackbone,
    volume: Volume,
    marks: Sequence[Marks],
    look: Callable[[Volume, Marks], Search] = search.trace,
) -> list[Traced]:
    """Run both encoders for each set of marks in an axial volume."""
    traces = search.run_together(backbone.lesions, [look(volume, each) for each in marks])
    rows = [backbone.anatomy.structures.index(name) for name in STRUCTURES]
    return [Traced(trace, anatomy_at(backbone.anatomy, volume, trace.marks.point)[:, rows]) for trace in traces]


def judge(model: NumberVLM, traced: Sequence[Traced]) -> list[Judged]:
    """Have the decoder answer. It is heard out even where it would say "anatomy", so that the caller can decide."""
    ids = {name: model.backbone.answer_ids(word)[0] for name, word in OPENINGS.items()}
    prompts = [each.prompt for each in traced]
    replies = generate(model, prompts, max_numbers=NUMBERS, never_open_with=ids[ANATOMY]) if prompts else []
    return [
        Judged(
            each,
            {name: float(reply.opening[token]) for name, token in ids.items()},
            reply.numbers[: NUMBERS * (len(reply.numbers) >= NUMBERS)].clip(1) / AGREES,
            reply,
        )
        for each, reply in zip(traced, replies, strict=True)
    ]
