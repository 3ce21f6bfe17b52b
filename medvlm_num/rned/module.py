"""A stock model whose numbers are RNED tokens. It runs its own `forward` and `generate`, with hooks for one call."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import LogitsProcessorList
from transformers.utils import ModelOutput

from dicom_tools import InputError
from medvlm_num.model.backbones.families import FAMILIES, processor_settings
from medvlm_num.model.codecs import Codec, make_codec
from medvlm_num.model.codecs.rows import NumberRows
from medvlm_num.rned.inputs import IGNORED, Inputs, RnedSettings
from medvlm_num.rned.numerals import put_numbers
from medvlm_num.settings import CodecSettings
from medvlm_num.stock_modix import answers_at

# The range's length in steps of `resolution`. By default a step is 1 wherever that gives such a length.
FEWEST_STEPS, USUAL_STEPS, MOST_STEPS = 100, 4000, 50_000
_TRAINER_CALLS = ("gradient_checkpointing_enable", "activation_checkpointing_enable")


@dataclass(frozen=True)
class Number:
    """One number in a reply.

    Attributes:
        value: The median of the model's distribution.
        low, high: Its 5% and 95% quantiles. They are not calibrated.
    """

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class RnedReply:
    """The model's answer to one prompt.

    Attributes:
        text: The answer, with its numbers written out.
        numbers: Those numbers, in order.
        complete: False if the answer was cut short at `max_tokens`.
    """

    text: str
    numbers: tuple[Number, ...]
    complete: bool


@dataclass
class RnedOutput(ModelOutput):
    """The loss, and its two parts: the mean over the answers' tokens, and the mean over their numbers."""

    loss: Any = None
    text_loss: Any = None
    number_loss: Any = None


def apply_rned(
    model: Any,
    tokenizer: Any,
    *,
    low: float,
    high: float,
    resolution: float | None = None,
    image_px: int | None = None,
) -> Rned:
    """Wrap `model` in a module that reads and writes each number as one token.

    Neither the model nor the tokenizer is changed, and no embedding table is resized.

    Args:
        model: A transformers causal language model or supported VLM, or a peft model round one.
        tokenizer: Its tokenizer, or its processor. Its chat template is used. Without one, the answer follows the
            prompt on a new line.
        low, high: The range of the numbers in answers, outside which an answer is an error. Those in prompts may
            lie outside it.
        resolution: About the smallest difference that is worth learning. The default is 1 for a range that is 100 to
            4,000 long, a hundredth of a shorter range, and a 4,000th of a longer one. A range may hold 50,000 steps.
        image_px: For a VLM, the side of the square that images are resized to. By default it is the model's own,
            which is the only one that LLaVA takes.
    """
    if not -math.inf < low < high < math.inf:
        raise InputError(f"low and high must be finite, with low below high, got {low} and {high}")
    span = high - low
    resolution = span / min(max(span, FEWEST_STEPS), USUAL_STEPS) if resolution is None else resolution
    if not span / MOST_STEPS <= resolution <= span:
        raise InputError(f"resolution must be {span / MOST_STEPS:g} to {span:g} for this range, got {resolution}")
    stock, settings = _stock(model), RnedSettings(float(low), float(high), float(resolution))
    if stock.config.model_type in FAMILIES:
        template, images = None, {}
        if hasattr(tokenizer, "image_processor"):
            template, images = tokenizer.chat_template, tokenizer.image_processor.to_dict()
        elif source := stock.name_or_path or tokenizer.name_or_path:
            with suppress(OSError):  # Text needs neither, and the first image is refused.
                template, images = processor_settings(source)
        image_px = FAMILIES[stock.config.model_type](stock.model).native_px if image_px is None else image_px
        mean, std = images.get("image_mean"), images.get("image_std")
        settings = replace(settings, template=template, image_px=image_px, image_mean=mean, image_std=std)
    elif image_px is not None:
        raise InputError(f"image_px is for these kinds of model: {', '.join(FAMILIES)}")
    return Rned(model, getattr(tokenizer, "tokenizer", tokenizer), settings)


def _stock(model: Any) -> Any:
    """Return the transformers model, which may be inside a peft one."""
    if isinstance(model, Rned):
        raise InputError("RNED is already applied to this model")
    if getattr(getattr(model, "active_peft_config", None), "is_prompt_learning", False):
        raise InputError("RNED takes peft methods that adapt layers, such as LoRA, and not those that learn a prompt")
    stock = model.get_base_model() if hasattr(model, "get_base_model") else model
    if not hasattr(stock, "generate") or stock.config.is_encoder_decoder or stock.get_output_embeddings() is None:
        raise InputError(f"{type(stock).__name__} is not a causal language model with its head")
    return stock


class Rned(NumberRows):
    """What `apply_rned` returns. Like `generate` itself, it serves one thread at a time.

    Attributes:
        model: The model that was given. It may be replaced by a peft model round it, or by that one merged.
        trained: The ids of the parameters that training has reached, which `save` keeps beside an adapter.
    """

    accepts_loss_kwargs = False  # Tells `Trainer` that the loss is a mean, which it must divide when it accumulates.

    def __init__(self, model: Any, tokenizer: Any, settings: RnedSettings) -> None:
        super().__init__()
        self.model, self.tokenizer, self.settings = model, tokenizer, settings
        self.add_rows(stock := _stock(model))
        if len(self.num_in) != len(self.num_out) or len(self.num_in) % 2:
            raise InputError("RNED needs embeddings and hidden states of one even width")
        self.inputs = Inputs(stock, tokenizer, settings, self.num_id)
        self.trained: set[int] = set()
        self._codecs: dict[torch.device, Codec] = {}  # Not a submodule, so that `.half()` cannot round its tables.
        self.register_state_dict_post_hook(_drop_tied)
        self.register_load_state_dict_pre_hook(_restore_tied)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.model, name) if name in _TRAINER_CALLS else super().__getattr__(name)

    def get_base_model(self) -> Any:
        """Return the transformers model, as a peft model does."""
        return _stock(self.model)

    def collate(self, examples: Sequence[Mapping[str, Any]]) -> dict[str, Tensor]:
        """Turn examples into the arguments of a call. Each has a "prompt", an "answer" and for a VLM "images"."""
        return self.inputs.batch(examples, with_answers=True)

    def forward(
        self,
        labels: Tensor | None = None,
        prompt: None = None,
        answer: None = None,
        images: None = None,
        image: None = None,
        **batch: Tensor,
    ) -> RnedOutput:
        """Return the `loss` on what `collate` gave. It is the sum of `text_loss` and `number_loss`.

        The first is a mean over the answers' tokens, and the second a mean over their numbers. The signature names the
        examples' own keys only because `Trainer` would otherwise drop them before `collate` saw them.
        """
        if labels is None or "number_mask" not in batch:
            raise InputError("call this module with what its `collate` returns, which is Trainer's `data_collator`")
        if "peft_config" in vars(self):
            raise InputError("peft has frozen [NUM]: give peft the model, as in apply_rned(get_peft_model(...), ...)")
        if torch.is_grad_enabled():
            self.trained |= {id(weight) for weight in self.model.parameters() if weight.requires_grad}
        at = (labels[:, 1:] != IGNORED).nonzero(as_tuple=True)
        batch, labels = self._on_device(batch), labels.to(self.num_in.device)
        is_number, values = batch.pop("number_mask"), batch.pop("number_values")
        # Only the states that predict an answer's token go through the head.
        with (
            self._hooked(lambda: (is_number, values), lambda hidden: hidden[at][None]) as states,
            answers_at(self.get_base_model(), labels),
        ):
            logits = self.model(**batch, use_cache=False).logits[0]
        hidden, targets, truths = states[-1][0], labels[:, 1:][at], values[:, 1:][at]
        with torch.autocast(hidden.device.type, enabled=False):
            text = functional.cross_entropy(self.with_number_logit(logits, hidden), targets.to(logits.device))
            codec, numeric = self._codec(), targets == self.num_id
            each = codec.loss(hidden.to(targets.device)[numeric], codec.key(self.num_in), truths[numeric], 1.0)
            numbers = (each.sum() / max(len(each), 1)).to(text.device)
        return RnedOutput(text + numbers, text.detach(), numbers.detach())

    @torch.no_grad()
    def answer(self, prompts: Sequence[Any], *, max_tokens: int = 128, batch_size: int = 16) -> list[RnedReply]:
        """Answer greedily. Each prompt is a text, or a mapping as `collate` takes, whose answer is ignored."""
        if isinstance(prompts, str | Mapping):
            raise InputError("give a list of prompts")
        if min(max_tokens, batch_size) < 1:
            raise InputError("max_tokens and batch_size must each be at least 1")
        prompts, modes = list(prompts), [(module, module.training) for module in self.modules()]
        self.eval()
        try:
            parts = (prompts[start : start + batch_size] for start in range(0, len(prompts), batch_size))
            return [reply for part in parts for reply in self._generate(part, max_tokens)]
        finally:
            for module, mode in modes:
                module.training = mode

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write all that `load_rned` needs: the whole model, or of a peft model only what was trained."""
        from medvlm_num.rned.saving import save_rned

        save_rned(self, folder)

    def _generate(self, prompts: Sequence[Any], max_tokens: int) -> list[RnedReply]:
        batch = self._on_device(self.inputs.batch(prompts, with_answers=False))
        is_number, values = batch.pop("number_mask"), batch.pop("number_values")
        chat, codec, start = self.inputs.chat, self._codec(), is_number.shape[1]
        key, decoded = codec.key(self.num_in), list[Tensor]()
        ends = list({chat.end_id, self.tokenizer.eos_token_id} - {None})

        def choose(ids: Tensor, scores: Tensor) -> Tensor:
            """Where `[NUM]` wins, decode its value for the next step, and emit the token that stands for it."""
            nonlocal is_number, values
            hidden = states[-1][:, -1]
            wins = self.with_number_logit(scores, hidden).argmax(-1, keepdim=True) == scores.shape[1]
            with torch.autocast(key.device.type, enabled=False):
                decoded.append(codec.decode(hidden.to(key.device), key).clamp(0, codec.settings.high))
            is_number, values = torch.cat([is_number, wins], 1), torch.cat([values, decoded[-1][:, :1]], 1)
            stand_in = torch.full_like(scores[0], -math.inf).index_fill(0, ids.new_tensor([chat.digit_id]), 0)
            return torch.where(wins, stand_in, scores)

        with self._hooked(lambda: (is_number, values), lambda hidden: hidden[:, -1:]) as states:
            ids = self.model.generate(
                **batch,
                max_new_tokens=min(max_tokens, max(1, self.inputs.max_length - start)),
                logits_processor=LogitsProcessorList([choose]),  # type: ignore[list-item]
                eos_token_id=ends,
                pad_token_id=chat.end_id,
                do_sample=False,
                num_beams=1,
                repetition_penalty=1.0,
                no_repeat_ngram_size=0,
                return_dict_in_generate=False,
            )[:, start:]
        tokens = torch.where(is_number[:, start : start + ids.shape[1]], self.num_id, ids).tolist()
        numbers = torch.stack(decoded, 1).cpu().double() * self.settings.resolution + self.settings.low
        replies = []
        for row, quantiles in zip(tokens, numbers.clamp(self.settings.low, self.settings.high).tolist(), strict=True):
            said = row[: next((step for step, token in enumerate(row) if token in ends), None)]
            found = tuple(Number(*quantiles[step]) for step, token in enumerate(said) if token == self.num_id)
            text = put_numbers(chat.answer_text(said), [n.value for n in found], self.settings.resolution)
            replies.append(RnedReply(text, found, len(said) < len(row)))
        return replies

    @contextmanager
    def _hooked(
        self, numbers: Callable[[], tuple[Tensor, Tensor]], keep: Callable[[Tensor], Tensor]
    ) -> Iterator[list[Tensor]]:
        """Encode numbers as the model embeds tokens, and yield a list whose last item is what its head last read.

        Args:
            numbers: Returns which tokens so far are numbers, and their values: each [batch, length].
            keep: Picks the hidden states that the head is to score.
        """
        stock, states = self.get_base_model(), list[Tensor]()

        def encode(table: nn.Module, args: tuple[Any, ...], words: Tensor) -> Tensor:
            if words.ndim != 3:  # A VLM looking up its image token.
                return words
            is_number, values = (tensor[:, -words.shape[1] :] for tensor in numbers())
            rotated = self._codec().encode(self.num_in.float(), values)
            return torch.where(is_number[..., None], rotated.to(words), words)

        def note(head: nn.Module, args: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
            states[:] = [keep(args[0])]
            return states[0], *args[1:]

        with (
            stock.get_input_embeddings().register_forward_hook(encode),
            stock.get_output_embeddings().register_forward_pre_hook(note),
        ):
            yield states

    def _codec(self) -> Codec:
        """Return the codec, which counts in steps of `resolution` from `low`."""
        if (device := self.num_in.device) not in self._codecs:
            steps = (self.settings.high - self.settings.low) / self.settings.resolution
            with torch.inference_mode(False):
                codec = make_codec(CodecSettings(low=0, high=steps, gain=None), len(self.num_in))
                self._codecs[device] = codec.to(device)
        return self._codecs[device]

    def _on_device(self, batch: Mapping[str, Tensor]) -> dict[str, Tensor]:
        moved = {name: tensor.to(self.num_in.device, non_blocking=True) for name, tensor in batch.items()}
        if "pixel_values" in moved:
            moved["pixel_values"] = moved["pixel_values"].to(self.get_base_model().dtype)
        return moved


def _tied(module: nn.Module, prefix: str) -> dict[str, str]:
    """Return each further name of a shared parameter, with its first."""
    first: dict[int, str] = {}
    named = module.named_parameters(prefix.removesuffix("."), remove_duplicate=False)
    return {name: first[id(weight)] for name, weight in named if first.setdefault(id(weight), name) != name}


def _drop_tied(module: nn.Module, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    """`Trainer` writes the state with safetensors, which refuses a head that is the embedding table."""
    for name in _tied(module, prefix):
        state.pop(name, None)


def _restore_tied(module: nn.Module, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    state.update({name: state[first] for name, first in _tied(module, prefix).items() if first in state})
