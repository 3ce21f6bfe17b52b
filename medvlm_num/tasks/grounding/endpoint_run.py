"""Put a set of questions to an endpoint, keep each reply as it comes, and score them."""

from __future__ import annotations

import hashlib
import json
import os
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from multiprocessing.pool import ThreadPool
from pathlib import Path
from threading import Event
from typing import Any

from filelock import FileLock, Timeout
from tqdm import tqdm

from dicom_tools import InputError
from medvlm_num.files import replacing
from medvlm_num.tasks.grounding.endpoint import Completion, Endpoint, Refused, Unavailable
from medvlm_num.tasks.grounding.questions import Question
from medvlm_num.tasks.grounding.scoring import FORMAT, answer_row, parse_box, recorded, report, rescaled

REPLIES, ANSWERS, SCORES, LOCK = "replies.jsonl", "answers.jsonl", "scores.json", ".lock"
MAX_OUTAGES_IN_A_ROW = 8
_NOT_ASKED = "the run stopped early, since the server kept failing"


def run_endpoint(
    questions: Sequence[Question], endpoint: Endpoint, folder: str | os.PathLike[str], *, score_missing: bool = False
) -> dict[str, Any]:
    """Ask what the folder holds no reply to, and write answers.jsonl and scores.json once every question has one.

    Args:
        score_missing: Write them anyway, with a zero for each question that has none.

    Returns:
        `count`, `resumed`, `missing` (the unanswered questions, counted by cause), `notes`, `model`, `settings` and
        `folder`; and what `report` returns, if the answers were scored.
    """
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(folder / LOCK, blocking=False):
            return _run(questions, endpoint, folder, score_missing)
    except Timeout:
        raise InputError("another run is writing to this folder: wait for it, or use another folder") from None


def _run(questions: Sequence[Question], endpoint: Endpoint, folder: Path, score_missing: bool) -> dict[str, Any]:
    keys, replies = [_key(question, endpoint) for question in questions], _kept(folder / REPLIES)
    resumed = sum(key in replies for key in keys)
    todo = {key: question for key, question in zip(keys, questions, strict=True) if key not in replies}
    failures = _ask(todo, endpoint, folder / REPLIES, replies)
    missing = Counter(failures.get(key, _NOT_ASKED) for key in keys if key not in replies)
    result = {"count": len(keys), "resumed": resumed, "missing": dict(missing), "notes": {}, "folder": str(folder)}
    result |= {"model": endpoint.model, "settings": endpoint.settings}
    if missing and not score_missing:
        return result
    rows, scored = [], []
    for key, question in zip(keys, questions, strict=True):
        reply = replies.get(key)
        text = reply.text if reply else ""
        if scaled := bool(endpoint.rescale and reply):
            question = replace(question, size=question.size or tuple(replies[key].sizes[question.image or 0]))
        rows.append(answer_row(question, text, notes=_notes(reply), rescale=scaled))
        if question.box:
            answer = recorded(text, question)
            scored.append(replace(answer, box=rescaled(answer.box, question.size)) if scaled else answer)
    result["notes"] = dict(Counter(note for row in rows for note in row["notes"]))
    with replacing(folder / ANSWERS) as partial:
        partial.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    if scored:
        result |= report(scored)
        with replacing(folder / SCORES) as partial:
            partial.write_text(json.dumps({"format": FORMAT, **result}, indent=1), encoding="utf-8")
    return result


def _notes(reply: Completion | None) -> list[str]:
    if reply is None:
        return ["the server gave no reply, which scores zero"]
    notes = {
        "the model ran into the limit on tokens": reply.cut_short,
        "no box could be read": not any(parse_box(reply.text)),
    }
    return [note for note, holds in notes.items() if holds]


def _key(question: Question, endpoint: Endpoint) -> str:
    images = [hashlib.sha256(path.read_bytes()).hexdigest() for path in question.images]
    return hashlib.sha256(json.dumps([endpoint.identity, question.text, images]).encode()).hexdigest()


def _kept(path: Path) -> dict[str, Completion]:
    replies = {}
    for line in path.read_bytes().splitlines() if path.exists() else ():
        with suppress(json.JSONDecodeError, UnicodeError, KeyError, TypeError):  # A kill may cut a line short.
            entry = json.loads(line)
            if entry["format"] != FORMAT:
                raise InputError(f"{REPLIES} is from a newer release: upgrade medvlm-num, or use another folder")
            replies[entry["key"]] = Completion(**entry["reply"])
    return replies


def _ask(todo: dict[str, Question], endpoint: Endpoint, path: Path, replies: dict[str, Completion]) -> dict[str, str]:
    """Add to `replies` and their file, and return why questions failed. A stop still keeps the replies under way."""
    stop, failures, outages, fatal = Event(), {}, 0, None

    def ask(key: str) -> tuple[str, Completion | InputError | None]:
        try:
            return key, None if stop.is_set() else endpoint.ask(todo[key])
        except InputError as error:
            if not isinstance(error, Refused | Unavailable):
                stop.set()
            return key, error

    # Unlike an executor's threads, these do not hold up Ctrl+C until their requests have timed out.
    with ThreadPool(endpoint.workers) as pool, path.open("a", encoding="utf-8") as file:
        for key, outcome in tqdm(pool.imap_unordered(ask, todo), total=len(todo), unit="question", disable=None):
            if isinstance(outcome, Completion):
                replies[key], outages = outcome, 0
                file.write("\n" + json.dumps({"format": FORMAT, "key": key, "reply": asdict(outcome)}))
                file.flush()
            elif isinstance(outcome, Refused | Unavailable):
                failures[key] = str(outcome)
                outages += isinstance(outcome, Unavailable)
                if outages >= MAX_OUTAGES_IN_A_ROW:
                    stop.set()
            elif outcome:
                fatal = outcome
    if fatal:
        raise fatal
    return failures
