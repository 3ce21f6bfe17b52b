"""Spell a question the one way in which the reader sees it, in training and in use."""

from __future__ import annotations

import re
import string
from collections.abc import Container, Iterator
from functools import cache

from medvlm_num.questions.images import IMAGE_MARK, SERIES_MARK

# WordPiece cuts a mistyped word into pieces that are nothing like the word, so slips in these words are mended.
_KEY_WORDS = """liver hepatic spleen splenic kidney kidneys renal gallbladder stomach gastric aorta aortic ascending
    descending abdominal thoracic inferior pulmonary artery heart cardiac lungs trachea tracheal windpipe right
    volume volumes length craniocaudal height density attenuation hounsfield average bounding width transverse depth
    anteroposterior anterior posterior sectional diameter diameters caliber calibre cardiothoracic ratio dimension
    dimensions measure measurement measurements maximum minimum narrowest smallest largest longest patient calculate
    pancreas lesion nodule thickness previous compared superior bilateral what please lung left size area axis wide
    body vena cava main long short"""
_REAL_WORDS = ("caval", "diam", "dia", "lungs", "hounsfields", "hepato", "spleno", "cardia", "lt", "rt", "whats")
_SHORTEST_SLIP = 4
_REWRITES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"['’`´]s\b|['’`´]", ""),
        (r"(?<![a-z])([mc]m) ?\^? ?([23])\b", r"\1\2"),
        (r"(?<![a-z\d])\d+(?:[.,]\d+)*(?!\d|d\b)", " 9 "),  # What a number is worth never changes what is asked.
        (r"[&+]", " and "),
        ("@", " at "),
        ("%", " percent "),
        (IMAGE_MARK, " image 1 "),
        (SERIES_MARK, " series 1 "),
        (r"[;!?]", "."),
        (r"[:()\[\]]|\s-+\s", ","),
        (r"[^\w,./<>$]|_", " "),
    )
]


def plain_words(text: str) -> list[str]:
    """Return the words and the punctuation that matters, of a text that `references` has marked."""
    for pattern, replacement in _REWRITES:
        text = pattern.sub(replacement, text)
    return re.findall(r"\w+|[/<>$]|[,.](?=[ ,.]*+[^ ,.])(?![ ]*[,.])", text.lstrip(" ,."))


def _slips(word: str) -> Iterator[str]:
    for at in range(len(word) + 1):
        head, tail = word[:at], word[at:]
        yield head + tail[1:]
        yield head + tail[1:2] + tail[:1] + tail[2:]
        for letter in string.ascii_lowercase:
            yield head + letter + tail
            if len(word) > _SHORTEST_SLIP:
                yield head + letter + tail[1:]


@cache
def _meant() -> dict[str, str]:
    words = _KEY_WORDS.split()
    meant = {slip: word for word in reversed(words) for slip in _slips(word) if len(slip) >= _SHORTEST_SLIP}
    return meant | {word: word for word in (*words, *_REAL_WORDS)}


def mended(word: str, vocabulary: Container[str]) -> str:
    """Return the key word that is one slip of the hand away from `word`, unless `word` is itself a known word."""
    return word if word in vocabulary else _meant().get(word, word)
