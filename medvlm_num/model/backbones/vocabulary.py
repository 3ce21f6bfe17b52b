"""The compact model's tokens: whole lower-case words, and single digits and marks."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from medvlm_num.model.prompt import NUM

END, UNKNOWN, SLICE, ANSWER = "[END]", "[UNK]", "[SLICE]", "[ANSWER]"
_RESERVED = [END, UNKNOWN, SLICE, ANSWER, NUM, *"0123456789.-", " "]
# A space is a token only between numbers that are spelt out, where nothing else would part them.
_TOKEN = re.compile(r"\[NUM\]|[^\W\d_]+|(?<=\d) (?=[\d-])|\S")


def tokens(text: str) -> list[str]:
    """Split text into tokens."""
    return [token if token == NUM else token.lower() for token in _TOKEN.findall(text)]


def extended(words: Sequence[str], texts: Iterable[str]) -> list[str]:
    """Return `words`, followed by the texts' other words, so that existing ids stay as they are."""
    return [*words, *sorted({token for text in texts for token in tokens(text)} - {*words, *_RESERVED})]


class Vocabulary:
    """Maps tokens to ids: the reserved ones, then `words`."""

    def __init__(self, words: Sequence[str]) -> None:
        self.tokens = [*_RESERVED, *words]
        self.ids = {token: index for index, token in enumerate(self.tokens)}
        self.first_word_id = len(_RESERVED)

    def encode(self, text: str) -> list[int]:
        """Return the text's ids, with one id for all unknown words."""
        return [self.ids.get(token, self.ids[UNKNOWN]) for token in tokens(text)]

    def decode(self, ids: Iterable[int]) -> str:
        """Join tokens with spaces, except inside spelt-out numbers and before punctuation."""
        text = " ".join(self.tokens[index] for index in ids)
        return re.sub(" +", " ", re.sub(r"(?<=[\d.-]) (?=\d)| (?=[.,;:?])", "", text))
