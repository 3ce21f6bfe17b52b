"""Score organ outlines on validation records, and time a survey beside MONAI's LoadImage.

Run `python -m benchmarks.organs [--records DIR] [--weights FILE] [--quick]`. The figures are the outlines' own drafts.
"""

from __future__ import annotations

import argparse
import resource
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch

from benchmarks.timing import MONAI_LOOP, command, in_turns, seconds
from dicom_tools import Volume, read_volume
from dicom_tools.ct_writer import write_ct_series
from medvlm_num.model.backbones.anatomy_encoder import SOFT_WINDOW_HU, AnatomyEncoder
from medvlm_num.records import Record, read_records
from medvlm_num.tasks.organs import STRUCTURES, map_anatomy, quantities_of, reference_anatomy
from medvlm_num.tasks.organs import structures as s
from pipelines.phantoms import make_phantom

Row = tuple[str, str, float, bool]  # A structure, what is scored, the figure, and whether nothing objects.


def scores(encoder: AnatomyEncoder, scan: Volume, records: Sequence[Record]) -> Iterator[Row]:
    """Yield each structure's Dice and errors on one scan. Sizes are compared where the reference is whole."""
    masks = {record.name: record.read_mask(scan).hu > 0 for record in records}
    ours, theirs = map_anatomy(encoder, scan), reference_anatomy(scan, masks)
    single = ", one slice" * (scan.shape[2] == 1)
    for record in records:
        name, ks = record.name, list(range(scan.shape[2])) if record.slices is None else record.slices
        truth, outline = masks[name][:, :, ks], ours.outline(name)
        found = np.stack([outline.slice(scan, k) for k in ks], -1) if outline else np.zeros_like(truth)
        if not truth.any():
            if name not in s.AORTIC_LEVELS:
                yield name, "found where absent", float(found.any()), True
            continue
        if name not in s.AORTIC_LEVELS or scan.shape[2] > 1:  # One slice may not tell the level.
            yield name, f"Dice{single}", 2 * (found & truth).sum() / (found.sum() + truth.sum()), True
        filled = np.array(ks)[truth.any((0, 1))]
        beyond = name not in s.TUBES  # An organ is whole if the slices past its ends are labelled too.
        whole = set(range(max(filled[0] - beyond, 0), min(filled[-1] + 1 + beyond, scan.shape[2]))) <= set(ks)
        whole &= len(filled) > 1 or scan.shape[2] == 1
        for quantity in (s.VOLUME, s.LENGTH, s.DIAMETER, s.WIDTH):
            wanted = quantity in s.survey_of(name) and whole
            if wanted and not (reference := theirs.draft(name, quantity)).declined:
                level = ours.members(s.AORTA)[-1] if name in (s.DESCENDING, s.ABDOMINAL) and single else name
                draft = ours.draft(level, quantity)
                error = (draft.value - reference.value) * (100 / reference.value if quantity == s.VOLUME else 1)
                what = f"{quantity}, {'%' if quantity == s.VOLUME else 'mm'}{single}"
                yield name, what, error, not draft.objections


def accuracy(encoder: AnatomyEncoder, records: Sequence[Record]) -> None:
    """Print each figure's median and worst, on the scans as they are and clipped to the soft tissue window."""
    by_scan, figures = defaultdict(list), defaultdict(list)
    for record in records:
        if record.kind == "structure" and quantities_of(record.name):
            by_scan[record.image].append(record)
    for own in by_scan.values():
        scan = own[0].read_scan()
        for clipped in (False, True)[: 1 + (scan.shape[2] > 1)]:
            seen = Volume(scan.hu.clip(*SOFT_WINDOW_HU), scan.affine) if clipped else scan
            for name, what, value, passed in scores(encoder, seen, own):
                group = "aorta" if name in s.AORTIC_LEVELS else name.removeprefix("left ").removeprefix("right ")
                figures[group, what, clipped].append((value, passed))
    print("| Structure | Figure | Clipped | Count | No value | Objected to | Median | Worst | Median, signed |")
    print("|---" * 9 + "|")
    for (name, what, clipped), rows in sorted(figures.items()):
        values, passed = np.array(rows).T
        sizes = np.abs(known := values[~np.isnan(values)] if not np.isnan(values).all() else values)
        worst = sizes.min() if "Dice" in what else sizes.sum() if "absent" in what else sizes.max()
        counts = f"{len(rows)} | {np.isnan(values).sum()} | {(passed == 0).sum()}"
        errors = f"{np.median(sizes):.2f} | {worst:.2f} | {np.median(known):.2f}"
        print(f"| {name} | {what} | {clipped} | {counts} | {errors} |")


def speed(encoder: AnatomyEncoder, rounds: int) -> None:
    """Print the time to read and survey 300 slices of 512 by 512."""
    for slice_mm in (1, 2.5):
        with tempfile.TemporaryDirectory() as folder:
            scan = make_phantom(z_range_mm=(-180, 119), slice_mm=1)
            write_ct_series(Volume(scan.hu, scan.affine @ np.diag([1, 1, slice_mm, 1])), Path(folder))
            ours, theirs = in_turns(
                lambda folder=folder: seconds(lambda: map_anatomy(encoder, read_volume(folder)).survey(), 1),
                lambda folder=folder: float(command(sys.executable, "-c", MONAI_LOOP, folder)),
                rounds,
            )
        print(f"300 slices of {slice_mm} mm: reading and surveying {ours:.2f} s, MONAI's LoadImage {theirs:.2f} s.")
    print(f"Peak memory, with the phantom: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MiB.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=Path, help="score on these, and time nothing")
    parser.add_argument("--splits", nargs="+", default=["val"])
    parser.add_argument("--weights", type=Path, help="an encoder's state dict (default: the bundled model's)")
    parser.add_argument("--quick", action="store_true", help="one round of timing")
    args = parser.parse_args()
    if args.weights:
        encoder = AnatomyEncoder(STRUCTURES)
        encoder.load_state_dict(torch.load(args.weights, weights_only=True))
    else:
        from medvlm_num import Measurer

        encoder = next(part for part in Measurer(device="cpu").model.modules() if isinstance(part, AnatomyEncoder))
    if args.records:
        accuracy(encoder, [record for record in read_records(args.records) if record.split in args.splits])
    else:
        speed(encoder, 1 if args.quick else 5)


if __name__ == "__main__":
    main()
