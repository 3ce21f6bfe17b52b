"""Prompts, answers and pictures as the tensors that a stock model takes."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

from dicom_tools import InputError
from medvlm_num.model.backbones.chat import Chat
from medvlm_num.model.backbones.families import FAMILIES
from medvlm_num.rned.numerals import take_numbers

IGNORED = -100  # transformers' label for a token that is not learnt.
MAX_NUMBER = 1e30  # Beyond this, an angle overflows float32.


@dataclass(frozen=True)
class RnedSettings:
    """What `apply_rned` settled, which is saved with the model. The last four are a VLM's."""

    low: float
    high: float
    resolution: float
    template: str | None = None
    image_px: int | None = None
    image_mean: Sequence[float] | None = None
    image_std: Sequence[float] | None = None


class Inputs:
    """Tokenises examples for one model. A number's place holds an ordinary token, which the model never sees."""

    def __init__(self, stock: Any, tokenizer: Any, settings: RnedSettings, num_id: int) -> None:
        self.settings, self.num_id = settings, num_id
        self.max_length = getattr(stock.config.get_text_config(), "max_position_embeddings", None) or math.inf
        self.family = FAMILIES[stock.config.model_type](stock.model) if settings.image_px else None
        if self.family and settings.image_px:
            self.chat = self.family.chat(tokenizer, settings.template, settings.image_px, num_id)
        else:
            self.chat = Chat(tokenizer, settings.template, "", "", num_id)

    def batch(self, examples: Sequence[Any], *, with_answers: bool) -> dict[str, Tensor]:
        """Return padded tensors: on the right and with `labels` for training, and on the left for answering."""
        if isinstance(examples, str | Mapping) or not len(examples):
            raise InputError("give a list of one or more examples")
        rows = []
        for number, example in enumerate(examples, 1):
            try:
                rows.append(self._row({"prompt": example} if isinstance(example, str) else example, with_answers))
            except InputError as error:
                raise InputError(f"example {number} of this batch: {error}") from None
        length = max(len(question) + len(answer) for question, answer, _, _ in rows)
        ids = np.full((len(rows), length), self.chat.end_id)
        mask, in_answer, values = np.zeros_like(ids), np.zeros(ids.shape, bool), np.zeros(ids.shape, np.float32)
        for row, (question, answer, numbers, _) in enumerate(rows):
            start = 0 if with_answers else length - len(question)
            end = start + len(question) + len(answer)
            ids[row, start:end], mask[row, start:end] = question + answer, 1
            in_answer[row, end - len(answer) : end] = True
            values[row, ids[row] == self.num_id] = (np.array(numbers) - self.settings.low) / self.settings.resolution
        is_number = ids == self.num_id
        arrays = {"input_ids": np.where(is_number, self.chat.digit_id, ids), "attention_mask": mask}
        arrays |= {"number_mask": is_number, "number_values": values}
        if with_answers:
            arrays["labels"] = np.where(in_answer, ids, IGNORED)
        batch = {name: torch.from_numpy(array) for name, array in arrays.items()}
        if self.family and (images := [image for *_, shown in rows for image in shown]):
            is_image = batch["input_ids"] == self.family.config.image_token_id
            batch |= self.family.inputs(torch.stack(images), is_image)
        return batch

    def _row(self, example: Any, with_answer: bool) -> tuple[list[int], list[int], list[float], list[Tensor]]:
        for key in ("prompt", "answer")[: 1 + with_answer]:
            if not isinstance(example, Mapping) or not isinstance(example.get(key), str):
                raise InputError(f'it needs text under the key "{key}"')
        if "image" in example:
            raise InputError('its pictures go in a list under the key "images"')
        given = example.get("images")
        images = [] if given is None else given if isinstance(given, list | tuple) else [given]
        if images and not self.family:
            raise InputError(f"it has images, which only these kinds of model are given: {', '.join(FAMILIES)}")
        prompt, numbers = take_numbers(example["prompt"])
        question, answer = self.chat.prompt_ids(prompt, len(images)), []
        if with_answer:
            text, truths = take_numbers(example["answer"])
            low, high = self.settings.low, self.settings.high
            if outside := [truth for truth in truths if not low <= truth <= high]:
                raise InputError(f"its answer holds {outside[0]:g}, outside {low:g} to {high:g}: widen low and high")
            answer, numbers = [*self.chat.answer_ids(text), self.chat.end_id], numbers + truths
        if any(abs(number) > MAX_NUMBER * min(self.settings.resolution, 1) for number in numbers):
            raise InputError("its prompt holds a number that is too large to encode")
        if len(question) + len(answer) > self.max_length:
            raise InputError(f"it has {len(question) + len(answer)} tokens, and the model reads {self.max_length}")
        return question, answer, numbers, [self._pixels(image) for image in images]

    def _pixels(self, image: Any) -> Tensor:
        settings = self.settings
        if settings.image_mean is None or not settings.image_px:
            raise InputError("the model's image settings were not found: give its processor in place of the tokenizer")
        resized = read_picture(image).resize((settings.image_px, settings.image_px), Image.Resampling.BICUBIC)
        pixels = torch.from_numpy(np.array(resized)) / 255
        return ((pixels - torch.tensor(settings.image_mean)) / torch.tensor(settings.image_std)).permute(2, 0, 1)


def read_picture(image: Any) -> Image.Image:
    """Return a file, a PIL image or an array [rows, columns] or [rows, columns, 3] of uint8 as an upright RGB image."""
    try:
        if isinstance(image, str | os.PathLike):
            with Image.open(image) as opened:
                image = ImageOps.exif_transpose(opened)
        elif not isinstance(image, Image.Image):
            image = Image.fromarray(np.asarray(image))
    except (OSError, TypeError, ValueError, IndexError):
        raise InputError("an image is not a readable file, a PIL image, or a uint8 array with channels last") from None
    if image.mode.startswith(("I", "F")):  # Converting would clip it, and so show the model something else.
        raise InputError("an image has more than 8 bits a pixel: window it to uint8 first")
    return image.convert("RGB")
