"""Several processes, one for each GPU, as torchrun starts them."""

from __future__ import annotations

import atexit
import os
from collections.abc import Mapping

import torch
from torch import Tensor
from torch import distributed as dist

from dicom_tools import InputError


def join_processes() -> torch.device:
    """Join torchrun's other processes, and return this one's device: its own GPU, or without GPUs the CPU."""
    if "LOCAL_RANK" not in os.environ:
        raise InputError("multi_gpu.json is for torchrun: start the command with `torchrun --nproc_per_node N`")
    device = torch.device("cpu")
    if gpus := torch.cuda.device_count():
        if (local := int(os.environ["LOCAL_RANK"])) >= gpus:
            raise InputError(f"there are more processes than GPUs: lower --nproc_per_node to {gpus}")
        torch.cuda.set_device(device := torch.device("cuda", local))
    if not dist.is_initialized():
        dist.init_process_group("nccl" if gpus else "gloo", device_id=device if gpus else None)
        atexit.register(lambda: dist.is_initialized() and dist.destroy_process_group())
    return device


def rank_and_count() -> tuple[int, int]:
    """Return this process's number from 0, and how many there are."""
    if dist.is_available() and dist.is_initialized():
        return dist.get_rank(), dist.get_world_size()
    if int(os.environ.get("WORLD_SIZE", "1")) > 1:
        raise InputError("each of torchrun's processes would train alone: add multi_gpu.json to --config_file")
    return 0, 1


def summed(values: Mapping[str, Tensor]) -> dict[str, float]:
    """Add up scalars over all processes, each of which must give the same names."""
    totals = torch.stack(list(values.values()))
    if rank_and_count()[1] > 1:
        dist.all_reduce(totals)
    return dict(zip(values, totals.tolist(), strict=True))
