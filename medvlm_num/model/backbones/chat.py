"""A pretrained model's tokens: its own chat template and tokenizer, with `[NUM]` beyond the end of its vocabulary."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import groupby
from typing import Any

from dicom_tools import InputError
from medvlm_num.model.prompt import NUM

_SLOT = "\ue000"  # A private-use character, which no template contains.
_DIGIT = "0"
MAX_REMEMBERED = 4096


class Chat:
    """Words questions as the stock processor does. The tokenizer is not changed.

    Without any template, a question is a line of its own, and the answer follows it.

    Args:
        tokenizer: The model's own.
        template: The processor's chat template, or None for the tokenizer's.
        placeholder: The token that the template writes for an image. Empty for a model that reads only text.
        image: What takes that token's place.
        num_id: The id to give `[NUM]`.

    Attributes:
        end_id: The token that the template ends an answer with, or else the tokenizer's end of text.
        digit_id: An ordinary token, to stand where a number is.
    """

    def __init__(self, tokenizer: Any, template: str | None, placeholder: str, image: str, num_id: int) -> None:
        self.tokenizer, self.template, self.num_id = tokenizer, template or tokenizer.chat_template, num_id
        self.placeholder, self.image = placeholder, image
        self._frames: dict[int, str] = {}
        self._known: dict[str, list[int]] = {}
        added = tokenizer.get_added_vocab()
        self._control = re.compile("|".join(map(re.escape, added)))
        self.digit_id = self._piece(_DIGIT)[-1]
        _, between, closing = self._render(0, answered=True).split(_SLOT)
        self._lead = between.removeprefix(self._render(0).split(_SLOT)[1]) if between.endswith(" ") else ""
        # LLaVA's template closes with a space, and leaves the start of the text to the tokenizer.
        ends = {token for word, token in added.items() if word.strip()}
        self.end_id = next((token for token in self._piece(closing) if token in ends), tokenizer.eos_token_id)
        if self.end_id is None:
            raise InputError("the tokenizer has no token to end an answer with: set its eos_token")
        start = [tokenizer.bos_token_id]
        adds_start = tokenizer.encode(_DIGIT)[:1] == start and (placeholder or not self.template)
        self._start = start if adds_start and self._piece(self._render(0))[:1] != start else []

    def _render(self, images: int, *, answered: bool = False) -> str:
        if not self.template:
            return f"{self.placeholder * images}{_SLOT}\n{_SLOT * answered}"
        words: Any = [{"type": "text", "text": _SLOT}] if self.placeholder else _SLOT
        turns = [{"role": "user", "content": [*[{"type": "image"}] * images, *words] if images else words}]
        turns += [{"role": "assistant", "content": words}] * answered
        return self.tokenizer.apply_chat_template(
            turns, chat_template=self.template, tokenize=False, add_generation_prompt=not answered
        )

    def _piece(self, text: str) -> list[int]:
        if len(self._known) > MAX_REMEMBERED:
            self._known = {}
        if (ids := self._known.get(text)) is None:
            ids = self._known[text] = self.tokenizer.encode(text, add_special_tokens=False)
        return ids

    def _continuation(self, text: str) -> list[int]:
        """Tokenise text that follows other text. Alone, SentencePiece would give it a space to start with."""
        digit, joined = self._piece(_DIGIT), self._piece(_DIGIT + text)
        return joined[len(digit) :] if joined[: len(digit)] == digit else self._piece(text)

    def _encode(self, text: str, *, continues: bool) -> list[int]:
        # A number's token takes in the space before it, so that a number costs one step.
        first, *rest = re.split(f" ?{re.escape(NUM)}", text)
        start = self._continuation(first) if continues else [*self._start, *self._piece(first)]
        return [*start, *(token for piece in rest for token in (self.num_id, *self._continuation(piece)))]

    def _plain(self, text: str) -> str:
        """Break up control tokens, so that a question which spells one out stays a question."""
        return self._control.sub(lambda found: f"{found[0][0]} {found[0][1:]}" if found[0].strip() else found[0], text)

    def prompt_ids(self, text: str, images: int) -> list[int]:
        """Tokenise the images' placeholders and a question, up to where the answer starts."""
        if images not in self._frames:
            frame = self._render(images)
            self._frames[images] = frame.replace(self.placeholder, self.image) if images else frame
        return self._encode(self._frames[images].replace(_SLOT, self._plain(text)), continues=False)

    def answer_ids(self, text: str) -> list[int]:
        """Tokenise an answer, without the end token."""
        return self._encode(self._lead + self._plain(text), continues=True)

    def answer_text(self, ids: Sequence[int]) -> str:
        """Undo `answer_ids`."""
        pieces = (
            f" {NUM}" * len(list(run)) if is_number else self._words(list(run))
            for is_number, run in groupby(ids, lambda token: token == self.num_id)
        )
        return "".join(pieces).strip()

    def _words(self, ids: list[int]) -> str:
        text = self.tokenizer.decode([self.digit_id, *ids], skip_special_tokens=True).lstrip().removeprefix(_DIGIT)
        return text.replace(NUM, "[NUM\\]")  # Spelt out, it carries no value. `join_numbers` restores it.
