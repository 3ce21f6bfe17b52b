"""The bundled model's backbone: pretrained encoders that outline, and a decoder that answers from what they saw."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from medvlm_num.model.backbones.anatomy_encoder import AnatomyEncoder, AnatomyExample
from medvlm_num.model.backbones.base import Embedded, with_slices
from medvlm_num.model.backbones.finder import Finder, FindingExample
from medvlm_num.model.backbones.lesion_encoder import KINDS, SLICE_FEATURES, SUMMARY, LesionEncoder, Look
from medvlm_num.model.backbones.resnet import WIDTHS
from medvlm_num.model.backbones.words import WordBackbone
from medvlm_num.model.prompt import Prompt
from medvlm_num.questions import QuestionReader
from medvlm_num.sites import SITES

# What a prompt holds. A lesion's rows and overview have the encoder's features first, and then a few plain figures.
SLICE_FIGURES, LESION_FIGURES, AROUND, STRUCTURE_FIGURES = 4, 17, 4 * 23, 3
OVERVIEW_FIGURES = LESION_FIGURES + 4 * len(KINDS) + len(SITES) + AROUND
_PATCHES = 2  # A picture gives this many tokens per side.


class _Projection(nn.Module):
    """Makes a token of features and figures. The features are many and the examples few, so they are dropped often."""

    def __init__(self, features: int, figures: int, width: int) -> None:
        super().__init__()
        self.count = features
        self.features = (
            nn.Sequential(nn.LayerNorm(features), nn.Dropout(0.4), nn.Linear(features, 32)) if features else None
        )
        self.mix = nn.Sequential(nn.Linear(32 * bool(features) + figures, width), nn.GELU(), nn.Linear(width, width))

    def forward(self, rows: Tensor) -> Tensor:
        figures = 2 * rows[:, self.count :]
        return self.mix(torch.cat([self.features(rows[:, : self.count]), figures], 1) if self.features else figures)


class OutlineBackbone(WordBackbone):
    """An encoder for lesions, one for anatomy, a finder, a reader of questions, projectors and a Llama decoder.

    Args:
        words: The decoder's vocabulary, besides the reserved tokens.
        anatomy: What the anatomy encoder marks.
        width, layers, heads: The decoder's size.
    """

    def __init__(
        self, *, words: Sequence[str] = (), anatomy: Sequence[str], width: int = 128, layers: int = 2, heads: int = 4
    ) -> None:
        super().__init__(words, width)
        self.reader = QuestionReader()
        self.lesions = LesionEncoder()
        self.anatomy = AnatomyEncoder(anatomy)
        self.finder = Finder()
        self.lesion_projector = nn.ModuleDict(
            {
                "slices": _Projection(SLICE_FEATURES, SLICE_FIGURES, width),
                "overview": _Projection(SUMMARY, OVERVIEW_FIGURES, width),
            }
        )
        self.structure_projector = _Projection(0, STRUCTURE_FIGURES, width)
        self.picture_projector = nn.Sequential(nn.LayerNorm(WIDTHS[3]), nn.Linear(WIDTHS[3], width))
        self.patch_code = nn.Parameter(torch.randn(_PATCHES**2, width) / 2)
        self.build_decoder(layers, heads)

    def tokens_per_slice(self, prompt: Prompt) -> int:
        return 1 if prompt.images.ndim == 2 else _PATCHES**2

    def embed(self, ids: Tensor, mask: Tensor, in_prompt: Tensor, prompts: Sequence[Prompt]) -> Embedded:
        def stacked(arrays: Sequence[Any]) -> Tensor:
            return torch.from_numpy(np.concatenate(arrays, dtype=np.float32)).to(ids.device, non_blocking=True)

        groups: dict[tuple[int, ...], list[int]] = {}
        for row, prompt in enumerate(prompts):
            groups.setdefault(prompt.images.shape[1:], []).append(row)
        tokens: dict[int, Tensor] = {}
        overviews = torch.zeros(len(prompts), self.width, device=ids.device)
        for shape, rows in groups.items():
            images = stacked([prompts[row].images for row in rows])
            if len(shape) > 1:
                patches = functional.adaptive_avg_pool2d(self.lesions.resnet(2 * images[:, :3])[-1], _PATCHES)
                made = self.picture_projector(patches.flatten(2).mT) + self.patch_code
            elif prompts[rows[0]].overview is None:
                made = self.structure_projector(images)[:, None]
                overviews[rows] = made[:, 0].float()
            else:
                made = self.lesion_projector["slices"](images)[:, None]
                whole = stacked([[prompts[row].overview] for row in rows])
                overviews[rows] = self.lesion_projector["overview"](whole).float()
            tokens.update(zip(rows, made.float().split([len(prompts[row].images) for row in rows]), strict=True))
        is_slice = (ids == self.slice_id) & in_prompt
        per_slice = torch.tensor([self.tokens_per_slice(prompt) for prompt in prompts]).to(ids.device)[:, None]
        slices = torch.cat([tokens[row].flatten(0, 1) for row in range(len(prompts))])
        embeddings = with_slices(self.embed_tokens(ids), is_slice, slices)
        # The overview goes with the last token of the prompt, which every token of the answer can see.
        is_last = in_prompt & ~functional.pad(in_prompt[:, 1:], (0, 1))
        embeddings = embeddings + is_last[..., None] * overviews[:, None]
        return Embedded(embeddings, torch.where(is_slice, (is_slice.cumsum(1) - 1) // per_slice, -1))

    def encoder_losses(self, examples: Sequence[Any]) -> dict[str, Tensor]:
        looks = [example for example in examples if isinstance(example, Look)]
        slices = [example for example in examples if isinstance(example, AnatomyExample)]
        losses = dict.fromkeys(("outline", "kind", "quality", "anatomy", "finding"), self.patch_code.new_zeros(()))
        losses |= self.lesions.look_losses(looks) if looks else {}
        if slices:
            losses["anatomy"] = len(slices) * self.anatomy.loss(slices)
        if sought := [example for example in examples if isinstance(example, FindingExample)]:
            losses["finding"] = len(sought) * self.finder.loss(sought)
        return losses
