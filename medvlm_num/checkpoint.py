"""Saved models: a bundle's `models/model.pt` for the weights, and `models/model.json` for the settings.

A model on a pretrained backbone is saved as an adapter: only what differs from its source.
"""

from __future__ import annotations

import hashlib
import json
import os
import pickle
from dataclasses import asdict
from pathlib import Path

import torch

from dicom_tools import InputError
from medvlm_num.files import replacing
from medvlm_num.model.lora import adapter_state, load_adapter, merged_state
from medvlm_num.model.vlm import NumberVLM
from medvlm_num.settings import Settings

FORMAT = 2  # It only adds to format 1: the outline and comparing backbones, and settings that have defaults.
WEIGHTS, SETTINGS = "models/model.pt", "models/model.json"


def save_model(model: NumberVLM, folder: str | os.PathLike[str]) -> None:
    """Write a model into a bundle folder. Neither file is ever left half written."""
    origin = model.backbone.origin
    state = adapter_state(model) if origin else merged_state(model)
    if model.settings.backbone["name"] in ("outline", "comparing"):
        state = {name: tensor.half() if tensor.is_floating_point() else tensor for name, tensor in state.items()}
    with replacing(Path(folder) / SETTINGS) as settings, replacing(Path(folder) / WEIGHTS) as weights:
        torch.save({name: tensor.cpu() for name, tensor in state.items()}, weights)
        stored = {"format": FORMAT, **asdict(model.settings.updated({"backbone": origin}))}
        settings.write_text(json.dumps(stored, indent=1))


def read_settings(folder: str | os.PathLike[str]) -> Settings:
    """Read a saved model's settings."""
    path = Path(folder) / SETTINGS
    try:
        stored = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"{folder} is not a saved model: {SETTINGS} is missing or damaged") from error
    if (version := stored.pop("format", None)) not in (1, FORMAT):
        raise InputError(f"{path} has format {version}, and this release reads up to {FORMAT}: upgrade medvlm-num")
    return Settings().updated(stored)


def read_weights(folder: str | os.PathLike[str]) -> dict[str, torch.Tensor]:
    """Read a saved model's tensors, without unpickling code."""
    path = Path(folder) / WEIGHTS
    try:
        return torch.load(path, map_location="cpu", weights_only=True)
    except (OSError, EOFError, RuntimeError, pickle.UnpicklingError) as error:
        raise InputError(f"{path} is missing, damaged, or holds more than tensors") from error


def load_model(folder: str | os.PathLike[str]) -> NumberVLM:
    """Load a saved model onto the CPU, in evaluation mode, with its LoRA merged."""
    model = NumberVLM(read_settings(folder))
    load_weights(model, folder)
    return model.eval()


def load_weights(model: NumberVLM, folder: str | os.PathLike[str]) -> None:
    """Put a saved model's weights into a newly built one."""
    weights = read_weights(folder)
    try:
        if model.backbone.origin:
            load_adapter(model, weights)
        else:
            model.load_state_dict(weights)
    except RuntimeError as error:
        raise InputError(f"the weights in {folder} do not fit the settings beside them") from error


def continue_from(model: NumberVLM, folder: str | os.PathLike[str]) -> None:
    """Start a model from a saved one: an adapter whole, and a compact model as far as their parts match."""
    if model.backbone.origin:
        load_weights(model, folder)
        return
    own = model.state_dict()
    for name, saved in read_weights(folder).items():
        if name in own:  # New words and structures add rows at the end of their tables.
            own[name][tuple(map(slice, saved.shape))] = saved


def model_hash(folder: str | os.PathLike[str]) -> str:
    """Return a SHA-256 that changes with the weights or the settings."""
    return hashlib.sha256(b"".join((Path(folder) / name).read_bytes() for name in (SETTINGS, WEIGHTS))).hexdigest()
