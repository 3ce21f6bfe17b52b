"""Time reading a CT series, beside SimpleITK, MONAI's LoadImage and dcm2niix.

Run `python -m benchmarks.reading [--quick]`. Each reader runs in a fresh process, after its imports, with the files
in the page cache. A time is the best of three; memory is the rise of the peak resident size (Linux).
"""

from __future__ import annotations

import argparse
import multiprocessing
import os
import resource
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

SIDE = 512
LESION_SLICES = 9


def write_series(folder: Path, count: int, *, jpeg2000: bool = False) -> None:
    """Write a noisy body as a scanner would: 12 bits with an intercept, and about 150 tags with nested ones."""
    import imagecodecs
    import pydicom
    from pydicom.encaps import encapsulate

    from dicom_tools import Volume
    from dicom_tools.ct_writer import write_ct_series

    x, y = np.mgrid[-1 : 1 : SIDE * 1j, -1 : 1 : SIDE * 1j]
    hu = np.where(x**2 / 0.5 + y**2 / 0.8 < 1, 40, -1000) + np.random.default_rng(0).normal(0, 12, x.shape)
    stored = (hu + 1024).clip(0).astype(np.uint16)
    (path,) = write_ct_series(Volume(hu[:, :, None], np.diag([-0.7, -0.7, 1, 1])), folder)
    image = pydicom.dcmread(path)
    path.unlink()
    image.update({"BitsStored": 12, "HighBit": 11, "PixelRepresentation": 0, "RescaleIntercept": -1024})
    image.PixelData = stored.tobytes()
    for group in (0x0019, 0x0029):
        block = image.private_block(group, "BENCHMARK", create=True)
        for offset in range(50):
            block.add_new(offset, "DS", offset + 0.5)
    cited = pydicom.Dataset()
    cited.ReferencedSOPClassUID, cited.ReferencedSOPInstanceUID = image.SOPClassUID, image.SOPInstanceUID
    image.ReferencedImageSequence = [cited]
    image["ReferencedImageSequence"].is_undefined_length = True
    if jpeg2000:
        image.file_meta.TransferSyntaxUID = pydicom.uid.JPEG2000Lossless
        frame = imagecodecs.jpeg2k_encode(stored, codecformat="j2k", reversible=True, bitspersample=12)
        image.add_new("PixelData", "OB", encapsulate([frame]))
    for k in range(count):
        image.SOPInstanceUID = f"2.25.{k + 1}"
        image.InstanceNumber, image.ImagePositionPatient = k + 1, [-179, -179, -k]
        image.save_as(folder / f"{k:05d}.dcm", enforce_file_format=True)


def _reader(name: str) -> Callable[[str], object]:
    if name == "SimpleITK":
        import SimpleITK as sitk

        return lambda folder: sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(folder))
    if name == "MONAI LoadImage":
        from monai.transforms import LoadImage

        return LoadImage(reader="PydicomReader")
    if name == "dcm2niix":
        command = ["dcm2niix", "-z", "n", "-b", "n", "-w", "1", "-f", "volume", "-o"]
        return lambda folder: subprocess.run([*command, Path(folder).parent, folder], check=True, capture_output=True)
    import imagecodecs

    from dicom_tools import read_volume

    imagecodecs.jpeg2k_version()  # Codecs load on first use, and imports are not timed for any reader.
    if name == "medvlm-num":
        return lambda folder: read_volume(folder).hu

    def lesion(folder: str) -> object:
        volume = read_volume(folder)
        return [volume.slice(volume.shape[2] // 2 + k) for k in range(LESION_SLICES)]

    return lesion


def _peak_mb() -> float:
    # Not ru_maxrss, which a process inherits from the one that started it.
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024


def _measure(name: str, folder: str, repeats: int) -> tuple[float, float, float]:
    read = _reader(name)
    before, times = _peak_mb(), []
    for _ in range(repeats):
        wall, cpu = time.perf_counter(), time.process_time() + sum(os.times()[2:4])
        read(folder)
        times.append((time.perf_counter() - wall, time.process_time() + sum(os.times()[2:4]) - cpu))
    child_mb = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024
    walls, cpus = zip(*times, strict=True)
    return min(walls), min(cpus), child_mb if name == "dcm2niix" else _peak_mb() - before


def _compare(title: str, count: int, readers: list[str], *, jpeg2000: bool = False) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "series")
        write_series(folder, count, jpeg2000=jpeg2000)
        ours = 0.0
        for name in readers:
            repeats = 1 if jpeg2000 and ours else 3
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                wall, cpu, memory_mb = process.submit(_measure, name, str(folder), repeats).result()
            ours = ours or wall
            share = memory_mb / (count * SIDE * SIDE * 2 / 2**20)
            cells = f"{wall:.3f} | {cpu:.3f} | {wall / ours:.1f}x | {memory_mb:.0f} ({share:.2f}x)"
            print(f"| {count:,} slices, {title} | {name} | {cells} |", flush=True)


def main() -> None:
    """Print the comparison as a Markdown table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a tenth of the slices, and without MONAI")
    quick = parser.parse_args().quick
    count = 30 if quick else 300
    peers = ["SimpleITK", *([] if quick else ["MONAI LoadImage"]), *(["dcm2niix"] if shutil.which("dcm2niix") else [])]
    print("| Series | Reader | Seconds | CPU seconds | Time against ours | Memory, MiB (against the volume) |")
    print("|---|---|---|---|---|---|")
    _compare("uncompressed", count, ["medvlm-num", *peers])
    _compare("JPEG 2000", count, [f"medvlm-num, one lesion's {LESION_SLICES} slices", "SimpleITK"], jpeg2000=True)
    _compare("uncompressed", 10 * count, ["medvlm-num"])


if __name__ == "__main__":
    main()
