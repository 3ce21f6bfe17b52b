"""The RNED paper's evaluation of answers: errors of single and paired sizes, success rate, and text scores."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from dicom_tools import Answer, InputError, Volume
from medvlm_num.evaluation.statistics import Resamples, agreement
from medvlm_num.evaluation.text_scores import METEOR_WITHOUT_SYNONYMS, NO_WORDNET, text_scores
from medvlm_num.model.vlm import NumberVLM
from medvlm_num.records import Record
from medvlm_num.tasks.measuring import Measurer
from medvlm_num.tasks.measuring.conversation import stated_sizes
from medvlm_num.tasks.measuring.free_text import plain_answer
from medvlm_num.text import find_measurements, join_numbers, split_numbers, write_table

FORMAT = 1
SCORES_FILE, ANSWERS_FILE = "conversations.json", "conversations.csv"
SINGLE, PAIRED = "single", "paired"
_UNITS = {SINGLE: "mm", PAIRED: "mm2"}


@dataclass(frozen=True)
class Exchange:
    """A question, the record's answer, and the model's."""

    case: str
    patient: str = field(repr=False)
    question: str = field(repr=False)
    reference: str = field(repr=False)
    answer: str = field(repr=False)


def ask_records(model: NumberVLM, records: Sequence[Record]) -> list[Exchange]:
    """Put each conversation record's question to a model."""
    measurer, exchanges = Measurer(model, device=model.device), []
    talks = [record for record in records if record.kind == "conversation"]
    for record in tqdm(talks, desc="answering", unit="question", disable=None):
        try:
            scan, question = record.read_scan(), record.question
            text = plain_answer(model, scan, question) if model.backbone.origin else measurer.ask(scan, question).text
        except InputError as error:
            raise InputError(f"case {record.case}: {error}") from None
        exchanges.append(Exchange(record.case, record.patient, question, record.answer, text))
    return exchanges


def answer_to_score(measurer: Measurer, scan: Volume, question: str) -> Answer:
    """Ask as a user would, but count a tuned VLM's numbers even where a user would not get them as measurements."""
    answer, model = measurer.ask(scan, question), measurer.model
    if answer.measurements or not (model.backbone.origin and model.settings.questions):
        return answer
    return replace(answer, measurements=tuple(stated_sizes(model, scan, question)))


def size_of(text: str) -> tuple[str, float] | None:
    """Return the one size that a text states: a length in mm, or the product of a pair. Otherwise return None.

    >>> size_of("A 1.2 x 0.5 cm nodule"), size_of("It is 7 mm, at 30 HU"), size_of("Nodules of 4 mm and 9 mm")
    (('paired', 60.0), ('single', 7.0), None)
    """
    lengths = [mention for mention in find_measurements(text) if mention.unit == "mm"]
    if len(lengths) != 1 or lengths[0].kind == "range" or len(lengths[0].values) > 2:
        return None
    return (SINGLE, PAIRED)[len(lengths[0].values) - 1], float(np.prod(lengths[0].values))


def score_exchanges(exchanges: Sequence[Exchange]) -> dict[str, Any]:
    """Return the figures as plain data. One that the answers do not allow is None.

    An answer succeeds if it states a size of the same form as its reference, and only those enter MAE and R². Each
    of these figures has a 95% interval over resampled patients.
    """
    if not exchanges:
        raise InputError("there are no conversations to score")
    sized = [(e.patient, truth, size_of(e.answer)) for e in exchanges if (truth := size_of(e.reference))]
    scores: dict[str, Any] = {"answers": len(exchanges)}
    for name, forms in ((SINGLE, [SINGLE]), (PAIRED, [PAIRED]), ("sizes", [SINGLE, PAIRED])):
        rows = [
            (patient, truth, said[1] if said and said[0] == form else np.nan)
            for patient, (form, truth), said in sized
            if form in forms
        ]
        scores[name] = {"count": len(rows)}
        if rows:
            patients, truths, values = map(np.array, zip(*rows, strict=True))
            figures = agreement(values, values, values, truths, Resamples(patients))
            wanted = ("mae", "r2", "success_rate") if name in _UNITS else ("success_rate",)
            scores[name] |= {figure: _estimate(figures[figure]) for figure in wanted}
    answers, references = [_in_mm(e.answer) for e in exchanges], [_in_mm(e.reference) for e in exchanges]
    return scores | {"text": text_scores(answers, references)}


def _in_mm(text: str) -> str:
    """Spell sizes as a tuned model does, so that "12 mm" for "1.2 cm" costs no text score."""
    template, values = split_numbers(text)
    return join_numbers(template, [float(value) for value in values])


def _estimate(draws: np.ndarray) -> dict[str, float | None] | None:
    if not np.isfinite(draws[0]):
        return None
    resampled = draws[1:][np.isfinite(draws[1:])]
    low, high = np.quantile(resampled, (0.025, 0.975)).tolist() if len(resampled) else (None, None)
    return {"value": float(draws[0]), "low": low, "high": high}


def format_scores(scores: Mapping[str, Any]) -> str:
    """Return what `score_exchanges` gave, as Markdown."""

    def cell(estimate: Mapping[str, float | None] | None, style: str) -> str:
        if not estimate:
            return ""
        interval = "" if estimate["low"] is None else f" [{estimate['low']:{style}}, {estimate['high']:{style}}]"
        return f"{estimate['value']:{style}}{interval}"

    lines = [f"## Conversations: {scores['answers']} answers", "", "| Sizes | Count | Success | MAE | R² |"]
    lines.append("|---|---|---|---|---|")
    for name, title in ((SINGLE, "single (mm)"), (PAIRED, "paired (product, mm2)"), ("sizes", "both")):
        row = scores[name]
        cells = cell(row.get("success_rate"), ".1%"), cell(row.get("mae"), ".2f"), cell(row.get("r2"), "z.3f")
        lines.append(f"| {title} | {row['count']} | {' | '.join(cells)} |")
    lines += ["", ", ".join(f"{name} {value:.3f}" for name, value in scores["text"].items())]
    return "\n".join(lines + [NO_WORDNET] * (METEOR_WITHOUT_SYNONYMS in scores["text"]))


def evaluate_conversations(
    model: NumberVLM, records: Sequence[Record], output_dir: str | os.PathLike[str]
) -> dict[str, Any]:
    """Ask, score, write both files and print the figures. Without a conversation among the records, do nothing."""
    if not (exchanges := ask_records(model, records)):
        return {}
    (out := Path(output_dir)).mkdir(parents=True, exist_ok=True)
    with (out / ANSWERS_FILE).open("w", newline="", encoding="utf-8-sig") as file:
        write_table(file, [item.name for item in fields(Exchange)], map(asdict, exchanges))
    scores = score_exchanges(exchanges)
    (out / SCORES_FILE).write_text(json.dumps({"format": FORMAT, **scores}, indent=1, allow_nan=False) + "\n")
    print(format_scores(scores), end="\n\n")
    return scores
