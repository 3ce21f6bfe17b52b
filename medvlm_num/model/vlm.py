"""The model: a backbone whose numbers are RNED tokens and whose slice positions MODIX sets."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from medvlm_num.model.backbones import Embedded, make_backbone
from medvlm_num.model.batching import TokenBatch, make_batch
from medvlm_num.model.codecs import DIGITS, make_codec
from medvlm_num.model.modix import Strides, modix
from medvlm_num.model.prompt import Prompt
from medvlm_num.settings import Settings

FOCUS_WEIGHT = 8.0
ANSWER_NOISE = 1.5


@dataclass(frozen=True)
class DecoderInput:
    """A batch's embeddings with numbers encoded, and its MODIX positions."""

    embeddings: Tensor
    positions: Tensor
    embedded: Embedded
    strides: Strides


class NumberVLM(nn.Module):
    """Reads slices and a question with numbers in it, and answers in text with numbers in it.

    Calling it gives the training loss; `medvlm_num.model.generation.generate` gives answers.

    Attributes:
        progress: The share of the training that is done, which ramps scalar RND's loss.
    """

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self.settings = settings
        self.backbone = make_backbone(**settings.backbone)
        digit_ids = [self.backbone.answer_ids(digit)[-1] for digit in DIGITS]
        self.codec = make_codec(settings.codec, self.backbone.width, digit_ids)
        self.progress = 1.0

    @property
    def device(self) -> torch.device:
        """Where the weights are."""
        return self.codec.omega.device

    def number_key(self) -> Tensor:
        """Return what the codec decodes numbers against, from the unrotated embedding of `[NUM]`."""
        return self.codec.key(self.backbone.embed_tokens(torch.full((1,), self.backbone.num_id, device=self.device))[0])

    def batch(self, prompts: Sequence[Prompt], *, with_answers: bool = False) -> TokenBatch:
        """Tokenise prompts for this model."""
        return make_batch(prompts, self.backbone, self.codec, self.device, with_answers=with_answers)

    def encode_numbers(self, embeddings: Tensor, ids: Tensor, values: Tensor) -> Tensor:
        """Put `values` into the `[NUM]` tokens, and leave the others untouched."""
        return torch.where((ids == self.backbone.num_id)[..., None], self.codec.encode(embeddings, values), embeddings)

    def decoder_input(self, batch: TokenBatch, prompts: Sequence[Prompt], values: Tensor) -> DecoderInput:
        """Merge slices and text, encode the numbers and set the positions."""
        embedded = self.backbone.embed(batch.ids, batch.mask, batch.in_prompt, prompts)
        embeddings = self.encode_numbers(self.codec.encode_digits(embedded.embeddings, batch.ids), batch.ids, values)
        strides = modix(embeddings, batch.in_prompt, embedded.slice_index, batch.step_mm, self.settings.modix)
        return DecoderInput(embeddings, self.backbone.place(strides.steps * batch.mask, embedded), embedded, strides)

    def forward(self, examples: Sequence[Any]) -> dict[str, Tensor]:
        """Return `loss` and its named parts, for prompts that have answers and for the backbone's own examples."""
        prompts = [example for example in examples if isinstance(example, Prompt)]
        others = [example for example in examples if not isinstance(example, Prompt)]
        parts = {name: loss * len(prompts) for name, loss in self._answer_losses(prompts).items()} if prompts else {}
        parts |= self.backbone.encoder_losses(others) if others else {}
        parts = {name: loss / len(examples) for name, loss in parts.items()}
        return {"loss": torch.stack(list(parts.values())).sum(), **parts}

    def _answer_losses(self, prompts: Sequence[Prompt]) -> dict[str, Tensor]:
        batch = self.batch(prompts, with_answers=True)
        values = batch.values
        if self.training:  # Generation feeds back its own imperfect numbers, so later ones must not lean on them.
            values = values + ANSWER_NOISE * torch.randn_like(values) * ~batch.in_prompt
        given = self.decoder_input(batch, prompts, values)
        hidden = self.backbone.decode(given.embeddings, given.positions, batch.mask, None, given.embedded).flatten(0, 1)
        logits = self.backbone.logits(hidden[batch.answer_at - 1])
        with torch.autocast(self.device.type, enabled=False):
            truths = batch.values.flatten()[batch.number_at]
            numbers = self.codec.loss(hidden[batch.number_at - 1], self.number_key(), truths, self.progress)
            if "weights" in given.embedded.extras:
                numbers = numbers * given.embedded.extras["weights"][batch.number_at // batch.ids.shape[1]]
            logits, targets = logits.float(), batch.ids.flatten()[batch.answer_at]
            text = functional.cross_entropy(logits, targets, reduction="sum") + self.codec.digit_loss(logits, targets)
            # Summed per answer: a mean over tokens would drown the one word that decides whether to answer.
            return {
                "text": text / len(prompts) / 4,
                "numbers": self.settings.codec.weight * numbers.sum() / len(prompts) / 8,
                "focus": FOCUS_WEIGHT * self._focus_loss(given.embedded, prompts),
            }

    def _focus_loss(self, embedded: Embedded, prompts: Sequence[Prompt]) -> Tensor:
        """Cross-entropy of the attention maps against the known masks, over the square root of their area."""
        pairs = zip(embedded.focus or (), prompts, strict=False)
        known = [(logits.flatten(), p.target_map.ravel()) for logits, p in pairs if p.target_map is not None]
        if not known:
            return torch.zeros((), device=self.device)
        targets = np.concatenate([target for _, target in known])
        weights = np.concatenate([np.full_like(t, (len(t) * (t.sum() + 0.02 * len(t))) ** -0.5) for _, t in known])
        target, weight = (torch.from_numpy(a).to(self.device, non_blocking=True) for a in (targets, weights))
        logits = torch.cat([logits for logits, _ in known])
        return functional.binary_cross_entropy_with_logits(logits, target, weight, reduction="sum") / len(prompts)
