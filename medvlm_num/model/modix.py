"""MODIX: the step that each slice token adds to the rotary position, set by each modality's information."""

from __future__ import annotations

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from medvlm_num.settings import ModixSettings

EPSILON = 1e-6
_FLOOR = 1e-3  # Keeps shares positive, so that their powers and ratios stay finite.


@dataclass(frozen=True)
class Strides:
    """MODIX's result for a batch.

    Attributes:
        text_share: [batch]: the text's contribution; vision has the rest.
        stride: [batch]: Δ, the vision tokens' stride.
        slices: [batch, slices]: each slice's own stride.
        steps: [batch, length]: how far each token advances the position; 1 for text.
    """

    text_share: Tensor
    stride: Tensor
    slices: Tensor
    steps: Tensor

    def cpu(self) -> Strides:
        """Return a copy on the host."""
        return Strides(self.text_share.cpu(), self.stride.cpu(), self.slices.cpu(), self.steps.cpu())

    def report(self, row: int, slices: int) -> dict[str, float | list[float]]:
        """Return one input's figures as plain data."""
        text = float(self.text_share[row])
        own = self.slices[row, :slices].tolist()
        return {"text": text, "vision": 1 - text, "stride": float(self.stride[row]), "slices": own}


def entropy(embeddings: Tensor, member: Tensor, form: str) -> Tensor:
    """Return the entropy [batch] of the tokens that `member` [batch, length] picks from [batch, length, width].

    "paper" is ½ log det(Σ + εI). "spectral" is log(1 + r), where r = (tr Σ)² / tr Σ² is the effective rank that the
    order-2 entropy of the normalised eigenvalues gives: never negative, free of scale, and needing no decomposition.
    """
    x = embeddings.double() if form == "paper" else embeddings
    weight = member[..., None].to(x.dtype)
    count = weight.sum(1, keepdim=True).clamp(min=1)
    x = (x - (x * weight).sum(1, keepdim=True) / count) * (weight / count.sqrt())
    length, width = x.shape[1:]
    gram = x @ x.mT if length < width else x.mT @ x  # The same non-zero eigenvalues, in the smaller matrix.
    if form == "paper":
        factor = torch.linalg.cholesky_ex(gram + EPSILON * torch.eye(gram.shape[1], device=x.device)).L
        half_log_det = factor.diagonal(dim1=1, dim2=2).log().sum(1)
        return (half_log_det + (width - gram.shape[1]) * math.log(EPSILON) / 2).float()
    # Identical tokens leave only rounding error after centring, which must not count as information.
    rounding = (EPSILON * (embeddings.square() * weight / count).sum((1, 2))).square()
    rank = gram.diagonal(dim1=1, dim2=2).sum(1).square() / (gram.square().sum((1, 2)) + rounding + 1e-30)
    return rank.log1p() + _FLOOR


def _share(text: Tensor, vision: Tensor) -> Tensor:
    return (text / (text + vision)).nan_to_num(0.5).clamp(_FLOOR, 1 - _FLOOR)


def _mean(values: Tensor, member: Tensor) -> Tensor:
    return (values * member).sum(-1) / member.sum(-1).clamp(min=1)


@torch.no_grad()
def modix(
    embeddings: Tensor, in_prompt: Tensor, slice_index: Tensor, step_mm: Tensor, settings: ModixSettings
) -> Strides:
    """Compute strides from the prompt's tokens alone, so that training and generation agree.

    Args:
        embeddings: [batch, length, width]: the decoder's input.
        in_prompt: [batch, length]: false for padding and for the answer.
        slice_index: [batch, length]: the slice that a token shows, from 0, or -1 for text.
        step_mm: [batch, slices]: the distance from each slice to the next.
        settings: The entropy, α and the bounds.
    """
    vision = slice_index >= 0
    if settings.entropy == "off":
        ones = torch.ones_like(step_mm)
        return Strides(ones[:, 0] / 2, ones[:, 0], ones, torch.ones_like(vision, dtype=torch.float32))
    text = in_prompt & ~vision
    with torch.autocast(embeddings.device.type, enabled=False):
        x = embeddings.float()
        intra = _share(entropy(x, text, settings.entropy), entropy(x, vision, settings.entropy))
        unit = functional.normalize(x, dim=-1)
        across = (text[:, :, None] & vision[:, None]) | (vision[:, :, None] & text[:, None])
        likeness = ((unit @ unit.mT) * across).amax(-1).clamp(min=_FLOOR)
    inter = _share(_mean(likeness, text), _mean(likeness, vision))
    odds = (intra / (1 - intra)) ** settings.alpha * (inter / (1 - inter)) ** (1 - settings.alpha)
    stride = odds.clamp(settings.min_stride, settings.max_stride)
    slices = stride[:, None].expand_as(step_mm)
    if settings.reference_mm:
        in_slice = slice_index[:, None] == torch.arange(step_mm.shape[1], device=x.device)[:, None]
        own = _mean(likeness[:, None], in_slice).clamp(min=_FLOOR) / _mean(likeness, vision).clamp(min=_FLOOR)[:, None]
        # As between modalities, the slice that contributes more gets the finer stride.
        slices = slices * step_mm / settings.reference_mm / own ** (1 - settings.alpha)
        slices = slices.clamp(settings.min_stride, settings.max_stride)
    steps = torch.where(vision, slices.gather(1, slice_index.clamp(min=0)), 1.0)
    return Strides(odds / (1 + odds), stride, slices, steps)
