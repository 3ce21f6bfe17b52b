"""A patient on two dates, an exact stand-in for the model, and a server for them."""

import json
import sys
import threading
import urllib.error
import urllib.request
from contextlib import closing, contextmanager
from dataclasses import replace

import numpy as np
from scipy import ndimage

from dicom_tools import Box, Finding, Measurement, Outline, Volume
from dicom_tools.ct_writer import write_ct_series
from dicom_tools.mask_geometry import measure_mask
from dicom_tools.volume import RAS_TO_LPS
from pipelines.results import ResultFolder
from pipelines.view import Desk, Server
from tests.pipelines.stand_in import StandIn, length

DATES = ("2024-01-01", "2024-04-01")
SHAPE, SPACING_MM = (128, 96, 21), (1, 1, 2)
# The scan's middle is the origin, so x and y are also millimetres from the middle of the screen.
MASS, NODE, SATELLITE, AIR = (-25.5, 0.5, 0), (30.5, 10.5, 0), (-25.5, 22.5, 0), (30.5, -30.5, 0)
DIAMETERS_MM = {DATES[0]: {MASS: 30, NODE: 20, SATELLITE: 6}, DATES[1]: {MASS: 20, NODE: 14, SATELLITE: 6}}


def scan(balls, hu=40):
    affine_lps = np.diag([*SPACING_MM, 1.0])
    affine_lps[:3, 3] = -(np.array(SHAPE) - 1) / 2 * SPACING_MM
    points = np.moveaxis(np.indices(SHAPE), 0, -1) * SPACING_MM + affine_lps[:3, 3]
    inside = np.any([np.linalg.norm(points - at, axis=-1) < mm / 2 for at, mm in balls.items()], axis=0)
    return Volume(np.where(inside, hu, -850).astype(np.int16), RAS_TO_LPS @ affine_lps)


def write_patient(root, patient_id="P-1", name="Zzyzx^Quentin"):
    for date, balls in DIAMETERS_MM.items():
        tags = {"patient_id": patient_id, "patient_name": name, "study_date": date, "description": "Portal venous"}
        write_ct_series(scan(balls), root / patient_id / date, series_number=2, **tags)
    return root


class Outliner(StandIn):
    """A lesion is the dense parts that hold its points, less those that hold an excluded one."""

    def measure(self, volume, *, lps, include_lps=(), exclude_lps=(), label="", **_):
        labels, _ = ndimage.label(volume.hu > -400)
        own, *parts = (
            labels[tuple(np.rint(volume.to_voxel(p)).astype(int))] for p in (lps, *include_lps, *exclude_lps)
        )
        at, kept = tuple(map(float, lps)), {own, *parts[: len(include_lps)]} - {0, *parts[len(include_lps) :]}
        if not own:
            return Finding("declined", "there is nothing at the point", point_lps=at)
        mask = np.isin(labels, list(kept))
        shape, mm3 = measure_mask(mask, volume.affine), float(mask.sum() * volume.spacing_mm.prod())
        return Finding(
            "measured",
            label=label,
            confidence=0.99,
            point_lps=at,
            key_slice=shape.key_slice,
            image=volume.sources[shape.key_slice],
            long_axis=length("long axis", shape.long_axis_lps),
            short_axis=length("short axis", shape.short_axis_lps),
            box=Box(tuple(shape.min_lps.tolist()), tuple(shape.max_lps.tolist()), (1.0, 1.0, 1.0)),
            site="lung",
            volume=Measurement("volume", mm3, 0.9 * mm3, 1.1 * mm3, "mm3"),
            outline=Outline.of(mask, volume.affine),
        )

    def screen(self, volume, points_lps):
        return [self.measure(volume, lps=point) for point in points_lps]

    def survey(self, volume):
        (answer,) = super().survey(volume)
        outline = self.measure(volume, lps=MASS).outline
        return [replace(answer, findings=(replace(answer.findings[0], outline=outline),))]


@contextmanager
def serving(root, out, delivery=None):
    """Yield a server that runs in a thread, with its `desk`."""
    with ResultFolder(out, inputs=root) as folder, closing(Desk(root, folder, Outliner(), delivery)) as desk:
        server = Server(desk, 0)
        server.desk = desk
        (thread := threading.Thread(target=server.serve_page)).start()
        try:
            yield server
        finally:
            server.should_exit = True
            thread.join()


def call(url, body=None, **headers):
    """Return a reply's status and its content, as data if it is JSON."""
    data = body if isinstance(body, bytes | None) else json.dumps(body).encode()
    request = urllib.request.Request(url, data, {"Content-Type": "application/json", **headers})
    try:
        reply = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request)
    except urllib.error.HTTPError as error:
        reply = error
    with reply:
        content = reply.read()
        return reply.status, json.loads(content) if "json" in reply.headers["Content-Type"] else content


def study_keys(link):
    """Wait for the listing, and return the studies' keys in order of patient and date."""
    while not (rows := call(f"{link}api/list")[1])["listed"]:
        pass
    return [row["key"] for row in sorted(rows["studies"], key=lambda row: (row["patient"], row["date"]))]


def edit(link, key, action, **details):
    """Make an edit as a reader who has seen everything."""
    version = call(f"{link}api/studies/{key}/patient")[1]["version"]
    return call(f"{link}api/studies/{key}/edits", {"action": action, "author": "Ann", "expect": version, **details})


if __name__ == "__main__":  # The arguments of `medvlm view`: a server for tests to kill.
    from pipelines.cli import main, view

    view.load_model = lambda _: Outliner()
    sys.exit(main(["view", *sys.argv[1:]]))
