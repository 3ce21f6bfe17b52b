"""A pretrained VLM's tokens: its own chat template and tokenizer, with `[NUM]` beyond the end of its vocabulary."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import groupby
from typing import Any

from medvlm_num.prompt import NUM

_SLOT = "\ue000"  # A private-use character, which no template contains.


class Chat:
    """Words questions as the stock processor does. The tokenizer is not changed.

    Args:
        tokenizer: The model's own.
        template: The processor's chat template, or None for the tokenizer's.
        placeholder: The token that the template writes for an image.
        image: What takes that token's place.
        num_id: The id to give `[NUM]`.

    Attributes:
        end_id: The token that the template ends an answer with.
    """

    def __init__(self, tokenizer: Any, template: str | None, placeholder: str, image: str, num_id: int) -> None:
        self.tokenizer, self.template, self.num_id = tokenizer, template, num_id
        self.placeholder, self.image = placeholder, image
        self._frames: dict[int, str] = {}
        self._pieces = lru_cache(maxsize=4096)(lambda text: tokenizer.encode(text, add_special_tokens=False))
        self._control = re.compile("|".join(map(re.escape, tokenizer.get_added_vocab())))
        answer = {"role": "assistant", "content": [{"type": "text", "text": _SLOT}]}
        _, between, closing = self._render(0, answer).split(_SLOT)
        self._lead = between.removeprefix(self._render(0).split(_SLOT)[1]) if between.endswith(" ") else ""
        self.end_id = self._encode(closing)[0]

    def _render(self, images: int, *answer: dict[str, Any]) -> str:
        content = [*[{"type": "image"}] * images, {"type": "text", "text": _SLOT}]
        turns = [{"role": "user", "content": content}, *answer]
        return self.tokenizer.apply_chat_template(
            turns, chat_template=self.template, tokenize=False, add_generation_prompt=not answer
        )

    def _encode(self, text: str) -> list[int]:
        # A number's token takes in the space before it, so that a number costs one step.
        first, *rest = map(self._pieces, re.split(f" ?{re.escape(NUM)}", text))
        return [*first, *(token for piece in rest for token in (self.num_id, *piece))]

    def _plain(self, text: str) -> str:
        """Break up control tokens, so that a question which spells one out stays a question."""
        return self._control.sub(lambda found: f"{found[0][0]} {found[0][1:]}" if found[0].strip() else found[0], text)

    def prompt_ids(self, text: str, images: int) -> list[int]:
        """Tokenise the images' placeholders and a question, up to where the answer starts."""
        if images not in self._frames:
            self._frames[images] = self._render(images).replace(self.placeholder, self.image)
        return self._encode(self._frames[images].replace(_SLOT, self._plain(text)))

    def answer_ids(self, text: str) -> list[int]:
        """Tokenise an answer, without the end token."""
        return self._encode(self._lead + self._plain(text))

    def answer_text(self, ids: Sequence[int]) -> str:
        """Undo `answer_ids`."""
        pieces = (
            f" {NUM}" * len(list(run)) if is_number else self.tokenizer.decode(list(run), skip_special_tokens=True)
            for is_number, run in groupby(ids, lambda token: token == self.num_id)
        )
        return "".join(pieces).strip()
