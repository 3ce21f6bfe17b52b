"""Advice when memory runs out."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from dicom_tools import InputError

TO_ANSWER = "use --device cpu or a GPU that is free, ask about one image at a time, or choose a smaller model"
TO_TRAIN = (
    "raise `train#trainer#accumulation_steps`, set `train#trainer#activation_checkpointing` to true, or lower "
    "`settings#views#max_slices` or a pretrained backbone's `image_px`"
)


@contextmanager
def memory_advice(advice: str) -> Iterator[None]:
    """Raise an InputError that gives `advice` if memory runs out. It also decorates functions."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        on_gpu = isinstance(error, torch.OutOfMemoryError) or "CUDA error: out of memory" in str(error)
        if not (on_gpu or isinstance(error, MemoryError) or "can't allocate memory" in str(error)):
            raise
        raise InputError(f"the {'GPU' if on_gpu else 'machine'} ran out of memory: {advice}") from None
