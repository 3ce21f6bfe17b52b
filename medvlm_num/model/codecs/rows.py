"""The token `[NUM]` for a pretrained language model."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn

SAMPLED_WORDS = 4096


class NumberRows(nn.Module):
    """Holds the two rows of `[NUM]` beside a model's embedding table and head, so neither is resized, tied or not.

    Attributes:
        num_in: The embedding that RNE rotates.
        num_out: The head's row.
        num_id: The token's place in `with_number_logit`: just beyond the model's vocabulary.
    """

    @torch.no_grad()
    def add_rows(self, model: Any) -> None:
        """Make the rows for a transformers model, in float32."""
        table, head = model.get_input_embeddings(), model.get_output_embeddings().weight
        self.num_id, device = len(head), table.weight.device
        words = table(torch.arange(min(SAMPLED_WORDS, self.num_id), device=device))  # Some tables scale their rows.
        # RNE needs energy in every pair. The head's mean row never wins, so an untrained model answers as stock.
        anchor = torch.randn(words.shape[1], generator=torch.Generator().manual_seed(0))
        self.num_in = nn.Parameter(anchor.to(device) * words.float().std())
        self.num_out = nn.Parameter(head.mean(0).float())

    def with_number_logit(self, logits: Tensor, hidden: Tensor) -> Tensor:
        """Append the logit of `[NUM]` to those of the model's own words, in float32."""
        return torch.cat([logits.float(), (hidden * self.num_out).sum(-1, keepdim=True).to(logits.device)], -1)
