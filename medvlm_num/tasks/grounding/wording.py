"""What a question's words settle: the kind of comparison, the images concerned, a box and a label."""

from __future__ import annotations

import re
from dataclasses import dataclass

from dicom_tools import InputError

Box = tuple[float, float, float, float]  # x1, y1, x2, y2 in pixels from the top left.

ORDINALS = ("first", "second", "third", "fourth", "fifth", "sixth", "seventh", "eighth", "ninth", "tenth")
DIFFERENCE, VIEW, MATCH, CUTOUT, PATCH, LABEL = KINDS = ("difference", "view", "match", "cutout", "patch", "label")

_NUMBER = r"\s*(\d{1,6}(?:\.\d{1,16})?)\s*"
TAGGED_BOX = re.compile(rf"<\|box_start\|>\s*\({_NUMBER},{_NUMBER}\)\s*,\s*\({_NUMBER},{_NUMBER}\)\s*<\|box_end\|>")
_LABEL = re.compile(r"<\|object_ref_start\|>([^|]*)<\|object_ref_end\|>")
_PICTURE = r"(?:image|frame|picture|region|patch|crop|view|slice)"
_NAMED = re.compile(
    rf"\b(?:({'|'.join(ORDINALS)}|last)|(\d\d?)(?:st|nd|rd|th)) {_PICTURE}|\b(?:image|frame)[ -]?(\d\d?)\b", re.I
)


@dataclass(frozen=True)
class Request:
    """A question, understood. Images count from 0.

    Attributes:
        kind: One of `KINDS`.
        target: The image that the answer lies in, or None if finding it is part of the task.
        reference: The image to compare it with.
        box: The box written in the question.
        label: The name of the thing to find, in lower-case words.
    """

    kind: str
    target: int | None
    reference: int = 0
    box: Box | None = None
    label: str = ""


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


def label_words(label: str) -> str:
    """Spell `LeftKidney` and `left_kidney` as `left kidney`."""
    return " ".join(re.sub(r"(?<=[a-z])(?=[A-Z])|_", " ", label).lower().split())


def understand(text: str, count: int) -> Request:
    """Read a question about `count` images.

    The first image is the reference, so of the others the target is the one named last.
    """
    label, box = _LABEL.search(text), tagged_box(text)
    words = _LABEL.sub("", text).lower()
    named = named_images(words, count)
    last = next((image for image in reversed(named) if image), count - 1)
    marked = box or re.search(r"\bred\b", words)
    if (label and not marked) or count == 1:
        target = named[-1] if named else 0 if count == 1 else None
        request = Request(LABEL, target, label=label_words(label[1] if label else text))
    elif marked:
        across_views = re.search(r"\bviews?\b|in common", words)
        request = Request(VIEW if across_views else MATCH, last, box=box)
    elif re.search(r"\bsource\b|\bpatch|\bcrops?\b", words):
        crops = named_images(re.sub(r"\w+ image", "", words), count - 1)  # Crops are counted after the source.
        request = Request(PATCH, 0, crops[-1] + 1 if crops else max(named, default=0) or 1)
    else:
        request = Request(DIFFERENCE if re.search(r"differ|chang", words) else CUTOUT, last)
    if not (0 <= (request.target or 0) < count and 0 <= request.reference < count):
        raise InputError(f"it names an image that is not among its {count}")
    return request
