"""Training on conversations alone, of which there may be more than memory holds, as in CT-RATE."""

from __future__ import annotations

import hashlib
import os
import zlib
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np
from torch.utils.data import Dataset

from dicom_tools import InputError
from medvlm_num.model.prompt import NUM, Prompt
from medvlm_num.records import Record, read_records
from medvlm_num.settings import Settings
from medvlm_num.tasks.measuring.conversation import conversation_prompt
from medvlm_num.text import join_numbers, split_numbers

CALIBRATION_PERCENT = 5


def conversation_splits(dataset_dir: str | os.PathLike[str] | None) -> dict[str, list[Record]]:
    """Return the conversations of "train", "calibration" and "val".

    If no patient is set aside for calibration, one in twenty of the training patients is.
    """
    talks = [record for record in read_records(dataset_dir) if record.kind == "conversation"]
    splits = {name: [record for record in talks if record.split == name] for name in ("train", "calibration", "val")}
    for name in ("train", "val"):
        if not splits[name]:
            raise InputError(f"the {name} split has no conversation: give `medvlm data` both splits' JSON files")
    patients = {record.patient for record in splits["train"]}
    held = {patient for patient in patients if zlib.crc32(patient.encode()) % 100 < CALIBRATION_PERCENT}
    if not splits["calibration"] and held != patients:
        splits["calibration"] = [record for record in splits["train"] if record.patient in held]
        splits["train"] = [record for record in splits["train"] if record.patient not in held]
    return splits


@lru_cache(maxsize=2)
def _shuffled(count: int, seed: int, turn: int) -> np.ndarray:
    return np.random.default_rng([seed, turn]).permutation(count)


class ConversationExamples(Dataset):
    """Every record once, in a seeded order, and then again in another. A scan is read when its example is drawn.

    A number outside the codec's range, such as a volume in millilitres, is taught as the text that it was.
    """

    def __init__(self, records: Sequence[Record], settings: Settings, seed: int = 0) -> None:
        self.records, self.settings, self.seed = records, settings, seed
        digest = hashlib.sha256()
        for record in records:
            digest.update(repr((record.case, record.question, record.answer)).encode())
        self.fingerprint = digest.hexdigest()

    def __getitem__(self, index: int) -> Prompt:
        turn, place = divmod(index, len(self.records))
        record = self.records[_shuffled(len(self.records), self.seed, turn)[place]]
        try:
            prompt, _ = conversation_prompt(record.read_scan(), record.question, self.settings.views)
        except InputError as error:
            raise InputError(f"case {record.case}: {error}") from None
        template, values = split_numbers(record.answer)
        answer, *pieces = template.split(NUM)
        kept = []
        for value, piece in zip(values, pieces, strict=True):
            if self.settings.codec.low <= value <= self.settings.codec.high:
                answer += NUM + piece
                kept.append(float(value))
            else:
                answer += join_numbers(NUM + piece, [value])
        return replace(prompt, answer=answer, answer_values=tuple(kept))
