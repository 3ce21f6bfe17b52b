"""Make views, build prompts, and measure.

An item says what to measure under one of the keys `lps`, `ras`, `voxel` and `question`. A voxel counts in the scan as
it was loaded, so no spatial transform needs to move it.
"""

from __future__ import annotations

import os
from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from monai.data import MetaTensor
from monai.transforms import MapTransform
from monai.utils import MetaKeys, SpaceKeys

from dicom_tools import InputError, Volume
from dicom_tools.volume import RAS_TO_LPS
from medvlm_num.model.backbones.outline import OutlineBackbone
from medvlm_num.model.prompt import Prompt
from medvlm_num.questions import Intent, named_slice
from medvlm_num.tasks.lesions.judging import trace_points
from medvlm_num.tasks.lesions.looks import Marks
from medvlm_num.tasks.lesions.search import first_view, glance
from medvlm_num.tasks.measuring import Measurer, form
from medvlm_num.tasks.measuring.looks import point_view, whole_view
from medvlm_num.tasks.organs import map_anatomy
from medvlm_num.tasks.organs.findings import DECODED, drafts_of, prompt_for
from medvlm_num.text import split_numbers
from medvlm_num.transforms.tensors import as_loaded, as_volume
from medvlm_num.views import SLICE_UNITS, UNITS, middle_slice, nearest_slice, to_channels

Item = Mapping[Hashable, Any]
_FRAMES = ("lps", "ras", "voxel")
_POINT = "point_lps"
_WIDER, _STRUCTURE_PX = 4, 320


def _target(item: Item, image: MetaTensor) -> tuple[Volume, np.ndarray | None]:
    """Return the scan, and the item's point or None if it asks a question instead."""
    given = {frame: item[frame] for frame in _FRAMES if item.get(frame) is not None}
    if len(given) + bool(item.get("question")) != 1:
        raise InputError("an item needs exactly one of the keys lps, ras, voxel and question")
    volume = as_volume(image)
    if "voxel" in given:
        given = {"lps": as_loaded(image).point_lps(**given)}
    return volume, volume.point_lps(**given) if given else None


def _intent(question: str, measurer: Measurer) -> Intent | None:
    """Return what a question asks of one structure, or None if it is free text."""
    intent = measurer.read(question)
    if intent and len(intent.structures) > 1:
        raise InputError("a prompt asks about one structure: give each its own item")
    return intent


class MakeViewd(MapTransform):
    """Add the model's first look at a point or a question: a MetaTensor [1, x, y, slices] in HU, with its affine.

    Args:
        keys: The scan.
        model: The bundle whose view settings to use. By default the bundled model.
        view_key: Where the view goes.
    """

    def __init__(
        self, keys: str = "image", *, model: str | os.PathLike[str] | None = None, view_key: str = "view"
    ) -> None:
        super().__init__(keys)
        self.measurer, self.view_key = Measurer(model, device="cpu"), view_key

    def __call__(self, data: Item) -> dict[Hashable, Any]:
        (key,) = self.keys
        (volume, point_lps), views = _target(data, data[key]), self.measurer.model.settings.views
        has_outlines = isinstance(self.measurer.model.backbone, OutlineBackbone)
        meta: dict[str, Any] = {MetaKeys.SPACE: SpaceKeys.RAS}
        if point_lps is not None:
            view = point_view(volume, point_lps, views, field_mm=views.first_field_mm)
            if has_outlines:  # Wide enough for the surroundings, and as fine as the close slices.
                first = first_view(volume, point_lps)
                view = replace(first.warped(_WIDER * np.eye(2)), size=_WIDER * first.size)
            meta[_POINT] = point_lps
        else:
            k = named_slice(volume, data["question"])
            if _intent(data["question"], self.measurer):
                k = middle_slice(volume) if k is None else k
                views = replace(views, structure_px=_STRUCTURE_PX) if has_outlines else views
            view = whole_view(volume, k, views)
        corner = view.to_lps([UNITS / view.size / 2] * 2, view.ks[0])
        affine_lps = np.eye(4)
        step = view.step * volume.spacing_mm[2] * volume.normal_lps
        affine_lps[:3] = np.vstack([view.axes_lps / view.size, step, corner]).T
        meta[MetaKeys.AFFINE] = RAS_TO_LPS @ affine_lps
        return {**data, self.view_key: MetaTensor(torch.from_numpy(view.sample().T)[None], meta=meta)}


class BuildPromptd(MapTransform):
    """Add the `Prompt` for a view, as `NumberVLM` and `generate` take it.

    The point is placed by the view's affine, so the view may have been flipped or turned since `MakeViewd`.

    Args:
        keys: The view.
        model: The bundle whose structures and questions to go by. By default the bundled model.
        prompt_key: Where the prompt goes.
    """

    def __init__(
        self, keys: str = "view", *, model: str | os.PathLike[str] | None = None, prompt_key: str = "prompt"
    ) -> None:
        super().__init__(keys)
        self.measurer, self.prompt_key = Measurer(model, device="cpu"), prompt_key

    def __call__(self, data: Item) -> dict[Hashable, Any]:
        (key,) = self.keys
        view = Volume(data[key].as_tensor()[0].cpu().numpy(), data[key].affine.numpy())
        hu, size, (pixel_mm, row_mm, step_mm) = view.hu.T, view.shape[0], view.spacing_mm.tolist()
        if view.shape[1] != size or not np.isclose(pixel_mm, row_mm, rtol=1e-3):
            raise InputError("a view must be square, with square pixels")
        backbone, point_lps = self.measurer.model.backbone, data[key].meta.get(_POINT)
        intent = _intent(data["question"], self.measurer) if point_lps is None else None
        if isinstance(backbone, OutlineBackbone) and point_lps is not None:
            prompt = trace_points(backbone, view, [Marks(np.asarray(point_lps))], glance)[0].prompt
        elif isinstance(backbone, OutlineBackbone) and intent:
            draft, *_ = drafts_of(map_anatomy(backbone.anatomy, view), intent.structures[0], intent.quantities, 0)
            if draft.declined or draft.quantity not in DECODED:
                raise InputError("a prompt asks for a length or an area that its view shows: use `Measured` instead")
            prompt = prompt_for(draft)
        elif point_lps is not None:
            x, y, k = view.to_voxel(point_lps).tolist()
            point = (x + 0.5) * UNITS / size, (y + 0.5) * UNITS / size, (nearest_slice(view, k) + 1) * SLICE_UNITS
            prompt = form.question_about(hu, point, field_mm=pixel_mm * size, step_mm=step_mm)
        elif intent:
            prompt = form.question_about(hu, intent.structures[0], field_mm=pixel_mm * size, step_mm=step_mm)
        else:
            text, values = split_numbers(data["question"])
            prompt = Prompt(to_channels(hu), text, tuple(map(float, values)), pixel_mm, step_mm)
        return {**data, self.prompt_key: prompt}


class Measured(MapTransform):
    """Add the `Finding` at the item's point, or the `Answer` to its question.

    Args:
        keys: The scan.
        model: A `Measurer`, or what one is made from. By default the bundled model.
        result_key: Where the result goes.
    """

    def __init__(
        self,
        keys: str = "image",
        *,
        model: Measurer | str | os.PathLike[str] | None = None,
        device: str | torch.device | None = None,
        result_key: str = "pred",
    ) -> None:
        super().__init__(keys)
        self.measurer = model if isinstance(model, Measurer) else Measurer(model, device=device)
        self.result_key = result_key

    def __call__(self, data: Item) -> dict[Hashable, Any]:
        (key,) = self.keys
        volume, point_lps = _target(data, data[key])
        if point_lps is None:
            return {**data, self.result_key: self.measurer.ask(volume, data["question"])}
        return {**data, self.result_key: self.measurer.measure(volume, lps=point_lps)}
