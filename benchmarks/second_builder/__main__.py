"""Build the second set: `python -m benchmarks.second_builder CT_FOLDER RECORDS --out DIR`.

RECORDS is what `medvlm data CT_FOLDER --outlines labelling/outlines` writes. DIR gets Task1.json to Task8.json with
their images, the same questions in other words under `paraphrased`, and contact sheets under `sheets`.
"""

from __future__ import annotations

import argparse
import json
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageDraw

from benchmarks.second_builder.material import Material
from benchmarks.second_builder.phrases import word
from benchmarks.second_builder.shots import Unfair
from benchmarks.second_builder.tasks import TASKS, Draft

MAX_DRAWS = 500
TILE_PX, SHEET_COLUMNS = 140, 7


def draw(rng: Generator, material: Material, task: str, kind: str) -> Draft:
    """Draw until the question is fair."""
    for _ in range(MAX_DRAWS):
        with suppress(Unfair):
            return TASKS[task][0](rng, material, kind)
    raise SystemExit(f"the records hold nothing to make {task} questions of the kind {kind!r} from")


def contact_sheet(drafts: list[Draft]) -> Image.Image:
    """Show each question's two pictures that matter, with the answer in green."""
    sheet = Image.new("RGB", (SHEET_COLUMNS * (2 * TILE_PX + 6), -(-len(drafts) // SHEET_COLUMNS) * TILE_PX), "navy")
    for index, draft in enumerate(drafts):
        holder = 1 if draft.image is None else draft.image
        given, asked = (
            Image.fromarray(draft.pictures[n]).convert("RGB") for n in (draft.crop or int(holder == 0), holder)
        )
        ImageDraw.Draw(asked).rectangle(draft.answer, outline="lime", width=2)
        x, y = index % SHEET_COLUMNS * (2 * TILE_PX + 6), index // SHEET_COLUMNS * TILE_PX
        for column, tile in enumerate((given, asked)):
            tile.thumbnail((TILE_PX, TILE_PX))
            sheet.paste(tile, (x + column * TILE_PX, y))
        ImageDraw.Draw(sheet).text((x, y), f"{index} {draft.thing.name}", "yellow")
    return sheet


def build(material: Material, out: Path, *, per_task: int, seed: int) -> None:
    """Write the set. A question depends only on the seed, its task and its place."""
    for number, (task, (_, kinds)) in enumerate(TASKS.items(), 1):
        for folder in (f"Task{number}", "paraphrased", "sheets"):
            (out / folder).mkdir(parents=True, exist_ok=True)
        drafts, plain, free = [], [], []
        for index in range(per_task):
            rng, kind = np.random.default_rng([seed, number, index]), kinds[index % len(kinds)]
            drafts.append(draft := draw(rng, material, task, kind))
            paths = [f"Task{number}/{index:04}_{n + 1}.png" for n in range(len(draft.pictures))]
            for path, picture in zip(paths, draft.pictures, strict=True):
                Image.fromarray(picture).save(out / path, compress_level=1)
            asked = draft.crop or (draft.image or 0) + 1
            texts = word(rng, task, count=len(paths), number=asked, box=draft.quoted, name=draft.thing.name)
            record: dict[str, Any] = {
                "task": task,
                "answer": draft.answer,
                "answer_image": None if draft.image is None else draft.image + 1,
                "size": draft.pictures[draft.image or 0].shape[1::-1],
                "kind": kind,
                "patient": draft.thing.scan.patient,
                "modality": draft.thing.scan.modality,
            }
            plain.append(record | {"images": paths, "question": texts[0]})
            free.append(record | {"images": [f"../{path}" for path in paths], "question": texts[1]})
        for folder, records in ((out, plain), (out / "paraphrased", free)):
            (folder / f"Task{number}.json").write_text(json.dumps(records, indent=1), encoding="utf-8")
        contact_sheet(drafts).save(out / "sheets" / f"Task{number}.png", compress_level=1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ct", type=Path)
    parser.add_argument("records", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--per-task", type=int, default=56)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    build(Material(args.ct, args.records), args.out, per_task=args.per_task, seed=args.seed)
    print(f"Wrote {args.per_task * len(TASKS)} questions and their paraphrases to {args.out}.")


if __name__ == "__main__":
    main()
