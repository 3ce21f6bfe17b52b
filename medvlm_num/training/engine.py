"""MONAI's SupervisedTrainer, set up for prompts: scheduled, seeded, able to resume, and on one device or many."""

from __future__ import annotations

import hashlib
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import torch
from ignite.engine import Events
from monai.engines import IterationEvents, SupervisedTrainer
from monai.inferers import Inferer
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, Dataset
from tqdm import tqdm

from dicom_tools import InputError
from medvlm_num.devices import has_fast_bfloat16
from medvlm_num.files import replacing
from medvlm_num.memory import TO_TRAIN, memory_advice
from medvlm_num.model.backbones.resnet import ResNet
from medvlm_num.model.prompt import Prompt
from medvlm_num.model.vlm import NumberVLM
from medvlm_num.training.distributed import rank_and_count, summed

STATE_FORMAT = 1
STATE_FILE = "training_state.pt"


def rate_share(progress: float, warm_up: float) -> float:
    """The learning rate's share of its peak: a short warm-up, a plateau, then a straight line to zero."""
    return min(progress / warm_up, 1.0, (1 - progress) / 0.7 + 1e-3)


class LossInferer(Inferer):
    """Runs the network on a batch of prompts, in bfloat16 where the device has it natively."""

    def __init__(self, bfloat16: bool | None = None) -> None:
        self.bfloat16 = bfloat16

    def __call__(self, inputs: Any, network: Any, *args: Any, **kwargs: Any) -> dict[str, Tensor]:
        device = next(network.parameters()).device
        enabled = has_fast_bfloat16(device) if self.bfloat16 is None else self.bfloat16
        with torch.autocast(device.type, torch.bfloat16, enabled=enabled):
            return network(inputs)


def checkpoint_activations(model: NumberVLM) -> None:
    """Recompute, rather than keep, what each decoder layer and encoder needs for the backward pass."""
    backbone: Any = model.backbone
    stages = [stage for part in model.modules() if isinstance(part, ResNet) for stage in part.stages]
    for module in [*backbone.decoder.layers, *stages, *([backbone.encoder] if hasattr(backbone, "encoder") else [])]:
        module.forward = partial(checkpoint, module.forward, use_reentrant=False)


class NumberTrainer(SupervisedTrainer):
    """Trains a `NumberVLM`. Run again after a kill, it goes on from its last whole epoch.

    A step's examples are shared out among torchrun's processes and the accumulation steps, so neither changes
    what is learnt, and a run may resume on other hardware.

    Args:
        network: The model, which is moved to `device`.
        dataset: Gives a `Prompt` with an answer for every index from 0 up. No index is used twice.
        optimizer: Its learning rate is the schedule's peak.
        output_dir: Where the training state is kept.
        max_epochs, epoch_length, batch_size: An epoch is `epoch_length` steps of `batch_size` examples in all.
        accumulation_steps: Each process works through its share of a step in this many parts, to save memory.
        activation_checkpointing: Saves more memory, for a second forward pass.
        compile_layers: Run the decoder's layers through `torch.compile`. On a GPU, that repays a long run.
        validation: Examples whose mean loss is reported after each epoch, as `val_loss`.
        warm_up: The share of the steps over which the learning rate rises.
        num_workers: Processes that make examples.
        handlers: Further MONAI handlers.
    """

    inferer: Any  # MONAI types it for tensors, and this one is given prompts.

    @memory_advice(TO_TRAIN)
    def __init__(
        self,
        *,
        network: NumberVLM,
        dataset: Dataset[Prompt],
        optimizer: torch.optim.Optimizer,
        device: torch.device,
        output_dir: str | os.PathLike[str],
        max_epochs: int,
        epoch_length: int,
        batch_size: int,
        accumulation_steps: int = 1,
        activation_checkpointing: bool = False,
        compile_layers: bool = False,
        validation: Sequence[Prompt] = (),
        inferer: Inferer | None = None,
        warm_up: float = 0.02,
        num_workers: int = 0,
        seed: int = 0,
        handlers: Sequence[Any] = (),
    ) -> None:
        if min(max_epochs, epoch_length, batch_size, accumulation_steps) < 1:
            raise InputError("max_epochs, epoch_length, batch_size and accumulation_steps must each be at least 1")
        self.rank, self.processes = rank_and_count()
        if batch_size < self.processes:
            raise InputError(f"batch_size is shared among {self.processes} processes, so {batch_size} is too few")
        self.part_size = -(-batch_size // (self.processes * accumulation_steps))
        self.validation = validation
        if activation_checkpointing:
            checkpoint_activations(network)
        for layer in network.backbone.decoder.layers if compile_layers else ():  # type: ignore[union-attr]
            layer.compile(dynamic=True)
        self.warm_up = warm_up
        self.model, self.batch_size, self.seed = network.to(device), batch_size, seed
        self.steps, self.state_path = max_epochs * epoch_length, Path(output_dir) / STATE_FILE
        self.peaks = [group["lr"] for group in optimizer.param_groups]
        plan = network.settings, getattr(dataset, "fingerprint", ""), self.peaks, max_epochs, epoch_length, batch_size
        self.fingerprint = hashlib.sha256(repr((*plan, seed)).encode()).hexdigest()
        in_group = torch.distributed.is_available() and torch.distributed.is_initialized()
        has_parts = any(isinstance(part, ResNet) for part in network.modules())  # A step need not use them all.
        super().__init__(
            device=device,
            max_epochs=max_epochs,
            epoch_length=epoch_length,
            train_data_loader=DataLoader(
                dataset, batch_sampler=self._batches(), collate_fn=list, num_workers=num_workers
            ),
            network=DistributedDataParallel(network, find_unused_parameters=has_parts) if in_group else network,
            optimizer=optimizer,
            loss_function=lambda output, _: output["loss"],
            inferer=inferer or LossInferer(),
            train_handlers=handlers,
            decollate=False,
        )
        self.add_event_handler(Events.GET_BATCH_STARTED, self._start_waiting)
        self.add_event_handler(Events.ITERATION_STARTED, self._start_step)
        self.add_event_handler(Events.EPOCH_COMPLETED, self._finish_epoch)

    def run(self) -> None:  # type: ignore[override]
        """Train, from the state in the output folder if there is one."""
        self._resume()
        self.network.train()
        self._losses: dict[str, Tensor] = {}
        self._started, self._waited = time.perf_counter(), 0.0
        with tqdm(
            total=self.steps,
            initial=self.state.iteration,
            unit="step",
            desc="training",
            disable=True if self.rank else None,
        ) as self._bar:
            if self.state.iteration < self.steps:
                super().run()
        self.model.eval()

    def _batches(self) -> Iterator[list[int]]:
        for step in range(self.state.iteration, self.steps):
            yield list(range(step * self.batch_size, (step + 1) * self.batch_size))[self.rank :: self.processes]

    def _parts(self, prompts: Sequence[Prompt]) -> list[Sequence[Prompt]]:
        return [prompts[at : at + self.part_size] for at in range(0, len(prompts), self.part_size)]

    def _start_waiting(self) -> None:
        self._asked = time.perf_counter()

    def _start_step(self) -> None:
        self._waited += time.perf_counter() - self._asked
        self.model.progress = (self.state.iteration - 0.5) / self.steps
        torch.manual_seed((self.seed * self.steps + self.state.iteration) * self.processes + self.rank)
        for group, peak in zip(self.optimizer.param_groups, self.peaks, strict=True):
            group["lr"] = peak * rate_share(self.model.progress, self.warm_up)

    @memory_advice(TO_TRAIN)
    def _iteration(self, engine: Any, prompts: Any) -> dict[str, Any]:
        if not self.model.training:
            self.network.train()
        parts, step_losses = self._parts(prompts), dict[str, Tensor]()
        for part in parts:
            waits = part is not parts[-1] and isinstance(self.network, DistributedDataParallel)
            with self.network.no_sync() if waits else nullcontext():  # type: ignore[operator]
                losses, share = self.inferer(part, self.network), len(part) / self.batch_size
                (losses["loss"] * (share * self.processes)).backward()  # DDP divides by the processes.
            step_losses |= {name: step_losses.get(name, 0) + share * value.detach() for name, value in losses.items()}
        self.state.output = {"pred": step_losses, "loss": step_losses["loss"] * self.processes}
        self.fire_event(IterationEvents.BACKWARD_COMPLETED)
        torch.nn.utils.clip_grad_norm_([p for group in self.optimizer.param_groups for p in group["params"]], 10.0)
        self.optimizer.step()
        self.optimizer.zero_grad()
        self.fire_event(IterationEvents.MODEL_COMPLETED)
        self._losses |= {name: self._losses.get(name, 0) + value for name, value in step_losses.items()}
        self._bar.update()
        return self.state.output

    @memory_advice(TO_TRAIN)
    @torch.no_grad()
    def _validate(self) -> float:
        """Return the mean loss. The processes' shares are not padded to one size, so each example counts once."""
        self.model.eval()
        total = torch.zeros((), device=self.model.device)
        for part in self._parts(self.validation[self.rank :: self.processes]):
            total += len(part) * self.inferer(part, self.model)["loss"]
        return summed({"loss": total})["loss"] / len(self.validation)

    def _finish_epoch(self) -> None:
        losses = {
            name: total / self.state.epoch_length for name, total in summed(dict(sorted(self._losses.items()))).items()
        }
        self._losses = {}
        if not torch.tensor(losses["loss"]).isfinite():
            raise InputError(f"the loss is not finite in epoch {self.state.epoch}: lower `learning_rate`")
        if self.validation:
            losses["val_loss"] = self._validate()
        self.state.metrics.update(losses, data_wait=self._waited / (time.perf_counter() - self._started))
        if self.rank:
            return
        figures = "  ".join(f"{name} {value:.3f}" for name, value in self.state.metrics.items())
        self._bar.write(f"epoch {self.state.epoch}/{self.state.max_epochs}  {figures}")
        state = {
            "format": STATE_FORMAT,
            "fingerprint": self.fingerprint,
            "epoch": self.state.epoch,
            "weights": {name: p.detach() for name, p in self.model.named_parameters() if p.requires_grad},
            "optimizer": self.optimizer.state_dict(),
        }
        with replacing(self.state_path) as partial_path:
            torch.save(state, partial_path)

    def _resume(self) -> None:
        if not self.state_path.exists():
            return
        state = torch.load(self.state_path, map_location="cpu", weights_only=True)
        trained = {name: p.shape for name, p in self.model.named_parameters() if p.requires_grad}
        same_run = (state.get("format"), state.get("fingerprint")) == (STATE_FORMAT, self.fingerprint)
        if not same_run or trained != {name: weight.shape for name, weight in state["weights"].items()}:
            raise InputError(
                f"{self.state_path} is from a run with other settings, records or steps: choose another output_dir, "
                "and to train on from that run give its folder as start_from"
            )
        self.model.load_state_dict(state["weights"], strict=False)
        self.optimizer.load_state_dict(state["optimizer"])
        self.state.epoch, self.state.iteration = state["epoch"], state["epoch"] * self.state.epoch_length
