"""`medvlm listen` under four senders and a kill, and its rate of receiving beside Orthanc's.

python -m benchmarks.listening [--quick] [--only recovery|rate]

It needs DCMTK's storescu and Orthanc, and uses the loopback interface alone.
"""

from __future__ import annotations

import argparse
import os
import subprocess
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from pydicom import dcmread

from benchmarks.timing import LESIONS, MEDVLM
from dicom_tools import Volume
from dicom_tools.ct_writer import write_ct_series
from pipelines.phantoms import make_phantom
from tests.dicom_tools.drawn import make_seg
from tests.pipelines.stand_in import read_rows
from tests.servers import dcmtk, running_orthanc, unused_port

SENDERS, QUIET_S, PATIENCE_S = 4, 10, 1800


def need(condition: object, why: str) -> None:
    if not condition:
        raise SystemExit(why)


def send(study: Path, port: int) -> bool:
    """Send a folder over one association, and tell whether all of it was acknowledged."""
    command = [dcmtk(need, "storescu"), "--required", "127.0.0.1", str(port), *sorted(study.iterdir())]
    return not subprocess.run(command, capture_output=True, env={**os.environ, "TCP_NODELAY": "1"}).returncode


@contextmanager
def listener(out: Path, port: int, quiet_s: float) -> Iterator[subprocess.Popen]:
    words = ["listen", "--out", out, "--port", port, "--quiet", quiet_s, "--device", "cpu"]
    with subprocess.Popen([*MEDVLM, *map(str, words)], stdout=subprocess.PIPE, text=True) as process:
        try:
            need(process.stdout and process.stdout.readline().startswith("Listening"), "the listener did not start")
            yield process
        finally:
            process.terminate()


def recovery(folder: Path, count: int) -> None:
    """Every other study has a reader's SEG, and the rest get a survey. Senders try again, as a router does."""
    whole = make_phantom(LESIONS[:1], z_range_mm=(10, 30), slice_mm=5, size=128)
    outline = ((whole.to_lps(list(np.ndindex(whole.shape))) - LESIONS[0].centre_lps) ** 2).sum(1) < 64
    studies = [folder / f"in/{number:04d}" for number in range(count)]
    for number, study in enumerate(studies):
        volume = Volume(whole.hu + number % 7, whole.affine)
        files = write_ct_series(volume, study, patient_id=f"P{number}", accession_number=f"{number:06d}")
        if number % 2:
            make_seg([dcmread(file) for file in files], outline.reshape(whole.shape), ["T1"]).save_as(study / "seg.dcm")
    out, port, retried, start = folder / "listened", unused_port(), set(), time.monotonic()

    def route(study: Path) -> None:
        while not send(study, port) and time.monotonic() - start < PATIENCE_S:
            retried.add(study)
            time.sleep(1)

    with ThreadPoolExecutor(SENDERS) as senders:
        with listener(out, port, QUIET_S) as process:
            routed = [senders.submit(route, study) for study in studies]
            routed[count * 2 // 3].result()
            process.kill()
        measured = len(list(out.glob("dicom/*")))
        with listener(out, port, QUIET_S) as process:
            senders.shutdown()
            while any((out / "received/._waiting").iterdir()) and process.poll() is None:
                time.sleep(1)
    batch = [*MEDVLM, "batch", folder / "in", "--out", folder / "batched", "--device", "cpu"]
    subprocess.run(batch, check=True, capture_output=True)

    def rows(results: str, table: str) -> list[str]:
        """The studies lie in other folders, and so come in another order."""
        return sorted(str(row | {"path": ""}) for row in read_rows(folder / results / table))

    sent, kept = (len(list(place.rglob("*.dcm"))) for place in (folder / "in", out / "received"))
    print(f"{count} small studies from {SENDERS} senders.")
    print(f"The kill came with {measured} measured, and {len(retried)} under way.\n")
    print(f"| Check | Result |\n|---|---|\n| Files sent, and kept | {sent}, {kept} |")
    for table in ("measurements.csv", "studies.csv"):
        ours, batched = rows("listened", table), rows("batched", table)
        same = len(set(ours) & set(batched))
        print(f"| Rows of {table} that equal a batch's | {same} of {max(len(ours), len(batched))} |")
        need(ours == batched, f"{table} differs")


def rate(folder: Path, count: int) -> None:
    """Both write each image to disk before they acknowledge it."""
    write_ct_series(make_phantom(LESIONS, z_range_mm=(0, count - 1), slice_mm=1), folder / "in")
    ours, theirs = unused_port(), unused_port()
    settings = {"DicomServerEnabled": True, "DicomPort": theirs, "SyncStorageArea": True}
    callers = {"storescu": ["STORESCU", "127.0.0.1", ours]}
    os.environ["TCP_NODELAY"] = "1"  # Without it, DCMTK and so Orthanc wait 40 ms after each image.
    print(f"\n| Receiver of {count} slices, 512 x 512 | Seconds |\n|---|---|")
    with listener(folder / "out", ours, PATIENCE_S), running_orthanc(need, folder, DicomModalities=callers, **settings):
        for name, port in (("`medvlm listen`", ours), ("Orthanc", theirs)):
            start = time.perf_counter()
            need(send(folder / "in", port), f"{name} did not take the study")
            print(f"| {name} | {time.perf_counter() - start:.2f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a smoke test")
    parser.add_argument("--only", choices=["recovery", "rate"])
    args = parser.parse_args()
    for part, count in ((recovery, 12 if args.quick else 200), (rate, 20 if args.quick else 300)):
        if args.only in (None, part.__name__):
            with tempfile.TemporaryDirectory() as folder:
                part(Path(folder), count)


if __name__ == "__main__":
    main()
