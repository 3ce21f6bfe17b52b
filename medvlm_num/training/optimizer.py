"""Muon: momentum whose matrices are orthogonalised, which makes the most of a short training."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, nn

from medvlm_num.devices import has_fast_bfloat16
from medvlm_num.model.backbones.resnet import ResNet

PRETRAINED_RATE = 10.0  # A pretrained kernel's rate, per unit of its own spread. New ones have a spread of about 0.05.


def orthogonalised(matrices: Tensor) -> Tensor:
    """Push the singular values of [count, rows, columns] towards 1, by five Newton-Schulz steps."""
    tall = matrices.shape[1] > matrices.shape[2]
    x = matrices.mT if tall else matrices
    x = x / x.norm(dim=(1, 2), keepdim=True).clamp(min=1e-12)
    x = x.bfloat16() if has_fast_bfloat16(x.device) else x
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return (x.mT if tall else x).float()


class Muon(torch.optim.AdamW):
    """Muon for hidden matrices and convolutions, and AdamW for the rest, at one learning rate.

    torch's own Muon takes neither convolutions nor the other parameters.
    """

    def __init__(self, network: nn.Module, lr: float, weight_decay: float = 0.05, momentum: float = 0.93) -> None:
        trained = [(name, p) for name, p in network.named_parameters() if p.requires_grad]
        ends = ("embed_tokens", "head", "code", "token_adapter")
        hidden = {name for name, p in trained if p.ndim > 1 and len(p) >= 8 and not any(end in name for end in ends)}
        super().__init__([p for name, p in trained if name not in hidden] or [{"params": []}], lr, (0.9, 0.98), 1e-8, 0)
        matrices = [p for name, p in trained if name in hidden]
        self.add_param_group({"params": matrices, "weight_decay": weight_decay, "momentum": momentum})
        # With their batch norms folded in, a ResNet's kernels differ tenfold in size.
        trunks = [part for part in network.modules() if isinstance(part, ResNet)]
        self.pretrained = {p for trunk in trunks for name, p in trunk.named_parameters() if "lora_" not in name}

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        """Update the matrices, then leave the rest to AdamW."""
        group, by_shape = self.param_groups[1], defaultdict(list)
        for p in group["params"]:
            if p.grad is not None:
                by_shape[p.shape].append(p)
        for same in by_shape.values():
            updates = []
            for p in same:
                if not self.state[p]:
                    self.state[p] = {"step": torch.zeros(()), "velocity": torch.zeros_like(p)}
                velocity = self.state[p]["velocity"].lerp_(p.grad, 1 - group["momentum"])
                updates.append(p.grad.lerp(velocity, group["momentum"]).flatten(1))
                p.grad = None  # So that AdamW passes it over.
            size = 0.2 * max(updates[0].shape) ** 0.5  # Gives updates the size that AdamW's have.
            for p, update in zip(same, orthogonalised(torch.stack(updates)), strict=True):
                update = update * (PRETRAINED_RATE * p.std()) if p in self.pretrained else update
                p.mul_(1 - group["lr"] * group["weight_decay"]).sub_(update.view(p.shape), alpha=group["lr"] * size)
        super().step()
