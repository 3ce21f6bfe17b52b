"""The configs' `network_def`. As a component, and not an expression, it can have its overrides checked."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import torch

from dicom_tools import InputError
from medvlm_num.checkpoint import load_model
from medvlm_num.model.vlm import NumberVLM
from medvlm_num.records import Record, read_records
from medvlm_num.sources import Source

if TYPE_CHECKING:
    from medvlm_num.tasks.grounding.examples import GroundingExamples
    from medvlm_num.tasks.grounding.grounder import Grounder


def found_network(source: Source, device: str | torch.device | None = None) -> NumberVLM:
    """Load the model that `find_model` found."""
    return source.load(device)


def measuring_network(
    bundle_root: str | os.PathLike[str], dataset_dir: str | None, prepare: Callable[[Sequence[Record]], NumberVLM]
) -> NumberVLM:
    """Build a model for a folder's records. Without one, as under `monai.bundle.load`, give the bundle's own."""
    return prepare(read_records(dataset_dir, "train")) if dataset_dir else load_model(bundle_root)


def network_of(grounder: Grounder) -> NumberVLM:
    """Return the model that a grounder has loaded."""
    return grounder.model


def grounding_network(
    bundle_root: str | os.PathLike[str], examples: GroundingExamples | None, start_from: str | None, seed: int
) -> NumberVLM:
    """Build a model for the examples. Without any, as under `monai.bundle.load`, give the bundle's own."""
    from medvlm_num.tasks.grounding.preparation import grounding_model

    return load_model(bundle_root) if examples is None else grounding_model(examples, start_from=start_from, seed=seed)


def require_data(dataset_dir: str | None) -> None:
    """Refuse to train without data."""
    if not dataset_dir:
        raise InputError("give --dataset_dir: a CSV list of scans, or MedSeq-format tasks")
