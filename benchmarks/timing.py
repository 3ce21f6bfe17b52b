"""The clock and the commands that the timings share."""

from __future__ import annotations

import compileall
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import SimpleITK

from medvlm_num.bundles import bundle_path
from pipelines.phantoms import Lesion

LESIONS = (Lesion((-84, 28, 20), 16, 12, 30), Lesion((88, 40, 20), 10, 8), Lesion((-88, -14, -100), 32, 24, hu=45))
POINTS = [lesion.centre_lps for lesion in LESIONS]
MEDVLM = [sys.executable, "-c", "import sys; from pipelines.cli import main; sys.exit(main())"]
# It prints its time without its start-up.
MONAI_LOOP = """
import sys, time
from monai.transforms import LoadImage
load, start = LoadImage(reader="PydicomReader"), time.perf_counter()
for folder in sys.argv[1:]:
    assert load(folder).ndim == 3
print(time.perf_counter() - start)
"""


def compile_packages() -> None:
    """Give a checkout the bytecode that an install has, so that a cold start does not compile our source."""
    for package in ("dicom_tools", "medvlm_num", "pipelines"):
        compileall.compile_dir(Path(__file__).parents[1] / package, quiet=1)


def seconds(job: Callable[[], object], repeats: int, *, warm_up: bool = True) -> float:
    """Return the median time of a job."""
    times = []
    for _ in range(repeats + warm_up):
        start = time.perf_counter()
        job()
        times.append(time.perf_counter() - start)
    return statistics.median(times[warm_up:])


def in_turns(ours: Callable[[], float], theirs: Callable[[], float], rounds: int) -> tuple[float, float]:
    """Take two timings by turns, so that a busy spell on the machine meets both, and return their medians."""
    first, second = zip(*((ours(), theirs()) for _ in range(rounds)), strict=True)
    return statistics.median(first), statistics.median(second)


def command(*words: object) -> str:
    """Run a program, and return what it prints."""
    return subprocess.run(list(map(str, words)), check=True, capture_output=True, text=True).stdout


def once(*words: object) -> float:
    """Time one cold run of a program."""
    return seconds(lambda: command(*words), 1, warm_up=False)


def bundle(name: str, config: str) -> list[str]:
    """Return the command that runs a shipped config."""
    return [sys.executable, "-m", "monai.bundle", "run", f"--config_file={bundle_path(name)}/configs/{config}.json"]


def simpleitk_read(*folders: Path) -> None:
    """Read DICOM series as SimpleITK's users do."""
    for folder in folders:
        SimpleITK.ReadImage(SimpleITK.ImageSeriesReader.GetGDCMSeriesFileNames(str(folder)))
