"""A short training that the tests run alone and under torchrun: `ddp_run.py OUTPUT_DIR`."""

import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import torch

from medvlm_num.model.lora import add_lora
from medvlm_num.training.distributed import join_processes
from medvlm_num.training.engine import LossInferer, NumberTrainer
from tests.medvlm_num import tiny_vlms as tiny
from tests.servers import unused_port


def example(index):
    return replace(tiny.examples()[index % 3], images=tiny.slices(1 + index % 2, index))


class Examples:
    __getitem__ = staticmethod(example)


def trainer(folder, *, family="smolvlm", device="cpu", rank=2, bfloat16=False, **options):
    # Digits, since `[NUM]` answers get random noise. Batch and validation sizes that two processes cannot halve.
    model = add_lora(tiny.build(family, codec={"name": "digits"}), rank=rank)
    options = {"max_epochs": 2, "epoch_length": 1, "batch_size": 5, "validation": tiny.examples()} | options
    return NumberTrainer(
        network=model,
        dataset=Examples(),
        optimizer=torch.optim.SGD([weight for weight in model.parameters() if weight.requires_grad], 0.05),
        inferer=LossInferer(bfloat16),
        device=torch.device(device),
        output_dir=folder,
        **options,
    )


def outcome(done):
    weights = [weight.detach().cpu().flatten() for weight in done.model.parameters() if weight.requires_grad]
    return {"weights": torch.cat(weights), **{name: done.state.metrics[name] for name in ("loss", "val_loss")}}


def free_port():
    """Return the variables that put a process group on a free port of the loopback interface."""
    port, loopback = str(unused_port()), "lo0" if sys.platform == "darwin" else "lo"
    return {"MASTER_PORT": port, "GLOO_SOCKET_IFNAME": loopback, "NCCL_SOCKET_IFNAME": loopback}


def torchrun(processes, folder, **environment):
    """Run this file under torchrun, and return each process's outcome."""
    environment = os.environ | free_port() | environment
    command = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        f"--nproc_per_node={processes}",
        "--master_addr=127.0.0.1",
    ]
    command += [f"--master_port={environment['MASTER_PORT']}", "-m", "tests.medvlm_num.training.ddp_run", folder]
    done = subprocess.run(command, cwd=Path(__file__).parents[3], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("epoch 2/2") == 1
    return [torch.load(folder / f"rank{rank}.pt") for rank in range(processes)]


if __name__ == "__main__":
    tiny.folder("smolvlm")  # Within a process group, transformers would save it for the first process only.
    running = trainer(sys.argv[1], device=join_processes(), accumulation_steps=2, activation_checkpointing=True)
    running.run()
    torch.save(outcome(running), Path(sys.argv[1]) / f"rank{running.rank}.pt")
