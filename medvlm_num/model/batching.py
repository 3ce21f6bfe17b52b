"""Prompts as padded token tensors."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from medvlm_num.model.backbones import Backbone
from medvlm_num.model.codecs import Codec
from medvlm_num.model.prompt import Prompt


@dataclass(frozen=True)
class TokenBatch:
    """Left-padded sequences. Tensors are [batch, length] unless stated.

    Attributes:
        values: What each `[NUM]` carries; zero elsewhere.
        mask: False for padding.
        in_prompt: False for padding and for the answer.
        step_mm: [batch, slices]: the distance from each slice to the next.
        answer_at, number_at: Flat indices of the answers' tokens, and of those that are `[NUM]`. They are found
            on the host, so that a GPU never waits to learn their count.
    """

    ids: Tensor
    values: Tensor
    mask: Tensor
    in_prompt: Tensor
    step_mm: Tensor
    answer_at: Tensor
    number_at: Tensor


def make_batch(
    prompts: Sequence[Prompt], backbone: Backbone, codec: Codec, device: torch.device, *, with_answers: bool
) -> TokenBatch:
    """Tokenise and pad prompts, and for training append their answers."""
    rows = []
    for prompt in prompts:
        text, numbers = codec.write(prompt.text, prompt.values)
        answer, answer_numbers = codec.write(prompt.answer, prompt.answer_values) if with_answers else ("", ())
        reply = [*backbone.answer_ids(answer), backbone.end_id] if with_answers else []
        rows.append((backbone.prompt_ids(text, prompt), reply, [*numbers, *answer_numbers]))
    length = max(len(question) + len(reply) for question, reply, _ in rows)
    ids = np.full((len(rows), length), backbone.end_id)
    values = np.zeros(ids.shape, np.float32)
    mask, in_answer = np.zeros(ids.shape, bool), np.zeros(ids.shape, bool)
    for row, (question, reply, carried) in enumerate(rows):
        start = length - len(question) - len(reply)
        ids[row, start:] = question + reply
        values[row, ids[row] == backbone.num_id] = carried
        mask[row, start:], in_answer[row, length - len(reply) :] = True, True
    slices = max(1, *(len(prompt.images) for prompt in prompts))
    step_mm = np.array([[prompt.step_mm] * slices for prompt in prompts], np.float32)
    targets = np.flatnonzero(in_answer), np.flatnonzero(in_answer & (ids == backbone.num_id))
    arrays = ids, values, mask, mask & ~in_answer, step_mm, *targets
    return TokenBatch(*(torch.from_numpy(array).to(device, non_blocking=True) for array in arrays))
