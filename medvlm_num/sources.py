"""Find a model by folder or hub name: one that was saved by training, or a stock VLM."""

from __future__ import annotations

import hashlib
import os
import re
from dataclasses import dataclass
from pathlib import Path

import torch

from dicom_tools import InputError
from medvlm_num.bundles import bundle_path, shipped_bundles
from medvlm_num.checkpoint import SETTINGS, WEIGHTS, load_model, model_hash
from medvlm_num.devices import has_fast_bfloat16, pick_device
from medvlm_num.model.vlm import NumberVLM
from medvlm_num.settings import Settings

STOCK_CONFIG = "config.json"


@dataclass(frozen=True)
class Source:
    """Where a model is.

    Attributes:
        name: Its hub name, or its folder's name.
        folder: The folder, or the hub's cached copy.
        stock: For a stock VLM, what transformers loads it by.
    """

    name: str
    folder: Path
    stock: str | None = None

    def load(self, device: str | torch.device | None = None) -> NumberVLM:
        """Load the model onto the CPU. A stock one is in bfloat16 if `device`, where it will run, has that natively."""
        if not self.stock:
            return load_model(self.folder)
        dtype = "bfloat16" if has_fast_bfloat16(pick_device(device)) else "float32"
        backbone = {"name": "pretrained", "source": self.stock, "dtype": dtype}
        return NumberVLM(Settings().updated({"backbone": backbone, "modix": {"entropy": "off"}})).eval()

    def hash(self) -> str:
        """Return a SHA-256 that changes with the weights or the settings."""
        if not self.stock:
            return model_hash(self.folder)
        digest = hashlib.sha256()
        for path in [self.folder / STOCK_CONFIG, *sorted(self.folder.glob("*.safetensors"))]:
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
        return digest.hexdigest()


def find_model(model: str | os.PathLike[str]) -> Source:
    """Look for a folder, a shipped bundle, and then on the hub. Only a string like "owner/name" is sent there."""
    path = Path(model).expanduser()
    if model in shipped_bundles() and not path.exists():
        path = Path(bundle_path(str(model)))
    if path.is_dir():
        is_stock = (path / STOCK_CONFIG).is_file() and not (path / SETTINGS).exists()
        return Source(path.resolve().name, path, str(path) if is_stock else None)
    if not isinstance(model, str) or not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", model) or path.parent.exists():
        raise InputError(f"there is no model folder {model}, and a hub name has the form owner/name")
    if config := _download(model, STOCK_CONFIG):
        return Source(model, config.parent, model)
    settings = _download(model, SETTINGS)
    # The cache's folder is named after the commit, so both files come from the same one.
    if not (settings and _download(model, WEIGHTS, revision=settings.parents[1].name)):
        raise InputError(f"{model} is neither a folder nor a model that can be read from the Hugging Face hub")
    return Source(model, settings.parents[1])


def _download(name: str, file: str, *, revision: str | None = None) -> Path | None:
    from huggingface_hub import errors, hf_hub_download

    try:
        return Path(hf_hub_download(name, file, revision=revision))
    except (errors.EntryNotFoundError, errors.HfHubHTTPError, errors.HFValidationError):
        return None
