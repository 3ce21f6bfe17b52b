"""Training examples: questions made from scans on the fly, or read from files."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.random import Generator

from dicom_tools import InputError
from medvlm_num import records
from medvlm_num.model.prompt import Prompt
from medvlm_num.settings import Settings
from medvlm_num.tasks.grounding import wording
from medvlm_num.tasks.grounding.case_lists import read_cases
from medvlm_num.tasks.grounding.case_records import record_cases
from medvlm_num.tasks.grounding.cases import Exam
from medvlm_num.tasks.grounding.compact import CompactExamples
from medvlm_num.tasks.grounding.lesions import with_lesions
from medvlm_num.tasks.grounding.lessons import TwoLooks
from medvlm_num.tasks.grounding.maker import Made, TaskMaker
from medvlm_num.tasks.grounding.phrasing import worded
from medvlm_num.tasks.grounding.pools import MIN_SLICES
from medvlm_num.tasks.grounding.questions import TASKS, Question, read_questions
from medvlm_num.tasks.grounding.understanding import shipped_reader, understand
from medvlm_num.tasks.grounding.whole import split_boxes, whole_prompt

Source = str | os.PathLike[str]

# Of every 48 examples, by task. Those that correlation nearly solves need the fewest.
SHARES = (2, 2, 9, 5, 2, 1, 9, 18)
MOST_COPIES = 24  # Of chest scans, with generated tumours.
MOST_MIRRORED = 100  # Scans whose masks hold nothing but lesions.
_COMMON = 4  # A name that so many structures have is also taught where it is absent.


class GroundingExamples:
    """An endless stream of examples. Example i is a function of the seed and i alone.

    Args:
        source: A MedSeq-format file or folder. Or a CSV list of scans, a folder of records, or several of those, whose
            `train` split is used.
        settings: The model's. The bundled design gets lessons, a compact backbone looks, and any other whole questions.
        seed: Picks the stream.
    """

    def __init__(self, source: Source | Sequence[Source], settings: Settings, seed: int = 0) -> None:
        self.settings, self.seed, self.design = settings, seed, settings.backbone["name"]
        self.sources = [Path(each) for each in ([source] if isinstance(source, str | os.PathLike) else source)]
        self.fingerprint = " ".join(str(each.resolve()) for each in self.sources)  # A training resumes on the same.
        self.questions: list[Question] = []
        self.maker: TaskMaker | None = None
        self._compact = CompactExamples(self.draw, settings.views, seed)
        self._common: list[str] = []
        if all(map(_holds_scans, self.sources)):
            self.maker = TaskMaker(_varied(self.cases("train")))
            self._tasks = [
                t for t, share in zip(TASKS, SHARES, strict=True) if self.maker.can_make(t) for _ in range(share)
            ]
            if not self._tasks:
                raise InputError("the scans of the train split give no question")
            counts = Counter(name for case in self.maker.cases for name in case.values)
            self._common = sorted(
                name for name, count in counts.items() if count >= min(_COMMON, len(self.maker.cases))
            )
        elif len(self.sources) > 1:
            raise InputError("several sources must each be a CSV list of scans or a folder of records")
        else:
            self.questions = read_questions(self.sources[0])
            if any(question.box is None or question.image is None for question in self.questions):
                raise InputError("a question to train on needs its box and the image that holds it")

    def cases(self, split: str) -> list[Exam]:
        """Read the sources' cases of a split. Only `train` must have any."""
        found: list[Exam] = []
        for source in filter(_holds_scans, self.sources):
            listed = source.suffix.lower() == ".csv"
            found += read_cases(source, split, may_be_empty=split != "train") if listed else record_cases(source, split)
        return found

    @cached_property
    def labels(self) -> list[str]:
        """The labels that the examples ask for."""
        if self.maker:
            return self.maker.pools.names
        texts = sorted({(question.text, len(question.images)) for question in self.questions})
        # Without the pictures, which would take long to read, the words alone tell.
        asked = [([np.zeros((1, 1), np.uint8)] * count, text) for text, count in texts]
        return sorted({request.label for request in understand(shipped_reader(), asked)})

    def __getitem__(self, index: int) -> Prompt | TwoLooks:
        rng = np.random.default_rng([self.seed, index, 1])
        if self.design == "compact":
            return self._compact.example(index, rng)
        if self.design == "comparing":
            return TwoLooks.of(self.draw(index, rng), self._common, rng)
        made = self.draw(index, rng)
        prompt, zoom = whole_prompt(made.pictures, made.text or worded(made.request, len(made.pictures), rng).text)
        answer, values = split_boxes(wording.answer_text(made.image, made.box))
        return replace(prompt, answer=answer, answer_values=tuple(value * zoom for value in values))

    def draw(self, index: int, rng: Generator) -> Made:
        """Return a question. The tasks take turns, so that every step has the same mix."""
        if self.maker:
            return self.maker.make(self._tasks[index * _TURN % len(self._tasks)], rng)
        question = self.questions[rng.integers(len(self.questions))]
        pictures, image = question.pictures(), question.image or 0
        mask, (x1, y1, x2, y2) = np.zeros(pictures[image].shape[:2], np.uint8), map(round, question.box or ())
        mask[max(y1, 0) : y2 + (y1 == y2), max(x1, 0) : x2 + (x1 == x2)] = 1
        (request,) = understand(shipped_reader(), [(pictures, question.text)])
        request = request if request.target is None else replace(request, target=image)
        return Made(pictures, request, image, mask, text=question.text)


_TURN = 67  # A prime above any count of turns, so that neighbouring examples are of different tasks.


def _holds_scans(source: Path) -> bool:
    return source.suffix.lower() == ".csv" or source.name == records.FILE_NAME or (source / records.FILE_NAME).is_file()


def _varied(cases: Sequence[Exam]) -> list[Exam]:
    rng = np.random.default_rng(0)
    chests = [case for case in cases if "lung" in case.values and len(case.labels) >= MIN_SLICES]
    # Few tumours were scanned in several modalities, and a tumour has no left or right.
    tumours = [case for case in cases if case.patient and len(case.labels) >= MIN_SLICES and case.has_only_lesions]
    mirrored = [case.mirrored(axes) for case in tumours[:MOST_MIRRORED] for axes in ((1,), (2,), (0, 1, 2))]
    return [*cases, *(with_lesions(case, rng) for case in chests[:MOST_COPIES]), *mirrored]
