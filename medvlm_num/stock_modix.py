"""MODIX on a stock transformers VLM, with no training and no change to its weights."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import wraps
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from dicom_tools import InputError
from medvlm_num.model.backbones.families import CACHE_ARGUMENT, FAMILIES
from medvlm_num.model.modix import Strides, modix
from medvlm_num.settings import ModixSettings


def apply_modix(model: Any, *, step_mm: float | Sequence[float] = 1.0, **settings: Any) -> AppliedModix:
    """Make a stock model's own `generate` and `forward` use MODIX positions, until the result's `remove`.

    The result is also a context manager that does so.

    Args:
        model: A transformers model of one of the backbones' families, or a peft model or `apply_rned` round one.
        step_mm: The distance from each image to the next: one number, or one for each. It needs `reference_mm`.
        **settings: Those of `ModixSettings`: `entropy`, `alpha`, `min_stride`, `max_stride` and `reference_mm`.
    """
    stock = model.get_base_model() if hasattr(model, "get_base_model") else model
    return AppliedModix(stock, ModixSettings(**settings), step_mm)


@contextmanager
def answers_at(model: Any, labels: Tensor) -> Iterator[None]:
    """Tell MODIX, if it is applied to a stock model, where the answers are in a call that is given no `labels`."""
    applied = getattr(model, "_modix", None)
    if applied:
        applied.labels = labels
    try:
        yield
    finally:
        if applied:
            applied.labels = None


class AppliedModix:
    """What `apply_modix` returns: the hooks on one model. Like `generate` itself, they serve one thread at a time.

    Attributes:
        step_mm: As given to `apply_modix`. It may be changed between calls.
        labels: Those of the call in progress.
    """

    def __init__(self, model: Any, settings: ModixSettings, step_mm: float | Sequence[float]) -> None:
        if model.config.model_type not in FAMILIES:
            raise InputError(f"MODIX supports {', '.join(FAMILIES)}, not {model.config.model_type}")
        if hasattr(model, "_modix"):
            raise InputError("MODIX is already applied to this model: remove it first")
        if step_mm != 1.0 and not settings.reference_mm:
            raise InputError("step_mm needs reference_mm, the distance between slices that gets the plain stride")
        self.model, self.settings, self.step_mm = model, settings, step_mm
        self._ids: Tensor | None = None
        self.labels: Tensor | None = None
        self._strides: Strides | None = None
        self._shift = torch.zeros(())
        self._generating = self._prompt_seen = False
        self._hook = model.get_decoder().register_forward_pre_hook(self._place, with_kwargs=True)
        self._own = {name: vars(model)[name] for name in ("forward", "generate") if name in vars(model)}
        stock_forward, stock_generate = model.forward, model.generate

        @wraps(stock_forward)
        def forward(*args: Any, **kwargs: Any) -> Any:
            # Not a hook, which a wrapper that calls `forward` directly would pass by.
            self._ids, self.labels = args[0] if args else kwargs.get("input_ids"), kwargs.get("labels", self.labels)
            try:
                if self._ids is None:
                    raise InputError("MODIX needs input_ids, to tell the images' tokens from the text's")
                return stock_forward(*args, **kwargs)
            finally:
                self._ids = self.labels = None

        @wraps(stock_generate)
        def generate(*args: Any, **kwargs: Any) -> Any:
            # Without a cache each step reads the whole text again, and only this tells where the prompt ended.
            self._generating, self._prompt_seen = True, False
            try:
                return stock_generate(*args, **kwargs)
            finally:
                self._generating = False

        model.forward, model.generate, model._modix = forward, generate, self

    @property
    def reports(self) -> list[dict[str, float | list[float]]]:
        """For each row of the last prompt: the contributions of `text` and `vision`, and the strides.

        `stride` is that of the images as a whole, and `slices` lists the stride of each.
        """
        if self._strides is None:
            return []
        strides = self._strides.cpu()
        return [strides.report(row, count) for row, count in enumerate(self._images)]

    def remove(self) -> None:
        """Take MODIX off, and leave the model as it was before."""
        if getattr(self.model, "_modix", None) is self:
            self._hook.remove()
            del self.model.forward, self.model.generate, self.model._modix
            vars(self.model).update(self._own)

    def __enter__(self) -> AppliedModix:
        return self

    def __exit__(self, *error: object) -> None:
        self.remove()

    def _place(self, decoder: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, Any] | None:
        if (ids := self._ids) is None:
            return None
        cache, (rows, new) = kwargs.get(CACHE_ARGUMENT), ids.shape
        past = cache.get_seq_length() if cache is not None else 0
        native = kwargs.get("position_ids")
        if native is None:
            native = torch.arange(past, past + new, device=ids.device)[None]
        native = native.expand(*native.shape[:-2], rows, new)
        if native.ndim == 3:
            native = native[-3:]  # Qwen's `generate` puts a row of plain text positions first.
        if past:
            if self._strides is None or (new > 1 and self._is_image(ids).any()):
                raise InputError("MODIX needs all images in the first call: pass the whole conversation, and no cache")
            return args, kwargs | {"position_ids": native + self._shift}
        mask = kwargs.get("attention_mask")
        if mask is None:  # Without one, transformers reads any stride but 1 as the start of a packed sequence.
            mask = torch.ones_like(ids)
        if not isinstance(mask, Tensor) or mask.ndim != 2:
            raise InputError("MODIX needs a 2-D attention mask, so it does not work with a static cache")
        if not (self._generating and self._prompt_seen):
            self._strides, self._prompt_seen = self._measure(ids, kwargs["inputs_embeds"], mask.bool()), True
        steps = self._strides.steps  # type: ignore[union-attr]
        positions = stretch(native, functional.pad(steps, (0, new - steps.shape[1]), value=1) * mask)
        self._shift = (positions - native)[..., -1:]
        return args, kwargs | {"position_ids": positions, "attention_mask": mask}

    def _is_image(self, ids: Tensor) -> Tensor:
        config = self.model.config
        return (ids == config.image_token_id) | (ids == (getattr(config, "video_token_id", None) or -1))

    def _measure(self, ids: Tensor, embeddings: Tensor, mask: Tensor) -> Strides:
        is_image = self._is_image(ids)
        count = (is_image & ~functional.pad(is_image, (1, -1))).cumsum(1)
        if (config := self.model.config).model_type == "llava":  # Nothing need stand between its images.
            tokens = (config.vision_config.image_size // config.vision_config.patch_size) ** 2
            count = (is_image.cumsum(1) + tokens - 1) // tokens
        self._images: list[int] = count[:, -1].tolist()
        most = max(1, *self._images)
        step_mm = torch.tensor(self.step_mm, dtype=torch.float32).to(ids.device, non_blocking=True)
        if step_mm.numel() not in (1, most):
            raise InputError(
                f"step_mm has {step_mm.numel()} entries for {most} images or tiles: turn image splitting off"
            )
        if self.labels is not None and (masked := mask & (self.labels == -100)).any():
            # The prompt ends at the first labelled token after the images: generation never sees the answer.
            mask = mask & ((mask & ~masked & (count == count[:, -1:]) & ~is_image).cumsum(1) == 0)
        slice_index = torch.where(is_image, count - 1, -1)
        return modix(embeddings, mask, slice_index, step_mm.expand(len(ids), most), self.settings)


def stretch(native: Tensor, steps: Tensor) -> Tensor:
    """Scale a model's own positions, [batch, length] or under M-RoPE [3, batch, length], by each token's step.

    An image's offsets from its start are scaled on every axis, and what follows moves with its end. Steps of 1
    change nothing, and padding has a step of 0. The result is float32: bfloat16 would round 300.6 to 300.
    """
    highest = native.amax(0) if native.ndim == 3 else native
    reached = torch.where(steps > 0, highest, -1).cummax(-1).values + 1
    advance = reached.diff(prepend=torch.zeros_like(reached[:, :1]))
    return native + ((steps - 1) * advance).cumsum(-1) - (steps - 1) * (reached - native)
