"""The batch's rate beside a MONAI loop that only loads, and its recovery from kills.

python -m benchmarks.batch [--quick] [--only rate|recovery]

The full run writes 9.5 GB of studies to the temporary folder.
"""

from __future__ import annotations

import argparse
import csv
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.timing import LESIONS, MEDVLM, MONAI_LOOP
from dicom_tools import Volume
from dicom_tools.cores import usable_cores
from dicom_tools.ct_writer import write_ct_series
from pipelines.phantoms import Lesion, make_phantom


def write_studies(folder: Path, volume: Volume, count: int, lesions: Sequence[Lesion]) -> list[str]:
    """Write `count` patients and their worklist, and return the arguments of a batch over them."""
    rows = [("study", "x", "y", "z")]
    for number in range(count):
        write_ct_series(volume, folder / f"in/{number:04d}", patient_id=f"P{number}", accession_number=f"{number:06d}")
        rows += [(f"{number:06d}", *lesion.centre_lps) for lesion in lesions]
    with (folder / "worklist.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    return [*MEDVLM, "batch", str(folder / "in"), "--worklist", str(folder / "worklist.csv"), "--device", "cpu"]


def statuses(table: Path) -> Counter[str]:
    with table.open(newline="", encoding="utf-8-sig") as file:
        return Counter(row["status"] for row in csv.DictReader(file))


def rate(folder: Path, count: int) -> None:
    """Time whole commands, start-up included, on files that are in the page cache."""
    command = write_studies(folder, make_phantom(LESIONS, z_range_mm=(-180, 119), slice_mm=1), count, LESIONS)
    start = time.perf_counter()
    subprocess.run([*command, "--out", folder / "out"], check=True, capture_output=True)
    ours_s = (time.perf_counter() - start) / count
    some = sorted((folder / "in").iterdir())[:8]
    loop = subprocess.run([sys.executable, "-c", MONAI_LOOP, *some], check=True, capture_output=True, text=True)
    monai_s = float(loop.stdout.split()[-1]) / len(some)
    findings = statuses(folder / "out/measurements.csv")
    print(f"{count} studies of 300 slices, 512 x 512, on {usable_cores()} cores. Findings: {dict(findings)}.\n")
    print("| Job | Seconds a study | Studies an hour |\n|---|---|---|")
    print(f"| `medvlm batch`, three lesions each, all outputs, with start-up | {ours_s:.3f} | {3600 / ours_s:,.0f} |")
    print(f"| MONAI `LoadImage` loop, loading only, without start-up | {monai_s:.3f} | {3600 / monai_s:,.0f} |")
    print(f"| Ratio | | {monai_s / ours_s:.1f}x |\n")


def watch(command: Sequence[str], out: Path, *, kill_at: int | None = None) -> list[tuple[int, float]]:
    """Run a batch, killing it once it has `kill_at` results. Return (results, MB over all processes) samples."""
    samples = []
    with psutil.Popen([*command, "--out", str(out)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as run:
        while run.poll() is None:
            done = len(list(out.glob("pictures/*")))
            if kill_at is not None and done >= kill_at:
                run.kill()
            with suppress(psutil.Error):
                family = [run, *run.children(recursive=True)]
                samples.append((done, sum(process.memory_full_info().pss for process in family) / 2**20))
            time.sleep(0.5)
    return samples


def recovery(folder: Path, count: int) -> None:
    """Damage one study in twenty, and compare a run that is killed three times with one that is not."""
    volume = make_phantom(LESIONS[:1], z_range_mm=(5, 35), size=256)
    command = write_studies(folder, volume, count, LESIONS[:1])
    for number, study in enumerate(random.Random(0).sample(sorted((folder / "in").iterdir()), count // 20)):
        files = sorted(study.iterdir())
        for file in files if number % 3 == 2 else files[6:7]:
            data = file.read_bytes()
            file.write_bytes([data[:5000], bytes(len(data)), data[:300]][number % 3])
    samples = watch(command, folder / "calm")
    for quarter in (1, 2, 3):
        watch(command, folder / "killed", kill_at=count * quarter // 4)
    watch(command, folder / "killed")

    def files(out: str) -> list[Path]:
        return sorted(path.relative_to(folder / out) for path in (folder / out).rglob("*"))

    same = {
        name: (folder / "calm" / name).read_bytes() == (folder / "killed" / name).read_bytes()
        for name in ("measurements.csv", "studies.csv")
    }
    peaks = [max((mb for done, mb in samples if done <= count * n / 4), default=0) for n in (1, 2, 3, 4)]
    print(f"{count:,} small studies, {count // 20} of them damaged.\n\n| Check | Result |\n|---|---|")
    print(f"| Rows of studies.csv | {dict(statuses(folder / 'killed/studies.csv'))} |")
    for name, equal in {**same, "file names and UIDs": files("calm") == files("killed")}.items():
        print(f"| After three kills, the same {name} | {'yes' if equal else 'NO'} |")
    print(f"| Peak memory of all processes, by quarter of the run | {', '.join(f'{mb:.0f}' for mb in peaks)} MB |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a smoke test: start-up outweighs its 6 large studies")
    parser.add_argument("--only", choices=["rate", "recovery"])
    args = parser.parse_args()
    for part, count in ((rate, 6 if args.quick else 60), (recovery, 100 if args.quick else 1000)):
        if args.only in (None, part.__name__):
            with tempfile.TemporaryDirectory() as folder:
                part(Path(folder), count)


if __name__ == "__main__":
    main()
