"""Time each feature through each interface, on a small and a large study, beside tools that only load those studies.

Run `python -m benchmarks.interfaces [--quick]`. Python is warm and reads the study anew each time, beside SimpleITK's
read. The others are whole processes, beside one that imports MONAI and runs `LoadImage`. A batch has four studies.
"""

from __future__ import annotations

import argparse
import csv
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from itertools import product
from pathlib import Path

from benchmarks.timing import (
    LESIONS,
    MEDVLM,
    MONAI_LOOP,
    POINTS,
    bundle,
    command,
    compile_packages,
    once,
    seconds,
    simpleitk_read,
)
from dicom_tools import read_volume
from dicom_tools.ct_writer import write_ct_series
from medvlm_num import Measurer
from medvlm_num.placing.reports import measure_report
from pipelines.followup import follow_up
from pipelines.phantoms import make_phantom

SLICE_MM = {"60": 4.0, "600": 0.4}  # By the number of slices.
DATES = ("2024-01-01", "2024-05-01")
QUESTION = "What is the width, depth and area of the body?"


def write_rows(path: Path, rows: Sequence[Mapping[str, object]]) -> Path:
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return path


class Site:
    """Two patients on two dates, with three lesions each, and a report of them."""

    def __init__(self, folder: Path, slice_mm: float) -> None:
        self.folder, self.report, self.studies = folder, folder / "report.txt", []
        for seed, date in enumerate(DATES):
            scan = make_phantom(LESIONS, z_range_mm=(-160, 80 - slice_mm), slice_mm=slice_mm, seed=seed)
            for patient in "AB":
                self.studies.append(folder / "in" / patient / date)
                write_ct_series(scan, self.studies[-1], patient_id=patient, study_date=date)
        self.earlier, _, self.later, _ = self.studies
        sentences = (
            f"{lesion.long_mm} mm lesion in the {site} (image {round(scan.to_voxel(lesion.centre_lps)[2]) + 1})."
            for lesion, site in zip(LESIONS, ("right lung", "left lung", "liver"), strict=True)
        )
        self.report.write_text(" ".join(sentences))
        (folder / "alone.toml").write_text("follow_up = false")

    def out(self) -> str:
        return tempfile.mkdtemp(dir=self.folder)

    def batch(self, studies: Sequence[Path], work: Sequence[Mapping[str, object]], *options: object) -> str:
        """Run a batch into a new folder, and return that."""
        rows = [{"study": study, **cells} for study, cells in product(studies, work)]
        out, worklist = self.out(), write_rows(self.folder / "worklist.csv", rows)
        command(*MEDVLM, "batch", self.folder / "in", "--worklist", worklist, "--out", out, *options)
        return out

    def bundle(self, work: Sequence[Mapping[str, object]]) -> None:
        items = write_rows(self.folder / "list.csv", [{"image": self.earlier, **cells} for cells in work])
        command(*bundle("ct_measurement", "inference"), f"--datalist={items}", f"--output_dir={self.out()}")


def time_features(site: Site, measurer: Measurer, size: str) -> None:
    earlier, later, report, text = site.earlier, site.later, site.report, site.report.read_text()
    measure, alone = partial(command, *MEDVLM, "measure"), ("--settings", site.folder / "alone.toml")
    points = [dict(zip("xyz", point, strict=True)) for point in POINTS]
    lesions, baseline = measurer.measure_many(read_volume(earlier), POINTS), site.out()
    measure(earlier, "--report", site.report, "--out", baseline)

    @cache
    def monai(*studies: Path) -> float:
        return once(sys.executable, "-c", MONAI_LOOP, *studies)

    def row(feature: str, studies: Sequence[Path], *jobs: Callable[[], object] | None) -> None:
        """`jobs` are the feature through Python, the command, the bundle and a batch."""
        peers = seconds(partial(simpleitk_read, *studies), 3), monai(*studies), monai(*studies), monai(*site.studies)
        times = [job and seconds(job, 1 if n else 3, warm_up=not n) for n, job in enumerate(jobs)]
        cells = (f"{ours:.2f} ({peer / ours:.1f}x)" if ours else "" for ours, peer in zip(times, peers, strict=True))
        print(f"| {feature} | {size} | {' | '.join(cells)} |", flush=True)

    for feature, work, in_python, words in (
        ("One point", points[:1], lambda v: measurer.measure(v, lps=POINTS[0]), ["--lps", str(POINTS[0])]),
        ("A question", [{"question": QUESTION}], lambda v: measurer.ask(v, QUESTION), ["--ask", QUESTION]),
        (
            "A report",
            [{"report": report}],
            lambda v: measure_report([v], text, measurer),
            ["--report", report],
        ),
    ):
        row(
            feature,
            [earlier],
            lambda in_python=in_python: in_python(read_volume(earlier)),
            partial(measure, earlier, *words),
            partial(site.bundle, work),
            partial(site.batch, site.studies, work, *alone),
        )
    row(
        "Follow-up",
        [earlier, later],
        lambda: follow_up(read_volume(later), read_volume(earlier), lesions, measurer),
        partial(measure, later, "--prior", baseline),
        None,
        partial(site.batch, site.studies[:2], points),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="the small study only")
    sizes = list(SLICE_MM)[: 1 if parser.parse_args().quick else None]
    compile_packages()
    print("| Feature | Slices | Python | Command | Bundle | Batch |\n|---|---|---|---|---|---|")
    for size in sizes:
        with tempfile.TemporaryDirectory() as folder:
            time_features(Site(Path(folder), SLICE_MM[size]), Measurer(device="cpu"), size)


if __name__ == "__main__":
    main()
