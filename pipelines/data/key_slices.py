"""The catalogue's DeepLesion key slices: 8-bit pictures of 0 to 255 HU, with calipers or the box round them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from zipfile import BadZipFile

import cv2
import numpy as np
from tqdm import tqdm

from dicom_tools import InputError, Volume
from medvlm_num.records import Record
from medvlm_num.text import Row, Table
from pipelines.data.collection import Collection, Scan, filled, outline_through, regions_of
from pipelines.data.sites import site_of
from pipelines.data.splits import drawn_split, stated_split

NAME, FULL_HU_NAME = "DeepLesion", "DeepLesion in full HU"
PATIENT_PREFIX = "DeepLesion-"
OUTLINES_FILE, STEPS_PER_PIXEL = "key_slices.npz", 16
# The table's coordinates less this, in x and in y, put the calipers' ends where the edges are sharpest.
OFFSET_PX = 0.7
_QUARTERS = np.array([[-1, 0], [1, 0], [0, -1], [0, 1]])


@dataclass(frozen=True)
class Bookmark:
    """What a radiologist left of a lesion, as (x, y) with pixel centres at whole numbers.

    Attributes:
        box: The two corners of the box round the calipers.
        ends: The long axis's two ends and then the short's, if they are known.
        axes_mm: Their lengths, if they are known.
    """

    box: np.ndarray
    ends: np.ndarray | None
    axes_mm: tuple[float, float] | None
    pixel_mm: float

    @classmethod
    def from_row(cls, row: Row) -> Bookmark:
        box = _points(row, "box", 2)
        if (box[1] <= box[0]).any():
            raise row.error("box", "its second corner must lie below and to the right of its first")
        ends = _points(row, "calipers", 4) if row["calipers"] else None
        if ends is not None and not (ends[::2] != ends[1::2]).any(1).all():
            raise row.error("calipers", "one has no length")
        axes_mm = (_length_mm(row, "long_mm"), _length_mm(row, "short_mm")) if row["long_mm"] else None
        return cls(box, ends, axes_mm, _length_mm(row, "pixel_mm"))

    def plain_outline(self) -> np.ndarray:
        """Quarter ellipses through the calipers' ends, or the ellipse in the box."""
        ends = self.box.mean(0) + _QUARTERS * np.ptp(self.box, axis=0) / 2 if self.ends is None else self.ends
        return outline_through(ends[:2], ends[2:])


def _length_mm(row: Row, column: str) -> float:
    if (value := row.number(column, unit="mm")) is None or value <= 0:
        raise row.error(column, "it must be a length above 0")
    return value


def _points(row: Row, column: str, count: int) -> np.ndarray:
    try:
        return np.asarray_chkfinite(row.text(column).replace(",", ".").split(), float).reshape(count, 2) - OFFSET_PX
    except ValueError:
        raise row.error(column, f"it is not {2 * count} numbers with spaces between them") from None


def cases(table: Table) -> Iterator[tuple[str, Row]]:
    """Yield each row with its case: the picture's name, and its number among that picture's lesions."""
    seen: Counter[str] = Counter()
    for row in tqdm(table.rows, unit="lesion", disable=None):
        stem = Path(row.text("image")).stem
        seen[stem] += 1
        yield f"{stem}_{seen[stem]}", row


def read_picture(row: Row, root: Path) -> np.ndarray:
    """Read a row's picture as HU, [row, column]."""
    path = root / "deeplesion_8bit" / row.text("image")
    data = np.fromfile(path, np.uint8) if path.is_file() else np.empty(0, np.uint8)
    if (picture := cv2.imdecode(data, cv2.IMREAD_GRAYSCALE) if len(data) else None) is None:
        raise row.error("image", "the folder deeplesion_8bit holds no such picture, or it is damaged")
    return picture.astype(np.int16)


def write_outlines(polygons: dict[str, np.ndarray], folder: Path) -> None:
    """Save each case's polygon [corners, 2]. All have as many corners."""
    corners = np.rint(np.array(list(polygons.values())) * STEPS_PER_PIXEL).astype(np.int16)
    np.savez_compressed(folder / OUTLINES_FILE, cases=list(polygons), corners=corners)


def _read_outlines(folder: Path | None) -> dict[str, np.ndarray]:
    if folder is None or not (folder / OUTLINES_FILE).is_file():
        return {}
    try:
        with np.load(folder / OUTLINES_FILE) as stored:
            return dict(zip(stored["cases"].tolist(), stored["corners"] / STEPS_PER_PIXEL, strict=True))
    except (BadZipFile, EOFError, KeyError, ValueError):
        raise InputError(f"{OUTLINES_FILE} is damaged: make it again with `python -m labelling.key_slices`") from None


def add_key_slices(into: Collection, table: Table, root: Path) -> None:
    """Add each lesion on its one slice, with its outline if there is one, and otherwise with a plain shape."""
    outlines, scans = _read_outlines(into.choices.outlines), dict[str, Scan]()
    for case, row in cases(table):
        marks, slice_mm = Bookmark.from_row(row), _length_mm(row, "slice_mm")
        if row["image"] not in scans:
            patient = f"{PATIENT_PREFIX}{row.text('patient').zfill(6)}"  # A spreadsheet drops the leading zeros.
            affine = np.diag([-marks.pixel_mm, -marks.pixel_mm, slice_mm, 1])
            volume = Volume(read_picture(row, root).T[..., None], affine)
            scans[row["image"]] = into.stored(Scan(volume, case, patient, stated_split(row) or drawn_split(patient)))
        scan, polygon = scans[row["image"]], outlines.get(case, marks.plain_outline())
        if (polygon.min(0) > marks.box.mean(0)).any() or (polygon.max(0) < marks.box.mean(0)).any():
            raise row.error("box", "the lesion's outline or calipers lie elsewhere")
        mask = filled(polygon, scan.volume.shape)
        if not (region := next(regions_of(scan.volume, mask), None)):
            raise row.error("box", "it holds no pixel of the picture")
        tags = [" ".join(tag.split()) for tag in row["tags"].split(";") if tag.strip()]
        record = Record(
            f"deeplesion_{case}",
            scan.patient,
            scan.split,
            "lesion",
            scan.image,
            name=NAME,
            mask=into.save("masks", mask, scan.volume.affine, stem=f"deeplesion_{case}"),
            point_lps=region.point_lps.tolist(),
            long_mm=marks.axes_mm[0] if marks.axes_mm else None,
            short_mm=marks.axes_mm[1] if marks.axes_mm else None,
            site=site_of(", ".join(tags)),
            words=", ".join(tags),
            labelled_by="model" if case in outlines else "",
        )
        into.records.append(record)


def in_full_hu(record: Record) -> Record:
    """Group a lesion of lesions.csv if it is DeepLesion's. Those shaped the first model, so they are no test."""
    if not record.patient.startswith(PATIENT_PREFIX):
        return record
    return replace(record, name=FULL_HU_NAME, split="val" if record.split == "test" else record.split)
