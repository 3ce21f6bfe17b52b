"""Where a model runs, and in which precision it trains."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from dicom_tools import InputError


def pick_device(device: str | torch.device | None = None) -> torch.device:
    """Return the device named, or without a name a GPU if there is one."""
    if device is None or device == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        chosen = torch.device(device)
    except RuntimeError:
        raise InputError(f"unknown device {device!r}: use cpu, cuda or cuda:N") from None
    if chosen.type == "cuda" and (chosen.index or 0) >= torch.cuda.device_count():
        raise InputError(f"there is no device {device}: PyTorch sees {torch.cuda.device_count()} GPUs")
    return chosen


def has_fast_bfloat16(device: torch.device) -> bool:
    """Tell whether bfloat16 is native here. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16", False)


@contextmanager
def full_precision() -> Iterator[None]:
    """Keep cuDNN from rounding convolutions to TF32, which moves results by a tenth of a millimetre."""
    convolutions = torch.backends.cudnn.conv  # type: ignore[attr-defined]
    before, convolutions.fp32_precision = convolutions.fp32_precision, "ieee"
    try:
        yield
    finally:
        convolutions.fp32_precision = before
