"""What differs between the families of pretrained VLMs: how slices reach the projector, and their placeholders."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any

import torch
from torch import Tensor, nn


class Family(ABC):
    """A stock model, cut between its frozen vision tower and its projector.

    Args:
        model: The stock model without its head. Its projectors are taken out of it, so that they can be trained
            in float32 on features that were computed earlier.

    Attributes:
        projectors: What turns the tower's features into the decoder's embeddings.
        layers: The tower's layers.
        fewest_layers: How many of them the decoder cannot do without.
        token_px: The side of the square of pixels that one token shows.
        native_px: The side of the images that the model is used to.
        before, after: The tokens that the stock processor puts round an image's placeholders.
        rope_axes: 3 under M-RoPE.
    """

    projectors: list[nn.Module]
    layers: nn.ModuleList
    fewest_layers = 1
    token_px: int
    native_px = 448
    before = after = ""
    rope_axes = 1

    def __init__(self, model: Any) -> None:
        self.model, self.config = model, model.config

    @abstractmethod
    def features(self, pixels: Tensor) -> Tensor:
        """Run the tower on normalised square images [count, 3, side, side]. The result has a row for each."""

    def project(self, features: Tensor) -> list[Tensor]:
        """Return the tokens [..., width] in reading order, and after them DeepStack's additions, if any."""
        return [self.projectors[0](features)]


class Idefics3(Family):
    """SmolVLM and Idefics3. Each slice is one tile, where the stock processor would make 17."""

    before, after = "<fake_token_around_image><global-img>", "<fake_token_around_image>"

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        vision = self.config.vision_config
        self.projectors, model.connector = [model.connector], nn.Identity()
        self.layers = model.vision_model.encoder.layers
        self.token_px, self.native_px = vision.patch_size * self.config.scale_factor, vision.image_size

    def features(self, pixels: Tensor) -> Tensor:
        return self.model.vision_model(pixel_values=pixels).last_hidden_state


class InternVL(Family):
    """InternVL, in the format that transformers itself reads."""

    before, after = "<img>", "</img>"

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        vision = self.config.vision_config
        self.projectors, model.multi_modal_projector = [model.multi_modal_projector], nn.Identity()
        self.layers = model.vision_tower.encoder.layer
        self.token_px, self.native_px = round(vision.patch_size[0] / self.config.downsample_ratio), vision.image_size[0]

    def features(self, pixels: Tensor) -> Tensor:
        return self.model.get_image_features(pixel_values=pixels).pooler_output


class Lfm2(Family):
    """LFM2-VL."""

    before, after = "<|image_start|>", "<|image_end|>"
    native_px = 512

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self.projectors, model.multi_modal_projector = [model.multi_modal_projector], nn.Identity()
        self.layers = getattr(model.vision_tower, "vision_model", model.vision_tower).encoder.layers
        self.token_px = self.config.vision_config.patch_size * self.config.downsample_factor

    def features(self, pixels: Tensor) -> Tensor:
        count, patch = len(pixels), self.config.vision_config.patch_size
        side = pixels.shape[-1] // patch
        patches = pixels.view(count, 3, side, patch, side, patch).permute(0, 2, 4, 3, 5, 1).reshape(count, side**2, -1)
        shapes = torch.full((count, 2), side)
        seen = self.model.vision_tower(pixel_values=patches, spatial_shapes=shapes, pixel_attention_mask=None)
        return seen.last_hidden_state.unflatten(1, (side, side))


class Qwen(Family):
    """Qwen2.5-VL, and Qwen3-VL, whose DeepStack has a projector for each layer of the decoder that it feeds."""

    rope_axes = 3

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        vision = self.config.vision_config
        self.projectors = [model.visual.merger, *getattr(model.visual, "deepstack_merger_list", ())]
        model.visual.merger = _Rows(vision.hidden_size * vision.spatial_merge_size**2)
        model.visual.deepstack_merger_list = nn.ModuleList([model.visual.merger] * (len(self.projectors) - 1))
        self.layers = model.visual.blocks
        self.fewest_layers = 1 + max(getattr(vision, "deepstack_visual_indexes", ()), default=0)
        self.token_px = vision.patch_size * vision.spatial_merge_size

    def features(self, pixels: Tensor) -> Tensor:
        vision, count, side = self.config.vision_config, len(pixels), pixels.shape[-1] // self.token_px
        split = (side, vision.spatial_merge_size, vision.patch_size)
        patches = pixels.view(count, 3, *split, *split).permute(0, 2, 5, 3, 6, 1, 4, 7).flatten(0, 4)
        frames = patches[:, :, None].expand(-1, -1, vision.temporal_patch_size, -1, -1).flatten(1)
        grid = torch.tensor([[1, side * split[1], side * split[1]]] * count).to(pixels.device, non_blocking=True)
        seen = self.model.visual(frames, grid_thw=grid)
        levels = [seen.pooler_output, *getattr(seen, "deepstack_features", ())]
        return torch.stack(levels, 1).unflatten(0, (count, -1))

    def project(self, features: Tensor) -> list[Tensor]:
        width = self.config.vision_config.hidden_size
        return [merger(features[:, :, level].reshape(-1, width)) for level, merger in enumerate(self.projectors)]


class _Rows(nn.Module):
    """Stands in for a Qwen merger: it joins each token's patches into a row, and projects nothing."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = width

    def forward(self, patches: Tensor) -> Tensor:
        return patches.reshape(-1, self.width)


FAMILIES: dict[str, type[Family]] = {
    "smolvlm": Idefics3,
    "idefics3": Idefics3,
    "qwen2_5_vl": Qwen,
    "qwen3_vl": Qwen,
    "internvl": InternVL,
    "lfm2_vl": Lfm2,
}
