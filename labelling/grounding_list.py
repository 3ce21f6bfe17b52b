"""Write the list that, beside the records, the grounding model learns from: what records cannot hold.

Run `python -m labelling.grounding_list CT_FOLDER RECORDS LIST.csv`.

It has the volumes with all their labels, the sarcomas in CT, MR and PET, DeepLesion's follow-up pairs, and
scikit-image's sample pictures. Patients keep the splits that the records give them.
"""

from __future__ import annotations

import argparse
from collections.abc import Iterator, Sequence
from importlib.resources import files
from pathlib import Path

import numpy as np

from medvlm_num.records import Record, read_records
from medvlm_num.text.tables import read_table, write_table

COLUMNS = ("image", "labels", "label", "modality", "patient", "absent", "split")
PHOTOS = {  # The second task builder has pictures of its own, which must stay out of this list.
    "train": "astronaut.png rocket.jpg motorcycle_left.png hubble_deep_field.jpg "
    "camera.png brick.png grass.png cell.png",
    "calibration": "gravel.png moon.png",
    "val": "coins.png clock_motion.png",
}
# The sarcomas lie in limbs, buttocks and the pelvis, and are cropped closely.
FAR_FROM_SARCOMAS = (
    "liver; spleen; stomach; pancreas; gallbladder; kidney; kidneys; left kidney; right kidney; lung; lungs; "
    "left lung; right lung; heart; trachea; aorta; ascending aorta; descending aorta; abdominal aorta; aortic arch; "
    "vena cava; inferior vena cava; pulmonary artery; main pulmonary artery; vertebra"
)


def volumes(folder: Path) -> Iterator[dict[str, object]]:
    for row in read_table(folder / "volumes.csv", required=["image"]):
        if row["labels"]:
            yield {"image": folder / row["image"], "labels": folder / row["labels"], "split": row["split"]}


def sarcomas(folder: Path, records: Sequence[Record]) -> Iterator[dict[str, object]]:
    for record in records:
        if record.kind == "lesion" and "sarcoma" in record.name:
            same = {"label": record.name, "patient": record.patient, "absent": FAR_FROM_SARCOMAS, "split": record.split}
            yield {"image": record.image, "labels": record.mask, **same}
            for modality in ("MR", "PET"):
                stem = folder / "sarcomas_mr_pet" / f"{record.case}_{modality.lower()}"
                yield {"image": f"{stem}.nii.gz", "labels": f"{stem}_mask.nii.gz", "modality": modality, **same}


def follow_ups(folder: Path, records: Sequence[Record]) -> Iterator[dict[str, object]]:
    lesions = [record for record in records if record.kind == "lesion" and record.mask]
    for pair in read_table(folder / "deeplesion_pairs.csv", required=["image_a", "image_b"]):
        for side in "ab":
            on_slice = [r for r in lesions if r.case.startswith(f"deeplesion_{Path(pair[f'image_{side}']).stem}_")]
            middle = np.array(pair[f"calipers_{side}"].split(), float).reshape(4, 2).mean(0)
            scan = on_slice[0].read_scan()
            record = min(on_slice, key=lambda r: np.linalg.norm(scan.to_voxel(r.point_lps)[:2] - middle))
            row = {"image": record.image, "labels": record.mask, "label": "lesion", "split": record.split}
            yield row | {"patient": f"pair {pair.line}"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("ct_folder", "records", "list"):
        parser.add_argument(name, type=lambda text: Path(text).resolve())
    args = parser.parse_args()
    records = read_records(args.records)
    rows = [*volumes(args.ct_folder), *sarcomas(args.ct_folder, records), *follow_ups(args.ct_folder, records)]
    for split, names in PHOTOS.items():
        rows += [
            {"image": files("skimage") / "data" / name, "modality": "photo", "split": split} for name in names.split()
        ]
    with args.list.open("w", encoding="utf-8", newline="") as file:
        write_table(file, COLUMNS, [dict.fromkeys(COLUMNS, "") | row for row in rows])


if __name__ == "__main__":
    main()
