"""The model that a training starts from: new, or a saved one with room for what the records teach."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from medvlm_num.bundles import bundle_path
from medvlm_num.checkpoint import continue_from, read_settings, read_weights
from medvlm_num.model.backbones.outline import OutlineBackbone
from medvlm_num.model.backbones.vocabulary import extended
from medvlm_num.model.vlm import NumberVLM
from medvlm_num.questions import normalised
from medvlm_num.records import Record
from medvlm_num.settings import Settings
from medvlm_num.tasks.lesions import judging
from medvlm_num.tasks.measuring import form
from medvlm_num.tasks.measuring.measurer import BUNDLED
from medvlm_num.tasks.organs import STRUCTURES, quantities_of
from medvlm_num.tasks.organs.findings import DECODED, question_about
from medvlm_num.text import split_numbers
from medvlm_num.training.engine import STATE_FILE
from medvlm_num.validation import validated

NEW = {"backbone": {"name": "outline", "anatomy": []}, "codec": {"high": 300.0, "sigma": 0.6}}


def backbone_to_train(output_dir: str | os.PathLike[str]) -> str:
    """Return the bundled design's name, unless the folder holds an unfinished training of a compact backbone."""
    path = Path(output_dir) / STATE_FILE
    weights = torch.load(path, "cpu", weights_only=True, mmap=True)["weights"] if path.is_file() else ()
    return "compact" if any(name.startswith("backbone.encoder.") for name in weights) else "outline"


def prepare_model(
    records: Sequence[Record],
    *,
    start_from: str | os.PathLike[str] | None = None,
    settings: Mapping[str, Any] | None = None,
    new_backbone: str = "compact",
    train_finder: bool = False,
    seed: int = 0,
) -> NumberVLM:
    """Build the model to train on `records`.

    One with the bundled design keeps the skills that the records do not teach, unless they hold conversations, which
    retrain its decoder. Any other claims only what they teach, since its other skills fade unchecked.

    Args:
        records: The train split.
        start_from: A bundle folder whose weights and settings to start from.
        settings: Changes to those settings, as plain data. Backbone options without a name are the compact one's.
        new_backbone: The one to build if neither of those gives any.
        train_finder: Whether the finder learns. It then fits the records' lesions, and may forget other kinds.
        seed: For the new weights.
    """
    changes = settings or {}
    if start_from:
        base = read_settings(start_from)
    else:
        options = changes.get("backbone") or {"name": new_backbone}
        base = Settings().updated(NEW if options.get("name") == "outline" else {})
    base = base.updated(changes)
    talks = [record for record in records if record.kind == "conversation"]
    structures = sorted({record.name for record in records if record.kind == "structure"})
    has_lesions = any(record.kind in ("lesion", "vessel") and record.mask for record in records)
    taught: dict[str, Any] = {
        "structures": structures,
        "measures_points": has_lesions,
        "questions": sorted({normalised(record.question) for record in talks}),
        "calibration": {},
    }
    texts = [split_numbers(text)[0] for record in talks for text in (record.question, record.answer)]
    if base.backbone["name"] == "compact":
        own = [form.POINT_QUESTION, form.NOTHING, form.structure_question(" ".join(structures))]
        own += [form.answer_for(form.LESION), form.VESSEL]
        taught["backbone"] = {"words": extended(base.backbone.get("words", []), [*own, *texts])}
    elif base.backbone["name"] == "outline":
        own = [judging.QUESTION, *judging.OPENINGS.values(), *map(question_about, DECODED)]
        rows = list(dict.fromkeys([*STRUCTURES, *base.backbone.get("anatomy", ()), *structures]))
        taught["backbone"] = {"words": extended(base.backbone.get("words", []), [*own, *texts]), "anatomy": rows}
        kept = base if start_from and not talks else Settings()
        taught["structures"] = [
            name for name in rows if name in (*kept.structures, *structures) and quantities_of(name)
        ]
        taught["measures_points"] = has_lesions or kept.measures_points
        taught["calibration"] = {} if has_lesions else kept.calibration
    torch.manual_seed(seed)
    model = NumberVLM(base.updated(taught))
    if isinstance(model.backbone, OutlineBackbone):
        _ready(model.backbone, is_new=not start_from, lesions=has_lesions, anatomy=bool(structures), talks=bool(talks))
        model.backbone.finder.requires_grad_(validated(bool, train_finder, what="option train_finder") and has_lesions)
    if start_from:
        continue_from(model, start_from)
    return model


def _ready(backbone: OutlineBackbone, *, is_new: bool, lesions: bool, anatomy: bool, talks: bool) -> None:
    """Start new parts from their pretrained weights, and let only those train that the records teach."""
    if is_new:
        backbone.lesions.resnet.start_pretrained()
        backbone.anatomy.trunk.start_pretrained()
        shipped = read_weights(bundle_path(BUNDLED))
        for name in ("reader", "finder"):  # Few collections could teach these from the start.
            own = f"backbone.{name}."
            backbone.get_submodule(name).load_state_dict(
                {n.removeprefix(own): w for n, w in shipped.items() if own in n}
            )
    else:  # A new structure starts as absent everywhere.
        torch.nn.init.zeros_(backbone.anatomy.rows.weight)
    backbone.requires_grad_(talks)
    for part, trains in ((backbone.lesions, lesions), (backbone.anatomy, anatomy), (backbone.reader, False)):
        part.requires_grad_(trains)
    for projector in (backbone.lesion_projector, backbone.structure_projector):  # They learn in `teach_decoder`.
        projector.requires_grad_(False)
