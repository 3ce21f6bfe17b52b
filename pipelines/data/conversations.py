"""Questions and answers about scans, in the JSON that CT-RATE and LLaVA use."""

from __future__ import annotations

import re
from collections import defaultdict
from functools import cache
from itertools import pairwise
from pathlib import Path

from dicom_tools import InputError
from medvlm_num.text.json_files import read_json_records
from pipelines.data.collection import Collection
from pipelines.data.masks import stem
from pipelines.data.splits import drawn_split, pseudonym

MAX_FILE_MB = 4096
_TAGS = re.compile(r"<(?:image|long_answer|short_answer|multiple_choice|report_generation)>")
_CT_RATE_NAME = re.compile(r"(train|valid)_\d+(?=_[a-z]+_\d+$)")
_ASKERS, _ANSWERERS = ("human", "user"), ("gpt", "assistant")


def add_conversations(into: Collection, path: Path, root: Path) -> None:
    """Add each question with the answer that follows it. A scan is found by its path, or by its name under `root`."""

    @cache
    def files_by_name() -> dict[str, list[Path]]:
        found = defaultdict(list)
        for file in root.rglob("*.nii*"):
            found[file.name].append(file)
        return found

    for number, item in enumerate(read_json_records(path, max_mb=MAX_FILE_MB, what=path.name), 1):
        try:
            listed = root / item["image"].replace("\\", "/")
            turns = [(turn["from"].casefold(), _TAGS.sub("", turn["value"]).strip()) for turn in item["conversations"]]
        except (AttributeError, KeyError, TypeError):
            raise InputError(f"{path.name}, item {number}, needs image, and conversations of from and value") from None
        images = [listed] if listed.exists() else files_by_name().get(listed.name, [])
        if len(images) > 1:
            raise InputError(f"{path.name}, item {number}: several scans have that name; choose a folder with --images")
        if not images:
            into.left_out["conversations whose scan is not under the file's folder or --images"] += 1
            continue
        case = stem(listed)
        known = _CT_RATE_NAME.match(case)
        patient = pseudonym(str(item.get("patient") or (known[0] if known else item["image"])))
        split = {"train": "train", "valid": "val"}[known[1]] if known else drawn_split(patient)
        pairs = [(q, a) for (asker, q), (other, a) in pairwise(turns) if asker in _ASKERS and other in _ANSWERERS]
        into.left_out["conversations without a question and its answer"] += not any(map(all, pairs))
        for question, answer in filter(all, pairs):
            into.add(case, patient, split, "conversation", str(images[0]), question=question, answer=answer)
