"""Time a warm lesion, a whole study and a cold start, beside what other tools need only to start or to read.

Run `python -m benchmarks.measuring [--quick]`. Times are medians, with the files in the page cache.
"""

from __future__ import annotations

import argparse
import statistics
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch
from transformers import Sam2Model

from benchmarks.timing import (
    LESIONS,
    MEDVLM,
    POINTS,
    command,
    compile_packages,
    in_turns,
    once,
    seconds,
    simpleitk_read,
)
from dicom_tools import Volume, read_volume
from dicom_tools.ct_writer import write_ct_series
from medvlm_num import Measurer
from medvlm_num.model.generation import generate
from medvlm_num.tasks.measuring.free_text import free_text_prompt
from pipelines.phantoms import Lesion, make_phantom

STOCK = "HuggingFaceTB/SmolVLM2-256M-Video-Instruct"
SAM = "facebook/sam2.1-hiera-tiny"
NODULES = (*LESIONS[:2], Lesion((-90, -20, 50), 7, 6))
AT_POINT = "--lps=" + ",".join(map(str, POINTS[0]))
PEAK_KB = "; print([line.split()[1] for line in open('/proc/self/status') if 'VmHWM' in line][0])"


def row(job: str, ours: float, peer: str = "", theirs: float | None = None) -> None:
    against = "| | " if theirs is None else f"{peer} | {theirs:.3f} | {theirs / ours:.1f}x "
    print(f"| {job} | {ours:.3f} | {against}|", flush=True)


def stock_answer(scan: Volume) -> Callable[[], object]:
    """Return the stock model's answering of 12 tokens about one slice in one tile: the least that it could be asked."""
    model = Measurer(STOCK, device="cpu").model
    prompt, _ = free_text_prompt(scan, "How long is the lung nodule on image 201, in mm?", model)
    return lambda: generate(model, [prompt], max_tokens=12)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="without the stock model and the 2,000-slice study")
    quick = parser.parse_args().quick
    compile_packages()
    scan, measurer = make_phantom(LESIONS, z_range_mm=(-180, 119), slice_mm=1), Measurer(device="cpu")
    print("| Job | Seconds | Peer | Its seconds | Ratio |\n|---|---|---|---|---|")

    def one() -> float:
        return statistics.mean(seconds(partial(measurer.measure, scan, lps=point), 7) for point in POINTS)

    ours, theirs = (one(), None) if quick else in_turns(one, partial(seconds, stock_answer(scan), 1), 9)
    row("Python: one lesion, warm", ours, "Stock SmolVLM2-256M", theirs)
    row("Python: each of 30 lesions in one call", seconds(lambda: measurer.measure_many(scan, POINTS * 10), 3) / 30)
    if not quick:
        sam, grey = Sam2Model.from_pretrained(SAM).eval(), torch.rand(1, 3, 1024, 1024)
        with torch.inference_mode():
            theirs = seconds(lambda: sam(pixel_values=grey, input_points=torch.full((1, 1, 1, 2), 512.0)), 5)
        mass = Lesion((-75, 0, -120), 100, 85, hu=50)
        for job, volume, point in (
            ("a 16 mm nodule", scan, POINTS[0]),
            ("a 100 mm mass", make_phantom([mass], z_range_mm=(-200, -40), slice_mm=1), mass.centre_lps),
        ):
            ours = seconds(partial(measurer.measure, volume, lps=point), 7)
            row(f"Python: {job}, whole", ours, "SAM 2.1 tiny, one slice", theirs)
    with tempfile.TemporaryDirectory() as scratch:
        study, large = Path(scratch, "study"), Path(scratch, "large")
        write_ct_series(make_phantom(NODULES, z_range_mm=(-180, 119), slice_mm=1), study)
        points = [nodule.centre_lps for nodule in NODULES]
        ours = seconds(lambda: measurer.measure_many(read_volume(study), points), 7)
        row(
            "Python: read 300 slices, measure 3 nodules",
            ours,
            "SimpleITK, reading",
            seconds(partial(simpleitk_read, study), 7),
        )
        row("`medvlm --help`", seconds(partial(command, *MEDVLM, "--help"), 5))
        jobs = partial(once, *MEDVLM, "measure", study, AT_POINT), partial(once, sys.executable, "-c", "import torch")
        cold, bare = in_turns(*jobs, 5)
        row("`medvlm measure`, cold, 300 slices", cold, "`import torch`", bare)
        if quick:
            return
        write_ct_series(Volume(np.tile(scan.hu, 7)[:, :, :2000], scan.affine), large)
        script = sys.executable, "-c", "from pipelines.cli import main; main()" + PEAK_KB, "measure", large, AT_POINT
        row("`medvlm measure`, cold, 2,000 slices", seconds(partial(command, *script), 1))
        print(f"\nPeak memory for 2,000 slices: {int(command(*script).split()[-1]) / 1024:.0f} MiB.")


if __name__ == "__main__":
    main()
