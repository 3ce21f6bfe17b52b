"""Turn a question into a `Understood`. The reader decides what it means; only its notation is parsed here."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache

import cv2
import numpy as np
import torch

from dicom_tools import InputError
from medvlm_num.model.backbones.comparing import ComparingBackbone, shipped_part
from medvlm_num.model.backbones.request_reader import RequestReader, Utterance
from medvlm_num.tasks.grounding import wording
from medvlm_num.tasks.grounding.evidence import WORKING_PX
from medvlm_num.tasks.grounding.labels import label_words
from medvlm_num.tasks.grounding.marks import drawn_box
from medvlm_num.tasks.grounding.phrasing import LABEL_END, LABEL_START, NAMED
from medvlm_num.tasks.grounding.pictures import grey, resized, shrunk, sides
from medvlm_num.tasks.grounding.wording import CARDINALS, KINDS, ORDINALS, Box, Understood

BUNDLED = "medseq_grounding"
MAX_QUESTION_CHARS = 2000
Asked = tuple[Sequence[np.ndarray], str]

_LAST = -1
_NUMBERS = {word: n for words in (ORDINALS, CARDINALS) for n, word in enumerate(words)}
_NUMBERS |= dict.fromkeys(("last", "final", "latter"), _LAST) | {letter: n for n, letter in enumerate("ABCDEF")}
_EDGE = r"(\d{1,6}(?:\.\d{1,16})?)"
_BOX = re.compile(rf"[(\[]{{0,2}}\s?{_EDGE},\s?{_EDGE}[)\]]?,?\s?[(\[]?{_EDGE},\s?{_EDGE}\s?[)\]]{{0,2}}")
_BOX_WORD, _LABEL_WORD = "^", "$"
_WORD = re.compile(
    rf"[{NAMED}{LABEL_START}{LABEL_END}]|\d+(?:st|nd|rd|th)\b|(?i:image|img|frame)(?=\d)|[^\W_]+|[.,;:?^$]"
)
_FACT_PX = 48


@dataclass(frozen=True)
class Parsed:
    """A question's notation.

    Attributes:
        reading: The reader's input. Of a `Worded.marked`, also what it should find.
        spelt, numbers: Per word, its own spelling, and the image that it would name, from 0.
        box, label: Those that the question writes in numbers, and between tags.
    """

    reading: Utterance
    spelt: list[str]
    numbers: list[int | None]
    box: Box | None
    label: str


def picture_facts(pictures: Sequence[np.ndarray]) -> tuple[np.ndarray, int]:
    """Return figures that hint at the kind of question, and which picture has a box drawn on it, or else 0."""
    drawn = next((image for image, picture in enumerate(pictures) if drawn_box(picture)), None)
    pair = pictures[0], pictures[min(1, len(pictures) - 1)]
    small = [resized(grey(picture), _FACT_PX, _FACT_PX).astype(np.float32) for picture in pair]
    plain = [np.mean(each == each[0, 0]) for each in small]
    gap = np.log1p(np.percentile(np.abs(small[0] - small[1]), 85)) / 2
    alike = np.nan_to_num(cv2.phaseCorrelate(*small)[1]).clip(0, 1)
    same_size = pair[0].shape[:2] == pair[1].shape[:2]
    # A piece is smaller than its source, or else it has been enlarged and is blurred.
    larger = np.tanh(np.log(sides(pair[0])[:2].prod() / sides(pair[1])[:2].prod()))
    sharpness = [_sharpness(grey(picture)) for picture in pair]
    sizes = larger, *sharpness, 2 * (sharpness[0] - sharpness[1])
    facts = *sizes, drawn is not None, len(pictures) == 2, len(pictures) == 3, same_size, *plain, gap, 2 * alike, 1
    return np.array(facts, np.float32), drawn or 0


def _sharpness(picture: np.ndarray) -> float:
    """Return the logarithm of how fast the slope changes, against the slope itself."""
    small = shrunk(picture, WORKING_PX).astype(np.float32)
    slope = cv2.morphologyEx(small, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
    return float(np.log((np.abs(cv2.Laplacian(small, -1)).mean() + 1e-3) / (slope.mean() + 1e-3)) + 1)


def parsed(text: str, facts: np.ndarray, count: int) -> Parsed:
    """Split a question about `count` images into words, with one sign for a written box and one for a tagged label."""
    text = " ".join(re.sub(r"[$^]|<image>", " ", text).split())
    label, written = wording.TAGGED_LABEL.search(text), wording.TAGGED_BOX.search(text) or _BOX.search(text)
    text = text.replace(written[0], f" {_BOX_WORD} ") if written else text
    text = re.sub(r"<\|\w+\|>", " ", wording.TAGGED_LABEL.sub(f" {_LABEL_WORD} ", text))
    spelt, in_label, named, inside = list[str](), [], -1, False
    for word in _WORD.findall(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text)):
        if word == NAMED:
            named = len(spelt)
        elif word in (LABEL_START, LABEL_END):
            inside = word == LABEL_START
        else:
            spelt.append(word)
            in_label.append(inside)
    numbers = [_number(word, count) for word in spelt]
    words = [_plain(word, number) for word, number in zip(spelt, numbers, strict=True)]
    facts = np.append(facts, (bool(written), bool(label))).astype(np.float32)
    reading = Utterance(words, facts, [number is not None for number in numbers], named=named, in_label=in_label)
    box = (float(written[1]), float(written[2]), float(written[3]), float(written[4])) if written else None
    return Parsed(reading, spelt, numbers, box, label[1] if label else "")


def _number(word: str, count: int) -> int | None:
    if digits := re.fullmatch(r"([1-9]|10)(?:st|nd|rd|th)?", word):
        return int(digits[1]) - 1
    number = _NUMBERS.get(word if len(word) == 1 else word.lower())
    return count - 1 if number == _LAST else number


def _plain(word: str, number: int | None) -> str:
    """What a number is worth, beyond being the first, never changes what is asked."""
    if number is None or word.lower() in ("a", "one", "two", "last", "final", "latter"):
        return word.lower()
    is_ordinal = word.lower() in ORDINALS or (word[0].isdigit() and not word.isdigit())
    return (("1", "2"), ("first", "second"))[is_ordinal][number > 0]


@torch.inference_mode()
def understand(reader: RequestReader, questions: Sequence[Asked]) -> list[Understood]:
    """Read questions, each with its pictures.

    Raises:
        InputError: If one is longer than `MAX_QUESTION_CHARS`.
    """
    if any(len(text) > MAX_QUESTION_CHARS for _, text in questions):
        raise InputError(f"a question may have {MAX_QUESTION_CHARS:,} characters")
    requests = []
    for pictures, text in questions:
        facts, drawn = picture_facts(pictures)
        question = parsed(re.sub(f"[{NAMED}{LABEL_START}{LABEL_END}]", " ", text), facts, len(pictures))
        kinds, words = (each[0].cpu() for each in reader.scores([question.reading]))
        requests.append(_request(question, kinds.sum(0).softmax(0).numpy(), words.numpy(), len(pictures), drawn))
    return requests


def _request(question: Parsed, kinds: np.ndarray, words: np.ndarray, count: int, drawn: int) -> Understood:
    kind = KINDS[kinds.argmax()] if count > 1 else wording.LABEL
    is_marked = kind in (wording.VIEW, wording.MATCH)
    alike = (wording.VIEW, wording.MATCH) if is_marked else (kind,)
    sureness = sum(kinds[KINDS.index(each)] for each in alike) if count > 1 else 1.0
    # What the question means if it names no image, and then if each word names it.
    last = count - 1 - (is_marked and drawn == count - 1)
    images: list[int | None] = [None if kind == wording.LABEL else 1 if kind == wording.PATCH else last]
    for word, number, counted in zip(question.reading.words, question.numbers, words[1:, 1] > 0, strict=False):
        after_source = kind == wording.PATCH and counted and word not in ("last", "final", "latter")
        images.append(-1 if number is None else number + bool(after_source))
    barred = drawn if is_marked else 0 if kind == wording.PATCH else -1
    chances = np.exp(words[:, 0] - words[:, 0].max())
    votes = dict.fromkeys((image for image in images if image is None or (0 <= image < count and image != barred)), 0.0)
    for image, chance in zip(images, chances / chances.sum(), strict=True):
        if image in votes:
            votes[image] += float(chance)
    image = max(votes, key=votes.__getitem__)
    # Naming the reference is no other reading, but naming an image that is not there is.
    beyond = sum(chance for n, chance in zip(images, chances / chances.sum(), strict=True) if n and n >= count)
    request = Understood(
        kind, image, sureness=float(sureness * (votes[image] + 1e-6) / (sum(votes.values()) + beyond + 1e-6))
    )
    if kind == wording.LABEL:
        chosen = words[1:, 2] >= min(0, words[1:, 2].max(initial=-np.inf))
        label = question.label or " ".join(word for word, own in zip(question.spelt, chosen, strict=True) if own)
        return replace(request, label=label_words(label))
    if kind == wording.PATCH:
        return replace(request, target=0, reference=image or 1)
    return (
        replace(request, reference=drawn, box=question.box) if is_marked else replace(request, reference=int(not image))
    )


@cache
def shipped_reader() -> RequestReader:
    """Return the bundled model's reader, for models that have none and for files to train on."""
    reader = ComparingBackbone().reader
    reader.load_state_dict(shipped_part(BUNDLED, "reader"))
    return reader.eval()
