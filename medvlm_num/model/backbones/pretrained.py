"""A pretrained VLM from transformers as a backbone."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from contextlib import nullcontext
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError
from torch import Tensor, nn
from torch.nn import functional
from transformers import AutoConfig, AutoModelForImageTextToText, AutoTokenizer, Cache, DynamicCache
from transformers.utils import cached_file

from dicom_tools import InputError
from medvlm_num.model.backbones.base import Backbone, Embedded, with_slices
from medvlm_num.model.backbones.families import CACHE_ARGUMENT, FAMILIES, processor_settings
from medvlm_num.model.codecs.rows import NumberRows
from medvlm_num.model.prompt import Prompt

DTYPES = ("float32", "bfloat16", "auto")


class PretrainedBackbone(Backbone, NumberRows):
    """A stock model, frozen but for its projector and the two rows of `[NUM]`.

    Args:
        source: A hub name or a folder.
        revision: The hub's commit. A saved model records the one that it was trained on.
        image_px: Slices are resized to this side, which sets their number of tokens. By default, the model's own.
        vision_layers: Keep only this many of the tower's layers. The early ones know more about sizes than the last,
            but the projector must be trained to read them.
        dtype: That of the frozen weights: "float32", "bfloat16" or "auto" (as stored). What trains is float32.

    Attributes:
        features: The frozen tower's output for slices already seen, by their pixels.
        cache_gb: How much of the device's memory `features` may take.
    """

    def __init__(
        self,
        *,
        source: str,
        revision: str | None = None,
        image_px: int | None = None,
        vision_layers: int | None = None,
        dtype: str = "float32",
    ) -> None:
        super().__init__()
        if dtype not in DTYPES:
            raise InputError(f"dtype is one of {', '.join(DTYPES)}, got {dtype!r}")
        source = str(Path(source).expanduser().resolve()) if Path(source).expanduser().is_dir() else source
        self.stock, tokenizer, template, processing = _load(source, revision, dtype)
        config = self.stock.config
        if not Path(source).is_dir():  # The hub's cache keeps files in a folder named after their commit.
            revision = Path(str(cached_file(source, "config.json", revision=revision))).parent.name
        self.origin = {"source": source, "revision": revision}
        self.family = family = FAMILIES[config.model_type](self.stock.model)
        family.cut()
        self.projector = nn.ModuleList(family.projectors).float().requires_grad_()
        self.image_px = image_px or family.native_px
        self.side = family.side(self.image_px)
        if vision_layers is not None:
            if not family.fewest_layers <= vision_layers <= len(family.layers):
                allowed = f"{family.fewest_layers} to {len(family.layers)}"
                raise InputError(f"vision_layers must be {allowed} for {source}, got {vision_layers}")
            if vision_layers < len(family.layers):
                del family.layers[vision_layers:]
                for projector in family.projectors:  # It was fitted to other features: let training soon outweigh that.
                    [layer for layer in projector.modules() if isinstance(layer, nn.Linear)][-1].weight.data *= 0.1
        mean, std = (torch.tensor(processing[key]).view(-1, 1, 1) for key in ("image_mean", "image_std"))
        self.pixel_gain = nn.Buffer(0.5 / std, persistent=False)
        self.pixel_shift = nn.Buffer((0.5 - mean) / std, persistent=False)

        self.add_rows(self.stock)
        self.width, self.image_id = len(self.num_in), config.image_token_id
        self.chat = family.chat(tokenizer, template, self.image_px, self.num_id)
        self.end_id = self.chat.end_id
        self.features: dict[bytes, Tensor] = {}
        self.cache_gb = 0.0

    @property
    def decoder(self) -> Any:
        """The stock language model, without its head."""
        return self.stock.get_decoder()

    def train(self, mode: bool = True) -> PretrainedBackbone:
        super().train(mode)
        self.stock.eval()  # The tower's features must not depend on dropout.
        self.decoder.train(mode)
        # On a CPU, the fused kernel's backward pass is the slower one.
        self.decoder.set_attn_implementation("eager" if mode and self.num_in.is_cpu else "sdpa")
        return self

    def prompt_ids(self, text: str, prompt: Prompt) -> list[int]:
        return self.chat.prompt_ids(text, len(prompt.images))

    def answer_ids(self, text: str) -> list[int]:
        return self.chat.answer_ids(text)

    def answer_text(self, ids: Sequence[int]) -> str:
        return self.chat.answer_text(ids)

    def embed_tokens(self, ids: Tensor) -> Tensor:
        words = self.stock.get_input_embeddings()(ids.clamp(max=self.num_id - 1))
        return torch.where((ids == self.num_id)[..., None], self.num_in, words)

    def pixels(self, slices: Sequence[np.ndarray]) -> Tensor:
        """Resize and normalise slices [4, size, size] as the tower expects. The marker channel is left out."""
        size, resized = (self.image_px, self.image_px), []
        for _, run in groupby(slices, np.shape):
            rgb = torch.from_numpy(np.stack([image[:3] for image in run])).to(self.num_in.device, non_blocking=True)
            resized.append(functional.interpolate(rgb, size, mode="bilinear", antialias=rgb.shape[-1] > size[0]))
        return (torch.cat(resized) * self.pixel_gain + self.pixel_shift).to(self.stock.lm_head.weight.dtype)

    @torch.no_grad()
    def see(self, slices: Sequence[np.ndarray]) -> Tensor:
        """Return the tower's features, computing only those that are not cached."""
        if not self.cache_gb:
            return self.family.features(self.pixels(slices))
        keys = [hashlib.sha256(np.ascontiguousarray(image[:3]).data).digest() for image in slices]
        missing = {key: image for key, image in zip(keys, slices, strict=True) if key not in self.features}
        fresh = {}
        if missing:
            seen = self.family.features(self.pixels(list(missing.values())))
            fresh = dict(zip(missing, seen, strict=True))
            if (len(self.features) + len(fresh)) * seen[0].nbytes <= self.cache_gb * 1e9:
                self.features |= fresh
        rows = [fresh[key] if key in fresh else self.features[key] for key in keys]
        return torch.stack([row.to(self.num_in.device) for row in rows])

    def embed(self, ids: Tensor, mask: Tensor, in_prompt: Tensor, prompts: Sequence[Prompt]) -> Embedded:
        embeddings, is_slice = self.embed_tokens(ids), (ids == self.image_id) & in_prompt
        count = is_slice.cumsum(1) - 1
        extras: dict[str, Any] = {"patch": count % self.side**2, "decoder": {}}
        if slices := [image for prompt in prompts for image in prompt.images]:
            tokens, *deep = self.family.project(self.see(slices).float())
            embeddings = with_slices(embeddings, is_slice, tokens)
            if deep:
                extras["decoder"] = {"visual_pos_masks": is_slice, "deepstack_visual_embeds": deep}
        return Embedded(embeddings, torch.where(is_slice, count // self.side**2, -1), None, extras)

    def place(self, steps: Tensor, embedded: Embedded) -> Tensor:
        if self.family.rope_axes == 1:
            return super().place(steps, embedded)
        # M-RoPE: a slice's tokens count rows and columns from its start, and what follows begins one side further.
        is_slice, patch = embedded.slice_index >= 0, embedded.extras["patch"]
        advance = torch.where(is_slice, (patch == self.side**2 - 1) * self.side, 1) * steps
        offsets = torch.stack([torch.zeros_like(patch), patch // self.side, patch % self.side])
        return advance.cumsum(-1) - advance + offsets * steps * is_slice

    def new_cache(self) -> Cache:
        return DynamicCache(config=self.decoder.config)

    def decode(
        self, embeddings: Tensor, positions: Tensor, mask: Tensor, cache: Cache | None, embedded: Embedded
    ) -> Tensor:
        new, total = embeddings.shape[1], mask.shape[1]
        # Without a mask, transformers reads any stride but 1 as the start of a packed sequence. Given a 2-D one,
        # it waits for the GPU to learn whether there is padding.
        order = torch.arange(total, device=mask.device)
        dtype = self.stock.lm_head.weight.dtype
        visible = (mask[:, None, None] & (order <= order[-new:, None])) | (order == order[-new:, None])
        bias: Any = torch.where(visible, 0.0, -1e9).to(dtype)
        if "conv" in (getattr(self.decoder.config, "layer_types", None) or ()):
            bias = {"full_attention": bias, "conv": mask[:, -new:]}
        deepstack = embedded.extras["decoder"] if new == total else {}
        if deepstack:
            is_slice = deepstack["visual_pos_masks"]
            deepstack = {**deepstack, "visual_pos_masks": functional.pad(is_slice, (0, total - is_slice.shape[1]))}
        mixed = dtype != torch.float32 and hasattr(self.decoder, "peft_config")  # Unmerged LoRA is float32.
        with torch.autocast(mask.device.type, dtype) if mixed else nullcontext():
            return self.decoder(
                inputs_embeds=embeddings.to(dtype),
                attention_mask=bias,
                position_ids=positions,
                use_cache=cache is not None,
                **{CACHE_ARGUMENT: cache},
                **deepstack,
            ).last_hidden_state

    def logits(self, hidden: Tensor) -> Tensor:
        return self.with_number_logit(self.stock.lm_head(hidden), hidden)


def _load(source: str, revision: str | None, dtype: str) -> tuple[Any, Any, str | None, dict[str, Any]]:
    """Return a frozen model, its tokenizer, chat template and image settings. No code that comes with it is run."""
    options: dict[str, Any] = {"revision": revision, "trust_remote_code": False}
    try:
        config = AutoConfig.from_pretrained(source, **options)
        if config.model_type not in FAMILIES:
            raise InputError(f"{source} is a {config.model_type} model: expected one of {', '.join(FAMILIES)}")
        load: Any = AutoModelForImageTextToText.from_pretrained
        model, loaded = load(source, dtype=dtype, attn_implementation="sdpa", output_loading_info=True, **options)
        if missing := loaded["missing_keys"]:  # transformers would fill them with random numbers.
            raise InputError(f"{source} lacks weights, such as {min(missing)}")
        tokenizer = AutoTokenizer.from_pretrained(source, **options)
        template, processing = processor_settings(source, revision)
    except InputError:
        raise
    except (OSError, ValueError, SafetensorError) as error:
        raise InputError(f"cannot load the model {source}: {str(error).splitlines()[0]}") from error
    return model.requires_grad_(False), tokenizer, template, processing
