"""Answer a set of questions into a folder, resumably, and evaluate the answers."""

from __future__ import annotations

import hashlib
import json
import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from dicom_tools import InputError
from medvlm_num.files import replacing
from medvlm_num.positions import Audit, audit, draw_positions
from medvlm_num.tasks.grounding.answers import Grounded
from medvlm_num.tasks.grounding.grounder import Grounder
from medvlm_num.tasks.grounding.questions import Question
from medvlm_num.tasks.grounding.scoring import FORMAT, answer_row, iou, parse_box, recorded, report, score_table
from medvlm_num.tasks.grounding.sheet import draw_sheet

JOURNAL, ANSWERS, SCORES, SHEET = "journal.jsonl", "answers.jsonl", "scores.json", "contact_sheet.png"


class GroundingRun:
    """Answers questions, passing over those that the same model has answered into the same folder before.

    Args:
        evaluate: Whether to score the answers, audit them and draw them, where the questions have their truths.
        show: Whether to print the outcome.
    """

    def __init__(
        self,
        questions: Sequence[Question],
        grounder: Grounder,
        output_dir: str | os.PathLike[str],
        *,
        evaluate: bool = True,
        show: bool = False,
    ) -> None:
        self.questions, self.grounder, self.folder, self.evaluate = questions, grounder, Path(output_dir), evaluate
        self.show = show

    def run(self) -> dict[str, Any]:
        """Write the folder, and return the counts and scores."""
        self.folder.mkdir(parents=True, exist_ok=True)
        answers, fresh = self._answers()
        rows = (json.dumps(_row(*pair)) + "\n" for pair in zip(self.questions, answers, strict=True))
        self._write(ANSWERS, "".join(rows))
        notes = Counter(note for answer in answers for note in answer.notes)
        result = {
            "count": len(answers),
            "resumed": len(answers) - fresh,
            "notes": dict(notes),
            "folder": str(self.folder),
        }
        known = [pair for pair in zip(self.questions, answers, strict=True) if pair[0].box]
        if self.evaluate and known:
            result |= self._evaluation(*zip(*known, strict=True))
            self._write(SCORES, json.dumps({"format": FORMAT, **result}, indent=1))
        if self.show:
            print(*_in_words(result), sep="\n")
        return result

    def _write(self, name: str, text: str) -> None:
        with replacing(self.folder / name) as partial:
            partial.write_text(text, encoding="utf-8")

    def _key(self, question: Question) -> str:
        """Name all that an answer depends on, so that a changed image, wording or model is answered anew."""
        digest = hashlib.sha256(json.dumps([self.grounder.identity, question.text]).encode())
        for path in question.images:
            digest.update(hashlib.sha256(path.read_bytes()).digest())
        return digest.hexdigest()

    def _answers(self) -> tuple[list[Grounded], int]:
        keys, done, size = [self._key(question) for question in self.questions], {}, self.grounder.batch_size
        with (self.folder / JOURNAL).open("a+", encoding="utf-8", errors="replace") as journal:
            journal.seek(0)
            for line in journal:
                with suppress(json.JSONDecodeError, KeyError, TypeError):  # A kill may cut a line short.
                    entry = json.loads(line)
                    if entry["format"] != FORMAT:
                        raise InputError(
                            f"{JOURNAL} is from a newer release: upgrade medvlm-num, or use another folder"
                        )
                    done[entry["key"]] = Grounded(**entry["answer"])
            todo = [(key, question) for key, question in zip(keys, self.questions, strict=True) if key not in done]
            with tqdm(total=len(keys), initial=len(keys) - len(todo), unit="question", disable=None) as bar:
                for batch in (todo[start : start + size] for start in range(0, len(todo), size)):
                    answers = self.grounder([(question.pictures(), question.text) for _, question in batch])
                    for (key, _), answer in zip(batch, answers, strict=True):
                        done[key] = answer
                        journal.write("\n" + json.dumps({"format": FORMAT, "key": key, "answer": asdict(answer)}))
                    journal.flush()
                    bar.update(len(batch))
        return [done[key] for key in keys], len(todo)

    def _evaluation(self, questions: Sequence[Question], answers: Sequence[Grounded]) -> dict[str, Any]:
        scored = [recorded(answer.text, question) for question, answer in zip(questions, answers, strict=True)]
        draw_sheet(questions, [answer.text for answer in answers], self.folder / SHEET)
        strides = defaultdict(list)
        for question, answer in zip(questions, answers, strict=True):
            strides[question.task].append(answer.strides)
        draw_positions(self.grounder.model.backbone, strides, self.folder)
        return {**report(scored), "audit": asdict(audit_answers(questions, answers))}


def _in_words(result: dict[str, Any]) -> Iterator[str]:
    if "tasks" in result:
        yield score_table(result)
        yield from (f"Warning: {warning}." for warning in result["audit"]["warnings"])
    yield from (f"For {count} of the answers, {note}." for note, count in result["notes"].items())
    yield f"The results are in {result['folder']}."


def audit_answers(questions: Sequence[Question], answers: Sequence[Grounded]) -> Audit:
    """Compare 1 - IoU, and attention, by the truth's distance from its image's centre."""
    sizes = [question.size or question.pictures()[question.image or 0].shape[1::-1] for question in questions]
    truths = np.array([question.box for question in questions], float)
    shares = truths.reshape(-1, 2, 2) / np.array(sizes)[:, None]
    # Small targets are harder wherever they lie, so like is compared with like: by task and by octave of size.
    octaves = np.log2(np.abs(shares[:, 1] - shares[:, 0]).prod(1) + 1e-6) // 2
    return audit(
        shares.sum(1) - 1,
        [1 - iou(parse_box(answer.text), truth) for answer, truth in zip(answers, truths, strict=True)],
        attention=[np.nan if answer.attention is None else answer.attention for answer in answers],
        groups=[f"{question.task} {octave}" for question, octave in zip(questions, octaves, strict=True)],
    )


def _row(question: Question, answer: Grounded) -> dict[str, Any]:
    return answer_row(question, answer.text, notes=answer.notes) | {"confidence": answer.confidence}
