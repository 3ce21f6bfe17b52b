"""What differs between the families of pretrained VLMs: how slices reach the projector, and their placeholders."""

from __future__ import annotations

import inspect
from abc import ABC, abstractmethod
from typing import Any

import torch
from torch import Tensor, nn
from transformers import ImageProcessingMixin, LlamaModel, ProcessorMixin

from dicom_tools import InputError
from medvlm_num.model.backbones.chat import Chat

# transformers renamed this argument within the versions that we support.
CACHE_ARGUMENT = "cache" if "cache" in inspect.signature(LlamaModel.forward).parameters else "past_key_values"


class Family(ABC):
    """What we know of a stock model: how it takes images whole, and where to cut it between tower and projector.

    Args:
        model: The stock model without its head. Only `cut` changes it.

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

    def side(self, image_px: int) -> int:
        """Return how many tokens lie along the side of an image."""
        side, rest = divmod(image_px, self.token_px)
        if side < 1 or (rest and image_px != self.native_px):
            raise InputError(f"image_px must be a multiple of {self.token_px} for this model, got {image_px}")
        return side

    def chat(self, tokenizer: Any, template: str | None, image_px: int, num_id: int) -> Chat:
        """Return what tokenises this model's prompts, for images of one size."""
        placeholder = tokenizer.convert_ids_to_tokens(self.config.image_token_id)
        if not placeholder:
            raise InputError("the tokenizer lacks this model's image token: give the model's own tokenizer")
        image = self.before + placeholder * self.side(image_px) ** 2 + self.after
        return Chat(tokenizer, template, placeholder, image, num_id)

    def inputs(self, pixels: Tensor, is_image: Tensor) -> dict[str, Any]:
        """Return the uncut model's arguments for normalised square images [count, 3, side, side].

        `is_image` [batch, length] marks their placeholders.
        """
        return {"pixel_values": pixels}

    def cut(self) -> None:
        """Take the projectors out of the model, so that they can be trained in float32 on earlier features."""
        self.model.multi_modal_projector = nn.Identity()

    @abstractmethod
    def features(self, pixels: Tensor) -> Tensor:
        """Run the cut model's tower on such images. The result has a row for each."""

    def project(self, features: Tensor) -> list[Tensor]:
        """Return the tokens [..., width] in reading order, and after them DeepStack's additions, if any."""
        return [self.projectors[0](features)]


class Idefics3(Family):
    """SmolVLM and Idefics3. Each slice is one tile, where the stock processor would make 17."""

    before, after = "<fake_token_around_image><global-img>", "<fake_token_around_image>"

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        vision = self.config.vision_config
        self.projectors = [model.connector]
        self.layers = model.vision_model.encoder.layers
        self.token_px, self.native_px = vision.patch_size * self.config.scale_factor, vision.image_size

    def inputs(self, pixels: Tensor, is_image: Tensor) -> dict[str, Any]:
        return {"pixel_values": pixels[None]}

    def cut(self) -> None:
        self.model.connector = nn.Identity()

    def features(self, pixels: Tensor) -> Tensor:
        return self.model.vision_model(pixel_values=pixels).last_hidden_state


class InternVL(Family):
    """InternVL, in the format that transformers itself reads."""

    before, after = "<img>", "</img>"

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        vision = self.config.vision_config
        self.projectors = [model.multi_modal_projector]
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
        self.projectors = [model.multi_modal_projector]
        self.layers = getattr(model.vision_tower, "vision_model", model.vision_tower).encoder.layers
        self.token_px = self.config.vision_config.patch_size * self.config.downsample_factor

    def _patches(self, pixels: Tensor) -> dict[str, Tensor]:
        count, patch = len(pixels), self.config.vision_config.patch_size
        side = pixels.shape[-1] // patch
        patches = pixels.view(count, 3, side, patch, side, patch).permute(0, 2, 4, 3, 5, 1).reshape(count, side**2, -1)
        return {"pixel_values": patches, "spatial_shapes": torch.full((count, 2), side)}

    def inputs(self, pixels: Tensor, is_image: Tensor) -> dict[str, Any]:
        given = self._patches(pixels)
        return given | {"pixel_attention_mask": torch.ones(given["pixel_values"].shape[:2], dtype=torch.int)}

    def features(self, pixels: Tensor) -> Tensor:
        seen = self.model.vision_tower(**self._patches(pixels), pixel_attention_mask=None)
        side = pixels.shape[-1] // self.config.vision_config.patch_size
        return seen.last_hidden_state.unflatten(1, (side, side))


class Llava(Family):
    """LLaVA, with a CLIP or SigLIP tower, of which the projector reads one layer."""

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        vision, self.layer = self.config.vision_config, self.config.vision_feature_layer
        tower = vision.model_type, self.config.vision_feature_select_strategy
        if tower not in _LLAVA_TOWERS or not isinstance(self.layer, int):
            raise InputError("a LLaVA model must read the patches of one layer of a CLIP or SigLIP tower")
        self.first_patch = _LLAVA_TOWERS[tower]
        self.projectors = [model.multi_modal_projector]
        self.layers = getattr(model.vision_tower, "vision_model", model.vision_tower).encoder.layers
        self.token_px, self.native_px = vision.patch_size, vision.image_size

    def inputs(self, pixels: Tensor, is_image: Tensor) -> dict[str, Any]:
        if pixels.shape[-1] != self.native_px:
            raise InputError(f"a stock LLaVA takes images of {self.native_px} px only: leave image_px out")
        return super().inputs(pixels, is_image)

    def cut(self) -> None:
        super().cut()
        del self.layers[self.layer % (len(self.layers) + 1) :]  # Nothing reads the later ones.

    def features(self, pixels: Tensor) -> Tensor:
        tower = getattr(self.model.vision_tower, "vision_model", self.model.vision_tower)
        patches = tower.embeddings(pixels, interpolate_pos_encoding=pixels.shape[-1] != self.native_px)
        patches = getattr(tower, "pre_layrnorm", nn.Identity())(patches)  # So CLIP spells it.
        return tower.encoder(inputs_embeds=patches).last_hidden_state[:, self.first_patch :]


# By a tower's type and what LLaVA selects of it: the tokens that come before the patches.
_LLAVA_TOWERS = {("clip_vision_model", "default"): 1, ("siglip_vision_model", "full"): 0}


class Qwen(Family):
    """Qwen2.5-VL, and Qwen3-VL, whose DeepStack has a projector for each layer of the decoder that it feeds."""

    rope_axes = 3

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        vision = self.config.vision_config
        self.projectors = [model.visual.merger, *getattr(model.visual, "deepstack_merger_list", ())]
        self.layers = model.visual.blocks
        self.fewest_layers = 1 + max(getattr(vision, "deepstack_visual_indexes", ()), default=0)
        self.token_px = vision.patch_size * vision.spatial_merge_size

    def _patches(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        vision, count, side = self.config.vision_config, len(pixels), pixels.shape[-1] // self.token_px
        split = (side, vision.spatial_merge_size, vision.patch_size)
        patches = pixels.view(count, 3, *split, *split).permute(0, 2, 5, 3, 6, 1, 4, 7).flatten(0, 4)
        frames = patches[:, :, None].expand(-1, -1, vision.temporal_patch_size, -1, -1).flatten(1)
        grid = torch.tensor([[1, side * split[1], side * split[1]]] * count).to(pixels.device, non_blocking=True)
        return frames, grid

    def inputs(self, pixels: Tensor, is_image: Tensor) -> dict[str, Any]:
        frames, grid = self._patches(pixels)
        return {"pixel_values": frames, "image_grid_thw": grid, "mm_token_type_ids": is_image.long()}

    def cut(self) -> None:
        vision, visual = self.config.vision_config, self.model.visual
        visual.merger = _Rows(vision.hidden_size * vision.spatial_merge_size**2)
        visual.deepstack_merger_list = nn.ModuleList([visual.merger] * (len(self.projectors) - 1))

    def features(self, pixels: Tensor) -> Tensor:
        frames, grid = self._patches(pixels)
        seen = self.model.visual(frames, grid_thw=grid)
        levels = [seen.pooler_output, *getattr(seen, "deepstack_features", ())]
        return torch.stack(levels, 1).unflatten(0, (len(pixels), -1))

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
    "llava": Llava,
}


def processor_settings(source: str, revision: str | None = None) -> tuple[str | None, dict[str, Any]]:
    """Return a VLM's chat template and image settings. The processors themselves need torchvision."""
    template = ProcessorMixin.get_processor_dict(source, revision=revision)[0].get("chat_template")
    return template, ImageProcessingMixin.get_image_processor_dict(source, revision=revision)[0]
