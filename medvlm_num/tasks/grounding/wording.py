"""A question's meaning, and the benchmark's notation for boxes, labels and images."""

from __future__ import annotations

import re
from dataclasses import dataclass

Box = tuple[float, float, float, float]  # x1, y1, x2, y2 in pixels from the top left.

ORDINALS = ("first", "second", "third", "fourth", "fifth", "sixth", "seventh", "eighth", "ninth", "tenth")
CARDINALS = ("one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten")
DIFFERENCE, VIEW, MATCH, CUTOUT, PATCH, LABEL = KINDS = ("difference", "view", "match", "cutout", "patch", "label")

_NUMBER = r"\s*(\d{1,6}(?:\.\d{1,16})?)\s*"
TAGGED_BOX = re.compile(rf"<\|box_start\|>\s*\({_NUMBER},{_NUMBER}\)\s*,\s*\({_NUMBER},{_NUMBER}\)\s*<\|box_end\|>")
TAGGED_LABEL = re.compile(r"<\|object_ref_start\|>([^|]*)<\|object_ref_end\|>")
_PICTURE = r"(?:image|frame|picture|region|patch|crop|view|slice)"
_NAMED = re.compile(
    rf"\b(?:({'|'.join(ORDINALS)}|last)|(\d\d?)(?:st|nd|rd|th)) {_PICTURE}|\b(?:image|frame)[ -]?(\d\d?)\b", re.I
)


@dataclass(frozen=True)
class Understood:
    """A question, understood. Images count from 0.

    Attributes:
        kind: One of `KINDS`.
        target: The image that the answer lies in, or None if finding it is part of the task.
        reference: The image to compare it with.
        box: The box written in the question.
        label: The name of the thing to find, in lower-case words.
        sureness: The reader's probability that this is what the words mean.
    """

    kind: str
    target: int | None
    reference: int = 0
    box: Box | None = None
    label: str = ""
    sureness: float = 1.0


def named_images(text: str, count: int) -> list[int]:
    """Return the images that a text names, in order and from 0, given that there are `count`."""
    return [
        count - 1 if word.lower() == "last" else ORDINALS.index(word.lower()) if word else int(ordinal or number) - 1
        for word, ordinal, number in _NAMED.findall(text)
    ]


def tagged_box(text: str) -> Box | None:
    """Return the first box between box tags."""
    found = TAGGED_BOX.search(text)
    return (float(found[1]), float(found[2]), float(found[3]), float(found[4])) if found else None


def box_text(box: Box) -> str:
    """Write a box between box tags, to a tenth of a pixel."""
    return "<|box_start|>({:g},{:g}),({:g},{:g})<|box_end|>".format(*(round(float(edge), 1) + 0.0 for edge in box))


def answer_text(image: int, box: Box) -> str:
    """Word an answer as the benchmark's training conversations do."""
    return f"It's in the {ORDINALS[image]} image. {box_text(box)}"


def asked_image(task: str, text: str, count: int) -> int | None:
    """Return the image that holds the answer by the benchmark's conventions, for files that do not say.

    A patch lies in the first image. Otherwise the first is the reference, so of the others it is the one named last.
    The models do not use this: they read the question themselves.
    """
    named = [image for image in named_images(TAGGED_LABEL.sub("", text), count) if 0 <= image < count]
    if task == "patch" or count == 1:
        return 0
    if task == "referring" or (TAGGED_LABEL.search(text) and not tagged_box(text)):
        return named[-1] if named else None
    return next((image for image in reversed(named) if image), count - 1)
