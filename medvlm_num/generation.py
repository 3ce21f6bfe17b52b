"""Greedy generation in which each predicted number is decoded by RND and encoded again as the next input."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch

from medvlm_num.memory import TO_ANSWER, memory_advice
from medvlm_num.model import NumberVLM
from medvlm_num.prompt import Prompt, Reply


@contextmanager
def _full_precision() -> Iterator[None]:
    """Keep cuDNN from rounding convolutions to TF32, which moves results by a tenth of a millimetre."""
    convolutions = torch.backends.cudnn.conv  # type: ignore[attr-defined]
    before, convolutions.fp32_precision = convolutions.fp32_precision, "ieee"
    try:
        yield
    finally:
        convolutions.fp32_precision = before


@memory_advice(TO_ANSWER)
@_full_precision()
@torch.inference_mode()
def generate(
    model: NumberVLM,
    prompts: Sequence[Prompt],
    *,
    max_tokens: int = 96,
    max_numbers: int | None = None,
    use_cache: bool = True,
    never_open_with: int | None = None,
) -> list[Reply]:
    """Answer a batch of prompts. A reply does not depend on the others in the batch, or on the cache.

    Args:
        model: In evaluation mode.
        prompts: Their answers, if any, are ignored.
        max_tokens: Stop after this many tokens.
        max_numbers: Stop an answer once it has this many `[NUM]` tokens.
        use_cache: Keep keys and values, rather than read the whole sequence again at each step.
        never_open_with: A token that may not start the answer. `Reply.opening` still gives its probability.
    """
    backbone, batch = model.backbone, model.batch(prompts)
    given = model.decoder_input(batch, prompts, batch.values)
    embeddings, positions, anchor = given.embeddings, given.positions, model.anchor()
    length = batch.mask.shape[1]
    mask = torch.cat([batch.mask, batch.mask.new_ones(len(prompts), max_tokens)], 1)
    cache = backbone.new_cache() if use_cache else None
    answers: list[list[int]] = [[] for _ in prompts]
    open_rows, decoded = set(range(len(prompts))), []
    for step in range(max_tokens):
        hidden = backbone.decode(embeddings, positions, mask[:, : length + step], cache, given.embedded)[:, -1]
        logits = backbone.logits(hidden)
        if step == 0:
            opening = logits.float().softmax(-1)
            if never_open_with is not None:
                logits[:, never_open_with] = -torch.inf
        ids = logits.argmax(-1)
        chosen = ids.tolist()  # The step's one wait for the device: it tells when to stop.
        new = backbone.embed_tokens(ids)
        decoded.append(hidden.new_zeros(len(prompts), 3, dtype=torch.float32))
        if backbone.num_id in chosen:
            decoded[-1] = model.codec.decode(hidden, anchor)
            new = model.encode_numbers(new, ids, decoded[-1][:, 0])
        for row in list(open_rows):
            if chosen[row] != backbone.end_id:
                answers[row].append(chosen[row])
            if chosen[row] == backbone.end_id or answers[row].count(backbone.num_id) == max_numbers:
                open_rows.remove(row)
        if not open_rows:
            break
        if use_cache:
            embeddings, positions = new[:, None], positions[..., -1:] + 1
        else:
            embeddings = torch.cat([embeddings, new[:, None]], 1)
            positions = torch.cat([positions, positions[..., -1:] + 1], -1)

    # The next line's wait covers these copies too.
    maps = [logits.sigmoid().to("cpu", non_blocking=True) for logits in given.embedded.focus or ()]
    numbers, openings = torch.stack(decoded, 1).cpu().numpy(), opening.cpu().numpy()
    strides = given.strides.cpu()
    replies = []
    for row, answer in enumerate(answers):
        at = [index for index, token in enumerate(answer) if token == backbone.num_id]
        text, values = model.codec.read(backbone.answer_text(answer), numbers[row, at].astype(float))
        seen = maps[row].numpy() if maps else None
        replies.append(Reply(text, values, openings[row], seen, strides.report(row, len(prompts[row].images))))
    return replies
