"""Memory: keeping it between passes of a model, and advice when it runs out."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

from dicom_tools import InputError

TO_ANSWER = "use --device cpu or a GPU that is free, ask about one image at a time, or choose a smaller model"
TO_TRAIN = (
    "raise `train#trainer#accumulation_steps`, set `train#trainer#activation_checkpointing` to true, or lower "
    "`settings#views#max_slices` or a pretrained backbone's `image_px`"
)


def keep_freed_memory() -> None:
    """Have glibc reuse a pass's buffers, rather than give them back and fault them in again, which takes 8% of a look.

    It keeps twice the largest block of up to 32 MiB that was ever freed: see M_MMAP_THRESHOLD in mallopt(3).
    """
    np.empty(30 << 20, np.uint8)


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
