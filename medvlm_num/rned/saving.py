"""A folder that holds an RNED model: `rned.json`, `rned.safetensors`, and transformers' own files under `model`.

A peft model is saved without its source's weights. Checksums of those make sure that it is put back on the same ones.
"""

from __future__ import annotations

import json
import os
import shutil
import tempfile
import zlib
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from dicom_tools import InputError
from medvlm_num.files import check_folder
from medvlm_num.rned.inputs import RnedSettings
from medvlm_num.rned.module import Rned

FORMAT = 1
SETTINGS, WEIGHTS, MODEL = "rned.json", "rned.safetensors", "model"
SAMPLED_VALUES = 1024
_ROWS = ("num_in", "num_out")


def save_rned(rned: Rned, folder: str | os.PathLike[str]) -> None:
    """Write the folder. An earlier save in it is replaced only once the new one is whole."""
    stock, out = rned.get_base_model(), Path(folder)
    check_folder(out)
    if (out / MODEL).exists() and not (out / SETTINGS).exists():
        raise InputError(f"the folder has a `{MODEL}` that `save` did not write: choose another folder")
    layers, stated = getattr(stock.get_decoder(), "layers", None), stock.config.get_text_config()
    if layers is not None and len(layers) != getattr(stated, "num_hidden_layers", len(layers)):
        raise InputError(f"the model has {len(layers)} layers: set its config's num_hidden_layers to that, then save")
    adapters = getattr(stock, "peft_config", {})
    if len(adapters) > 1:
        raise InputError("the model has several adapters: merge or delete all but one, then save")
    stored: dict[str, Any] = {"format": FORMAT, "settings": asdict(rned.settings)}
    weights = {name: getattr(rned, name) for name in _ROWS}
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out) as temporary:
        new = Path(temporary)
        rned.tokenizer.save_pretrained(new / MODEL)
        if adapters:
            ((adapter, config),), own = adapters.items(), dict(stock.named_parameters())
            changed = {name for name, weight in own.items() if weight.requires_grad or id(weight) in rned.trained}
            source = _source(stock, out)
            kept = {name for name in own if name in changed or adapter in name.split(".") or not source}
            weights |= {f"{MODEL}.{name}": own[name] for name in kept}
            stored["adapter"] = {
                "name": adapter,
                "source": source,
                "dtype": str(stock.dtype).removeprefix("torch."),
                "checksums": {name: _checksum(weight) for name, weight in own.items() if name not in kept},
            }
            config.save_pretrained(new / "adapter")
            (new / "adapter").rename(new / MODEL / "adapter")
            stock.config.save_pretrained(new / MODEL)
        else:
            stock.save_pretrained(new / MODEL)
        save_file({name: weight.detach().cpu().contiguous() for name, weight in weights.items()}, new / WEIGHTS)
        (new / SETTINGS).write_text(json.dumps(stored | {"class": type(stock).__name__}, indent=1))
        shutil.rmtree(out / MODEL, ignore_errors=True)
        for name in (MODEL, WEIGHTS, SETTINGS):
            (new / name).replace(out / name)


def _source(stock: Any, out: Path) -> str:
    """Return where a model's weights can be read again, or "" if it has no source or this save replaces it."""
    path = Path(stock.name_or_path).resolve()
    if not (stock.name_or_path and path.is_dir()):
        return stock.name_or_path
    return "" if path.is_relative_to((out / MODEL).resolve()) else str(path)


def load_rned(folder: str | os.PathLike[str], *, base: Any = None) -> Rned:
    """Load what `save` wrote, in evaluation mode. No code that comes with a model is run.

    Args:
        folder: The saved folder.
        base: For a peft model, the transformers model to put it on, if that is not its source as stored: for
            example if it was quantised or has moved.
    """
    path = Path(folder)
    try:
        stored, weights = json.loads((path / SETTINGS).read_bytes()), load_file(path / WEIGHTS)
        if stored["format"] != FORMAT:
            raise InputError(f"it has format {stored['format']}, and this release reads {FORMAT}: upgrade medvlm-num")
        rows, adapter = {name: weights.pop(name) for name in _ROWS}, stored.get("adapter")
        if base is not None and not adapter:
            raise InputError("it holds a whole model, so leave `base` out")
        model = base if base is not None else _read_model(path / MODEL, stored["class"], adapter)
        tokenizer = transformers.AutoTokenizer.from_pretrained(path / MODEL, trust_remote_code=False)
        trained = {name.removeprefix(f"{MODEL}."): weight for name, weight in weights.items()}
        model = _adapted(model, path / MODEL / "adapter", adapter, trained) if adapter else model
        rned = Rned(model, tokenizer, RnedSettings(**stored["settings"]))
        rned.load_state_dict(rows, strict=False)
    except InputError as error:
        raise InputError(f"cannot load {folder}: {error}") from None
    except (OSError, ValueError, KeyError, TypeError, RuntimeError, SafetensorError) as error:
        raise InputError(f"{folder} is not a whole saved RNED model: {str(error).splitlines()[0]}") from error
    rned.trained = {id(weight) for name, weight in rned.get_base_model().named_parameters() if name in trained}
    return rned.eval()


def _read_model(folder: Path, class_name: str, adapter: dict[str, Any] | None) -> Any:
    kind: Any = getattr(transformers, class_name, None)
    if transformers.PreTrainedModel not in getattr(kind, "__mro__", ()):
        raise InputError(f"{class_name} is not one of transformers' own models")
    if not adapter:
        model, loaded = kind.from_pretrained(folder, dtype="auto", output_loading_info=True)
        if missing := loaded["missing_keys"]:  # transformers would fill them with random numbers.
            raise InputError(f"it lacks weights, such as {min(missing)}")
        return model
    config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
    if not adapter["source"]:
        config.name_or_path = ""
        model = kind(config)
        for weight in model.parameters():  # Not its buffers: RoPE's frequencies stay float32.
            weight.data = weight.data.to(getattr(torch, adapter["dtype"]))
        return model
    try:
        return kind.from_pretrained(adapter["source"], config=config, dtype=adapter["dtype"])
    except (OSError, ValueError):
        raise InputError(f"its source, {adapter['source']}, cannot be read: give that model as `base`") from None


def _adapted(base: Any, folder: Path, adapter: dict[str, Any], trained: dict[str, Tensor]) -> Any:
    from peft import PeftConfig, get_peft_model

    config = PeftConfig.from_pretrained(str(folder))
    config.inference_mode = False
    model = get_peft_model(base, config, adapter_name=adapter["name"])
    own = dict(base.named_parameters())
    found = {name: _checksum(weight) for name, weight in own.items() if name not in trained}
    if found != adapter["checksums"] or trained.keys() - own.keys():
        raise InputError("it was trained on other weights than these: give that model as `base`")
    base.load_state_dict(trained, strict=False)
    return model


def _checksum(weight: Tensor) -> int:
    """Sum up evenly spaced values, rounded so that float32 and bfloat16 copies agree."""
    sample = weight.detach().flatten()[:: max(1, weight.numel() // SAMPLED_VALUES) | 1]
    return zlib.crc32(sample.bfloat16().float().cpu().numpy().tobytes())
