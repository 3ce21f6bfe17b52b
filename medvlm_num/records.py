"""Training and evaluation records: one JSON object per line, as `medvlm data` writes them."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

import nibabel
import numpy as np
from pydantic import ConfigDict, NonNegativeInt, with_config

from dicom_tools import InputError, Volume, read_volume
from medvlm_num.files import replacing
from medvlm_num.sites import SITES
from medvlm_num.validation import validated

FORMAT = 1
FILE_NAME = "records.jsonl"
KINDS = ("lesion", "vessel", "structure", "scan", "conversation")
SPLITS = ("train", "calibration", "val", "test")
DOUBTFUL = 255


@with_config(ConfigDict(extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True))
@dataclass(frozen=True)
class Record:
    """One labelled thing in one scan, which is one line of records.jsonl.

    Attributes:
        case, patient: Names for the record and for its patient.
        split: "train", "calibration", "val" or "test". Calibration patients set the intervals and the cut-offs.
        kind: A "lesion" is measured from a point, a "vessel" on the slice of its point, and a "structure" by its name.
            A "conversation" is a question and its answer. A "scan" lends backgrounds to drawn lesions, and
            outside its mask it gives examples of normal anatomy.
        image, series: The scan, as `read_volume` takes them.
        name: A structure's name, or the kind of lesion by which an evaluation groups this one.
        mask: A NIfTI file on the scan's grid. The mask of a "scan" marks its lesions, and marks with 255 what is
            neither surely lesion nor surely normal.
        mask_value: The object's value in the mask. By default the object is all that is not zero.
        slices: The axial slices, from 0, on which a structure is labelled. By default all are. Where its mask is
            empty on one of them, it is absent there.
        point_lps, long_mm, short_mm: A point inside a lesion, and its true axes. By default they come from the mask.
        reader_long_mm: Each reader's own long axis.
        question, answer: The text of a conversation.
        site: Where a lesion lies, as `Finding.site` names it. It is empty if that is not known.
        words: What the report says of a lesion.
        labelled_by: Who drew the mask: "people" or "model". Empty if unknown, or if it is a plain shape through marks.
    """

    case: str
    patient: str = field(repr=False)
    split: str
    kind: str
    image: str
    series: str | None = None
    name: str = ""
    mask: str | None = None
    mask_value: int | None = None
    slices: list[NonNegativeInt] | None = None
    point_lps: list[float] | None = None
    long_mm: float | None = None
    short_mm: float | None = None
    reader_long_mm: list[float] | None = None
    question: str = field(default="", repr=False)
    answer: str = field(default="", repr=False)
    site: str = ""
    words: str = field(default="", repr=False)
    labelled_by: str = ""

    def __post_init__(self) -> None:
        for name, allowed in (("kind", KINDS), ("split", SPLITS)):
            if getattr(self, name) not in allowed:
                raise InputError(f"{name} is {getattr(self, name)!r}, not one of {', '.join(allowed)}")
        if self.site not in ("", *SITES):
            raise InputError(f"site is {self.site!r}, not one of {', '.join(SITES)}")

    def read_scan(self) -> Volume:
        """Read the scan, with axial slices."""
        return read_volume(self.image, series=self.series).axial()

    def read_mask(self, scan: Volume) -> Volume:
        """Read the object's mask as 0 and 1, and check that it lies on the grid of `scan`."""
        if not self.mask:
            raise InputError(f"case {self.case} has no mask")
        stored = nibabel.Nifti1Image.from_filename(self.mask)
        values = np.asanyarray(stored.dataobj).reshape((*stored.shape, 1)[:3], order="F")
        inside = values != 0 if self.mask_value is None else values == self.mask_value
        mask = Volume(inside.view(np.uint8), stored.affine).axial()
        if mask.shape != scan.shape or not np.allclose(mask.affine, scan.affine, atol=0.02):
            raise InputError(f"the mask of case {self.case} is not on its scan's grid")
        return mask


def write_records(records: Iterable[Record], folder: str | os.PathLike[str]) -> Path:
    """Write `records.jsonl`. Files inside the folder get relative paths, so that it can be moved."""
    path = Path(folder).resolve() / FILE_NAME
    with replacing(path) as partial, partial.open("w", encoding="utf-8") as file:
        for record in records:
            stored = {key: value for key, value in asdict(record).items() if value not in (None, "")}
            for key in {"image", "mask"} & stored.keys():
                target = Path(stored[key]).resolve()
                stored[key] = str(target.relative_to(path.parent) if target.is_relative_to(path.parent) else target)
            file.write(json.dumps({"format": FORMAT, **stored}) + "\n")
    return path


def read_records(path: str | os.PathLike[str] | None, split: str | None = None) -> list[Record]:
    """Read a records file, or the one in a folder, and keep one split if it is named.

    Raises:
        InputError: If a line is not a record, or a patient is in two splits.
    """
    if path is None:
        raise InputError("give --dataset_dir, a folder of records that `medvlm data` made")
    file = Path(path) / FILE_NAME if Path(path).is_dir() else Path(path)
    if not file.is_file():
        raise InputError(f"there are no records at {path}: make them with `medvlm data`")
    records, splits = [], dict[str, str]()
    for number, line in enumerate(file.read_bytes().splitlines(), 1):
        if not line.strip():
            continue
        try:
            stored = dict(json.loads(line))
            if (version := stored.pop("format", None)) != FORMAT:
                raise InputError(f"its format is {version}, and this release reads format {FORMAT}")
            record = validated(Record, stored, what="field")
        except (TypeError, ValueError) as error:
            raise InputError(f"{file}, line {number}, is not a record: {error}") from None
        if splits.setdefault(record.patient, record.split) != record.split:
            raise InputError(f"{file}, line {number}: this patient is in {splits[record.patient]} and {record.split}")
        mask = record.mask and str(file.parent / record.mask)
        records.append(replace(record, image=str(file.parent / record.image), mask=mask))
    return [record for record in records if split in (None, record.split)]
