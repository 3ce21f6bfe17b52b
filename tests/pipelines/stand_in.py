"""A threshold measurer that stands in for the model, and small studies for it, to test what lies around the model."""

import csv
import ctypes
import os
import signal
import sys
import time
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from scipy import ndimage

from dicom_tools import Answer, Box, Finding, Measurement, Volume
from dicom_tools.ct_writer import write_ct_series
from dicom_tools.volume import RAS_TO_LPS
from pipelines.batch import Model, run_batch
from tests.pipelines.threshold_measurer import ThresholdMeasurer

BALL_LPS = (6.0, -4.0, 10.0)


def length(name, ends):
    value = float(np.linalg.norm(ends[1] - ends[0]))
    return Measurement(name, value, value - 1, value + 1.5, "mm", tuple(map(tuple, ends.tolist())))


def extents(volume, mask, k, names):
    """Return a mask's lengths along i and j, longest first, through the middle of its bounding box."""
    low, high = (np.array([*bound(np.argwhere(mask), axis=0), k], float) for bound in (np.min, np.max))
    spans = sorted(np.diag(high - low + 1)[:2], key=lambda span: -np.linalg.norm(span * volume.spacing_mm))
    return [
        length(n, volume.to_lps((low + high) / 2 + np.outer([-0.5, 0.5], s))) for n, s in zip(names, spans, strict=True)
    ]


class StandIn:
    """Takes for a lesion what is as dense as the point and ends nearby. An accession number can make it misbehave."""

    model_name = "stand-in"

    def __init__(self, model_hash="a" * 64, *, device=None, log=None):
        self.model_hash, self.log = model_hash or "a" * 64, log

    def _visit(self, volume):
        accession = volume.series.accession_number if volume.series else ""
        if self.log:
            with Path(self.log).open("a") as file:
                print(accession, file=file)
        if accession == "CRASH" or (accession == "CRASH-ONCE" and Path(self.log).read_text().count(accession) == 1):
            os.kill(os.getpid(), signal.SIGKILL)
        if accession == "HANG":
            ctypes.PyDLL(None).sleep(600)  # Holds the interpreter lock, as a stuck decoder does.
        if accession == "BUG":
            raise KeyError(volume.series.patient_name)
        if accession.startswith("SLOW"):
            time.sleep(0.1)

    def measure(self, volume, *, lps, box_lps=None, label="", **further):
        return replace(self.measure_many(volume, [lps])[0], label=label)

    def measure_many(self, volume, points_lps):
        self._visit(volume)
        return self.screen(volume, points_lps)

    locate, lesions_near = ThresholdMeasurer().locate, ThresholdMeasurer().lesions_near

    def screen(self, volume, points_lps):
        return [self._lesion(volume.axial(), volume.point_lps(lps=point)) for point in points_lps]

    def _lesion(self, volume, point):
        i, j, k = np.clip(np.rint(volume.to_voxel(point)).astype(int), 0, np.array(volume.shape) - 1)
        hu = ndimage.uniform_filter(volume.slice(k).astype(np.float32), 3)
        labels, _ = ndimage.label(
            np.abs(hu - hu[i, j]) < (30 if np.median(hu[max(i - 40, 0) : i + 40, j]) > -200 else 430)
        )
        mask, at = labels == labels[i, j], tuple(point.tolist())
        axes = extents(volume, mask, k, ["long axis", "short axis"])
        if hu[i, j] < -500 or axes[0].value > 50:
            return Finding("declined", "there is nothing at the point", confidence=0.0, point_lps=at)
        centre, half = np.mean(axes[0].endpoints_lps, axis=0), axes[0].value / 2
        box = Box(tuple((centre - half).tolist()), tuple((centre + half).tolist()), (1.0, 1.0, 1.0))
        area = float(mask.sum() * volume.spacing_mm[:2].prod())
        area = Measurement("area", area, 0.9 * area, 1.1 * area, "mm2")
        return Finding("measured", "", "lesion", "", 0.99, at, int(k), volume.sources[k], *axes, area, box)

    def ask(self, volume, text):
        self._visit(volume)
        if "body" not in text:
            return Answer("declined", "I was not trained for that.", reason="an unknown question")
        volume = volume.axial()
        k = volume.shape[2] // 2
        labels, _ = ndimage.label(volume.slice(k) > -500)
        sizes = extents(volume, labels == np.bincount(labels[labels > 0]).argmax(), k, ["width", "depth"])
        place = {"kind": "body", "key_slice": k, "image": volume.sources[k]}
        finding = Finding("measured", site="body", others=tuple(sizes), **place)
        return Answer("measured", "It is so wide.", tuple(sizes), findings=(finding,), **place)

    def survey(self, volume):
        return [self.ask(volume, "body")]


@dataclass(frozen=True)
class StandInModel(Model):
    """`name` is the hash, and `log` a file that gets the accession number of each study that is measured."""

    log: str | None = None

    modules = ("tests.pipelines.stand_in", "pipelines.outputs.study_files")

    def load(self):
        return StandIn(self.name, log=self.log)


def ball_volume(diameter_mm=12, *, spacing_mm=(1, 1, 2), shape=(64, 56, 11)):
    """A ball of soft tissue in lung, at BALL_LPS."""
    affine_lps = np.diag([*spacing_mm, 1.0])
    affine_lps[:3, 3] = np.subtract(BALL_LPS, np.multiply(spacing_mm, np.array(shape) // 2 + (3, -2, 0)))
    points = np.moveaxis(np.indices(shape), 0, -1) * spacing_mm + affine_lps[:3, 3]
    hu = np.where(np.linalg.norm(points - BALL_LPS, axis=-1) <= diameter_mm / 2, 40, -850)
    return Volume(hu.astype(np.int16), RAS_TO_LPS @ affine_lps)


def write_study(root, accession, diameter_mm=12, **tags):
    tags = {"patient_id": f"ID-{accession}", "patient_name": "Zzyzx^Quentin", "accession_number": accession, **tags}
    return write_ct_series(ball_volume(diameter_mm), root / f"folder-{accession}", **tags)


def write_worklist(path, accessions, label="ball"):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([["study", "x", "y", "z", "label"], *([a, *BALL_LPS, label] for a in accessions)])
    return path


def read_rows(path):
    with path.open(newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


if __name__ == "__main__":  # ROOT OUT WORKLIST: a batch for tests to kill.
    run_batch(sys.argv[1], sys.argv[2], worklist=sys.argv[3], model=StandInModel(), workers=2)
