"""LoRA: added through peft for training, and merged without it for measuring."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from dicom_tools import InputError
from medvlm_num.model.backbones.outline import OutlineBackbone
from medvlm_num.model.vlm import NumberVLM

_STOCK = "backbone.stock."


def add_lora(
    model: NumberVLM, *, rank: int = 16, alpha: int | None = None, targets: Sequence[str] | None = None
) -> NumberVLM:
    """Freeze the decoder, and a small model's encoders, and adapt their layers. The rest trains as before.

    A pretrained vision tower gets no LoRA, whatever its layers are called.

    Args:
        model: Changed in place, and returned.
        rank: Of each adapter.
        alpha: Adapters are scaled by `alpha` / `rank`. By default 2, as in the RNED paper.
        targets: The last parts of the layers' names, such as "q_proj". By default, all linear and 2D convolutions.
    """
    from peft import LoraConfig, inject_adapter_in_model

    if rank < 1:
        raise InputError(f"a LoRA rank is at least 1, got {rank}")
    parts = [getattr(model.backbone, name) for name in ("encoder", "decoder") if hasattr(model.backbone, name)]
    if isinstance(backbone := model.backbone, OutlineBackbone):  # Those of its parts that the records teach.
        own = backbone.lesions, backbone.anatomy, backbone.finder, backbone.decoder
        parts = [part for part in own if next(part.parameters()).requires_grad]
    layers = [[name for name, m in part.named_modules() if isinstance(m, nn.Linear | nn.Conv2d)] for part in parts]
    known = {name.rpartition(".")[2] for names in layers for name in names}
    if unknown := set(targets or ()) - known:
        raise InputError(f"no layer is called {min(unknown)!r}: expected some of {', '.join(sorted(known))}")
    for part, names in zip(parts, layers, strict=True):
        tables = [m for m in part.modules() if isinstance(m, nn.Embedding) and m.weight.requires_grad]
        part.requires_grad_(False)
        if chosen := [name for name in names if name.rpartition(".")[2] in (targets or known)]:
            inject_adapter_in_model(LoraConfig(r=rank, lora_alpha=alpha or 2 * rank, target_modules=chosen), part)
        for table in tables:  # The compact model's own words, among them `[NUM]` and any new ones.
            table.requires_grad_()
    for layer in _adapted(model).values():
        layer.lora_A.float(), layer.lora_B.float()  # Small updates vanish in bfloat16.
        layer.cast_input_dtype_enabled = False  # Autocast would only cast it back.
    return model


def _adapted(model: nn.Module) -> dict[str, Any]:
    return {name: module for name, module in model.named_modules() if hasattr(module, "lora_A")}


def _factors(layer: Any) -> tuple[Tensor, Tensor]:
    """Return B [outputs, rank] and A [rank, inputs], whose product is the change to a layer's weight."""
    b, a = (factor["default"].weight.detach().flatten(1).cpu() for factor in (layer.lora_B, layer.lora_A))
    return b * layer.scaling["default"], a


def _plain_state(model: nn.Module) -> dict[str, Tensor]:
    """Return the state without LoRA, under the names that it had before. Trained tensors keep their flag."""
    state = model.state_dict(keep_vars=True)
    return {name.replace(".base_layer.", "."): tensor for name, tensor in state.items() if ".lora_" not in name}


def merged_state(model: NumberVLM) -> dict[str, Tensor]:
    """Return the state of the model that has no LoRA and gives the same answers."""
    state = {name: tensor.detach().cpu() for name, tensor in _plain_state(model).items()}
    for name, layer in _adapted(model).items():
        weight = state[f"{name}.weight"]
        state[f"{name}.weight"] = weight + torch.mm(*_factors(layer)).view(weight.shape)
    return state


def adapter_state(model: NumberVLM) -> dict[str, Tensor]:
    """Return all that sets a model on a pretrained backbone apart from its source."""
    plain = _plain_state(model)
    if any(tensor.requires_grad for name, tensor in plain.items() if _STOCK in name):
        raise ValueError("an adapter cannot hold changes to the stock weights: train them through `add_lora`")
    state = model.backbone.adapter | {name: tensor.detach() for name, tensor in plain.items() if _STOCK not in name}
    for name, layer in _adapted(model).items():
        b, a = _factors(layer)
        if f"{name}.lora_A" in state:  # An earlier stage's LoRA was merged on loading, and must not be lost.
            b, a = torch.cat([state[f"{name}.lora_B"], b], 1), torch.cat([state[f"{name}.lora_A"], a])
        state |= {f"{name}.lora_B": b, f"{name}.lora_A": a}
    return state


@torch.no_grad()
def load_adapter(model: NumberVLM, state: Mapping[str, Tensor]) -> None:
    """Undo `adapter_state` on a newly built model, and merge the LoRA. Raises RuntimeError if it does not fit."""
    whole = {name: tensor for name, tensor in state.items() if ".lora_" not in name}
    missing, unknown = model.load_state_dict(whole, strict=False)
    weights = dict(model.named_parameters())
    layers = [name.removesuffix(".lora_A") for name in state if name.endswith(".lora_A")]
    unknown += [name for name in layers if f"{name}.weight" not in weights or f"{name}.lora_B" not in state]
    if unfit := unknown + [name for name in missing if _STOCK not in name]:
        raise RuntimeError(f"the adapter and the model disagree about {unfit[0]}")
    for name in layers:
        weights[f"{name}.weight"].add_(state[f"{name}.lora_B"] @ state[f"{name}.lora_A"])
    model.backbone.adapter = dict(state)
