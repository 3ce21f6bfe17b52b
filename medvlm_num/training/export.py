"""The end of a training: teach the decoder, calibrate, and write a whole bundle."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from dataclasses import replace

from medvlm_num.bundles.shipped import copy_description
from medvlm_num.checkpoint import save_model
from medvlm_num.conformal import MIN_CASES
from medvlm_num.model.backbones.outline import OutlineBackbone
from medvlm_num.model.vlm import NumberVLM
from medvlm_num.records import Record
from medvlm_num.tasks.measuring.conversation import calibrate_answers
from medvlm_num.tasks.measuring.examples import RecordExamples
from medvlm_num.training.answering import BATCH, REPEATS, lesion_prompts, structure_prompts, teach_decoder
from medvlm_num.training.calibration import calibrate

# The second stage traces a lesion for every this many examples of the first, and at most so many for each record.
EXAMPLES_PER_TRACE, TRACES_PER_LESION = 24, 3
FEWEST_STEPS = 300  # In which a new decoder learns the form of its answers.


def finish_training(
    model: NumberVLM, records: Sequence[Record], examples: RecordExamples, *, seen: int, is_new: bool
) -> None:
    """Run the bundled design's second stage. Other backbones have none.

    Args:
        records, examples: The train split, and the first stage's stream of it.
        seen: How many examples that stage drew.
        is_new: Whether the decoder started from new weights.
    """
    backbone, whole = model.backbone, is_new or bool(examples.talks)
    if not isinstance(backbone, OutlineBackbone):
        return
    model.eval()
    count = min(
        seen // EXAMPLES_PER_TRACE + 8, TRACES_PER_LESION * sum(r.kind in ("lesion", "vessel") for r in records)
    )
    lesions = list(lesion_prompts(backbone, examples.lesions, count, examples.seed)) if examples.lesions else []
    structures = list(structure_prompts(backbone, records, examples.seed)) if whole else []
    if lesions or structures:
        steps = max(1 + REPEATS * (len(lesions) + len(structures)) // BATCH, min(seen, FEWEST_STEPS) * whole)
        teach_decoder(model, [lesions, structures, examples.talks], whole=whole, steps=steps, seed=examples.seed)


def export_bundle(
    model: NumberVLM,
    template: str | os.PathLike[str],
    output_dir: str | os.PathLike[str],
    calibration: Sequence[Record] = (),
    second_stage: Callable[[], None] | None = None,
) -> None:
    """Save a trained model as a bundle that `Measurer` and `monai.bundle run` take.

    Args:
        model: The trained model.
        template: The bundle whose configs, docs and licence to copy.
        output_dir: The new bundle's folder.
        calibration: Records of patients that were not trained on.
        second_stage: `finish_training`, with its arguments.
    """
    if second_stage:
        second_stage()
    factors = model.settings.calibration or calibrate(model, calibration)
    model.settings = replace(model.settings, calibration=factors, answer_margins=calibrate_answers(model, calibration))
    save_model(model, output_dir)
    copy_description(template, output_dir)
    print(f"The bundle is in {output_dir}.")
    if model.settings.measures_points and not factors:
        print(f"Its intervals are not calibrated: that takes {MIN_CASES} measured lesions in the calibration split.")
