"""Greedy generation in which each predicted number is decoded by RND and encoded again as the next input."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import takewhile

import torch
from torch import Tensor
from torch.nn import functional

from medvlm_num.devices import full_precision
from medvlm_num.memory import TO_ANSWER, memory_advice
from medvlm_num.model.batching import TokenBatch
from medvlm_num.model.prompt import Prompt, Reply
from medvlm_num.model.vlm import DecoderInput, NumberVLM


class _Transcript:
    """A batch's prompts, and `room` tokens of answer, of which the decoder reads what its cache lacks."""

    def __init__(self, model: NumberVLM, batch: TokenBatch, given: DecoderInput, room: int, *, use_cache: bool) -> None:
        self.model, self.embedded, self.use_cache = model, given.embedded, use_cache
        self.start = batch.ids.shape[1]
        self.ids = functional.pad(batch.ids, (0, room))
        self.mask = functional.pad(batch.mask, (0, room), value=True)
        self.embeddings = functional.pad(given.embeddings, (0, 0, 0, room))
        later = given.positions[..., -1:] + torch.arange(1, room + 1, device=model.device)
        self.positions = torch.cat([given.positions, later], -1)
        self.forget()

    def forget(self) -> None:
        """Empty the cache. Not every family's can be cut back to a given token."""
        self.cache, self.cached = self.model.backbone.new_cache() if self.use_cache else None, 0

    def write(self, step: int, ids: Tensor, values: Tensor | None = None) -> None:
        """Set the answers' tokens from `step` on to `ids` [batch, count], with the `values` of any `[NUM]`."""
        first, end = self.start + step, self.start + step + ids.shape[1]
        self.ids[:, first:end] = ids
        new = self.model.codec.encode_digits(self.model.backbone.embed_tokens(ids), self.ids[:, :end])
        self.embeddings[:, first:end] = new if values is None else self.model.encode_numbers(new, ids, values)

    def read(self, step: int, ahead: int) -> list[Tensor]:
        """Return the hidden states [batch, width] that predict the answers' token `step`, and `ahead` more."""
        first, end = self.cached, self.start + step + ahead
        embeddings, positions = self.embeddings[:, first:end], self.positions[..., first:end]
        hidden = self.model.backbone.decode(embeddings, positions, self.mask[:, :end], self.cache, self.embedded)
        self.cached = end if self.use_cache else 0
        return [hidden[:, place] for place in range(-ahead - 1, 0)]


@memory_advice(TO_ANSWER)
@full_precision()
@torch.inference_mode()
def generate(
    model: NumberVLM,
    prompts: Sequence[Prompt],
    *,
    max_tokens: int = 96,
    max_numbers: int | None = None,
    draft: str = "",
    use_cache: bool = True,
    never_open_with: int | None = None,
) -> list[Reply]:
    """Answer a batch of prompts. A reply does not depend on the others in the batch, on the draft, or on the cache.

    Args:
        model: In evaluation mode.
        prompts: Their answers, if any, are ignored.
        max_tokens: Stop after this many tokens.
        max_numbers: Stop an answer once it has this many `[NUM]` tokens.
        draft: The likely answer. Its words are read ahead and then checked, so a right one costs no step of its own.
        use_cache: Keep keys and values, rather than read the whole sequence again at each step.
        never_open_with: A token that may not start the answer. `Reply.opening` still gives its probability.
    """
    backbone, batch = model.backbone, model.batch(prompts)
    given = model.decoder_input(batch, prompts, batch.values)
    transcript, key = _Transcript(model, batch, given, max_tokens, use_cache=use_cache), model.number_key()
    drafted = backbone.answer_ids(draft)[:max_tokens] if draft else []
    draft_ids = torch.tensor(drafted, dtype=torch.long).to(model.device, non_blocking=True).expand(len(prompts), -1)
    decoded = torch.zeros(len(prompts), max_tokens, 3, device=model.device)
    answers: list[list[int]] = [[] for _ in prompts]
    open_rows, states, on_draft = set(range(len(prompts))), list[Tensor](), True
    for step in range(max_tokens):
        if not states:
            words = len([*takewhile(backbone.num_id.__ne__, drafted[step:])]) if on_draft else 0
            if words:
                transcript.write(step, draft_ids[:, step : step + words])
            states = transcript.read(step, words)
        hidden = states.pop(0)
        logits = backbone.logits(hidden)
        if step == 0:
            opening = logits.float().softmax(-1)
            if never_open_with is not None:
                logits[:, never_open_with] = -torch.inf
        ids = logits.argmax(-1)
        chosen, values = ids.tolist(), None  # The step's one wait for the device: it tells when to stop.
        if backbone.num_id in chosen:
            decoded[:, step] = numbers = model.codec.decode(hidden, key)
            values = numbers[:, :1]
        for row in list(open_rows):
            if chosen[row] != backbone.end_id:
                answers[row].append(chosen[row])
            if chosen[row] == backbone.end_id or answers[row].count(backbone.num_id) == max_numbers:
                open_rows.remove(row)
        if not open_rows:
            break
        on_draft = all([chosen[row]] == drafted[step : step + 1] for row in open_rows)
        if states and not on_draft:
            states = []
            transcript.forget()
        if not states:
            transcript.write(step, ids[:, None], values)
    return _replies(model, prompts, given, answers, decoded, opening)


def _replies(
    model: NumberVLM,
    prompts: Sequence[Prompt],
    given: DecoderInput,
    answers: Sequence[Sequence[int]],
    decoded: Tensor,
    opening: Tensor,
) -> list[Reply]:
    # The next line's wait covers these copies too.
    maps = [logits.sigmoid().to("cpu", non_blocking=True) for logits in given.embedded.focus or ()]
    numbers, openings = decoded.cpu().numpy(), opening.cpu().numpy()
    strides = given.strides.cpu()
    replies = []
    for row, answer in enumerate(answers):
        at = [index for index, token in enumerate(answer) if token == model.backbone.num_id]
        text, values = model.codec.read(model.backbone.answer_text(answer), numbers[row, at].astype(float))
        seen = maps[row].numpy() if maps else None
        replies.append(Reply(text, values, openings[row], seen, strides.report(row, len(prompts[row].images))))
    return replies
