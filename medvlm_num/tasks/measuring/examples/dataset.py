"""An endless, seeded stream of training examples made from records."""

from __future__ import annotations

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from torch.utils.data import Dataset

from dicom_tools import InputError, Volume
from medvlm_num.bundles import bundle_path
from medvlm_num.checkpoint import load_model
from medvlm_num.model.prompt import Prompt
from medvlm_num.records import Record
from medvlm_num.settings import Settings
from medvlm_num.tasks.measuring import form
from medvlm_num.tasks.measuring.conversation import conversation_prompt
from medvlm_num.tasks.measuring.examples.hosts import Hosts
from medvlm_num.tasks.measuring.examples.points import PointExamples
from medvlm_num.tasks.measuring.examples.structures import StructureExamples
from medvlm_num.tasks.measuring.examples.targets import Outlined
from medvlm_num.tasks.measuring.measurer import BUNDLED
from medvlm_num.tasks.measuring.verdict import MAX_SLICE_MM
from medvlm_num.tasks.organs.examples import AnatomyExamples
from medvlm_num.text import split_numbers
from medvlm_num.validation import validated

if TYPE_CHECKING:
    from medvlm_num.tasks.lesions.examples import LesionExamples

Rng = np.random.Generator
GROUND_GLASS_HU = -450


class RecordExamples(Dataset):
    """Example i is a function of the seed and i alone, so a resumed run sees what an unbroken one would.

    Args:
        records: What to learn from. Their scans are held in memory.
        settings: The model's settings, for its views and its range of numbers.
        seed: Picks the stream.
        start_from: The bundle that training starts from. Structures that it knows, and the records do not label, are
            learnt from its own answers on the records' scans, and so are kept.
        train_finder: Whether to add the finder's examples.
    """

    def __init__(
        self,
        records: Sequence[Record],
        settings: Settings,
        seed: int = 0,
        start_from: str | os.PathLike[str] | None = None,
        train_finder: bool = False,
    ) -> None:
        self.settings, self.seed = settings, seed
        self.fingerprint = [(r.case, r.kind, r.name, r.mask_value, r.question, r.answer) for r in records]
        self._scans: dict[tuple[str, str | None], Volume] = {}
        by_kind = defaultdict(list)
        for record in records:
            by_kind[record.kind].append(record)
        self._sources: list[tuple[float, Callable[[Rng], Any]]] = []
        self.lesions: LesionExamples | None = None
        if settings.backbone["name"] == "outline":
            # A command line gives "false" as text.
            self._add_outlines(records, start_from, validated(bool, train_finder, what="option train_finder"))
        else:
            self._add_points(by_kind["lesion"] + by_kind["vessel"], by_kind["scan"])
            self._add_structures(by_kind["structure"])
        self.talks = talks = [self._conversation(record) for record in by_kind["conversation"]]
        if talks:
            self._sources.append((0.4, lambda rng: talks[rng.integers(len(talks))]))
        if not self._sources:
            raise InputError("the train split has no lesion, structure or conversation to learn from")
        self._weights = np.array([weight for weight, _ in self._sources]) / sum(w for w, _ in self._sources)

    def __getitem__(self, index: int) -> Any:
        rng = np.random.default_rng([self.seed, index])
        return self._sources[rng.choice(len(self._sources), p=self._weights)][1](rng)

    def _scan(self, record: Record) -> Volume:
        key = record.image, record.series
        if key not in self._scans:
            self._scans[key] = record.read_scan()
        return self._scans[key]

    def _add_outlines(
        self, records: Sequence[Record], start_from: str | os.PathLike[str] | None, finding: bool
    ) -> None:
        """Add the examples of the bundled design's two encoders, and with `finding` of its finder."""
        from medvlm_num.tasks.finding.examples import FindingExamples
        from medvlm_num.tasks.lesions.examples import LesionExamples

        known: Any = load_model(start_from or bundle_path(BUNDLED)).backbone
        if any(record.kind in ("lesion", "vessel") and record.mask for record in records):
            self.lesions = LesionExamples(records, known.anatomy)
            self._sources.append((0.55, self.lesions.draw))
        if any(record.kind == "structure" for record in records):
            teacher = known.anatomy if start_from else None
            slices = AnatomyExamples.from_records(
                records, self.settings.backbone["anatomy"], self.seed, teacher=teacher
            )
            self._sources.append((0.45, lambda rng: slices[int(rng.integers(1 << 62))]))
        if finding and self.lesions and (examples := FindingExamples(records, known.anatomy)):
            self._sources.append((0.15, examples.draw))

    def _add_points(self, records: Sequence[Record], scans: Sequence[Record]) -> None:
        records = [record for record in records if record.mask]
        if not records:
            return
        variants = []
        for number, record in enumerate(records):
            scan = record.read_scan()
            lesion = Outlined(scan, record.read_mask(scan), record.kind)
            if not lesion.filled:
                raise InputError(f"the mask of case {record.case} is empty")
            lesion = lesion.trimmed()
            factors = [
                f for f in (2, 3, 5) if f * lesion.scan.spacing_mm[2] <= MAX_SLICE_MM and f < lesion.scan.shape[2]
            ]
            thick = [thick for f in factors if (thick := lesion.thickened(f, number % f)).filled]
            variants.append([lesion] * max(1, 3 * len(thick)) + thick)
        # Rare kinds of lesion are drawn more often, and so are large and ground-glass ones, which are hardest.
        counts = Counter(record.name for record in records)
        widths_mm = np.array([v[0].extent(v[0].filled).width_mm for v in variants])
        weights = np.array([counts[record.name] ** -0.1 for record in records]) * widths_mm.clip(6, 25) ** 0.7
        weights *= [2 if np.median(v[0].scan.hu[v[0].mask.hu > 0]) < GROUND_GLASS_HU else 1 for v in variants]
        weights /= weights.sum()
        examples = PointExamples([v[0] for v in variants], Hosts([self._scan(s) for s in scans]), self.settings.views)

        def lesion_from(rng: Rng) -> Outlined:
            choices = variants[rng.choice(len(variants), p=weights)]
            return choices[rng.integers(len(choices))]

        self._sources += [
            (0.43, lambda rng: examples.real(rng, lesion_from(rng))),
            (0.05, lambda rng: examples.nothing(rng, lesion_from(rng))),
        ]
        if scans:
            self._sources += [
                (0.27, partial(examples.synthetic, kind=form.LESION)),
                (0.05, partial(examples.synthetic, kind=form.VESSEL)),
                (0.2, partial(examples.nothing, beside=None)),
            ]

    def _add_structures(self, records: Sequence[Record]) -> None:
        by_name = defaultdict(list)
        for record in records:
            item = Outlined(self._scan(record), record.read_mask(self._scan(record)), record.name)
            by_name[record.name].append((item, range(item.scan.shape[2]) if record.slices is None else record.slices))
        for labelled in by_name.values():
            self._sources.append((0.17 / len(by_name), StructureExamples(labelled, self.settings.views).draw))

    def _conversation(self, record: Record) -> Prompt:
        answer, values = split_numbers(record.answer)
        codec = self.settings.codec
        if outside := [value for value in values if not codec.low < value < codec.high]:
            raise InputError(
                f"case {record.case} answers with {outside[0]:g}, outside the codec's range of {codec.low:g} to "
                f"{codec.high:g}: widen `low` and `high` under `settings#codec`"
            )
        prompt, _ = conversation_prompt(record.read_scan(), record.question, self.settings.views)
        return replace(prompt, answer=answer, answer_values=tuple(map(float, values)))
