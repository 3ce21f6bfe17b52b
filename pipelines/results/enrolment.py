"""Which stored study a scan is, and which patient's."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from dicom_tools import Series
from medvlm_num.study.identity import difference, of_patient
from pipelines.results.database import Database
from pipelines.results.record import StudyId, digest, to_json

SAMPLE_BYTES, SAMPLES = 1 << 14, 16  # Of a volume file, to know it again. Reading all would take a batch hours.

_DATA_FILE = re.compile(rb"(?im)^(?:ElementDataFile\s*=|data ?file:)[ \t]*(.+?)\s*$")


def companions(path: Path) -> list[Path]:
    """Return the other files on which a volume file's values depend: its calibration, and its detached voxels."""
    files = [path.with_name(f"{path.name}.calibration.json")]
    if path.suffix.lower() in (".mhd", ".nhdr") and path.is_file():
        with path.open("rb") as file:
            header = file.read(SAMPLE_BYTES * SAMPLES)
        if named := _DATA_FILE.search(header):
            name = os.fsdecode(named[1])
            if name.upper().startswith("LIST"):
                return files + [path.parent / os.fsdecode(n.strip()) for n in header[named.end() :].splitlines()]
            files += sorted(path.parent.glob(re.sub(r"%\d*d", "*", name.split()[0]))) if "%" in name else []
            files.append(path.parent / name)
    return files


def content_of(path: str) -> str:
    """Digest the size of a volume file and its companions, and samples from all through them. DICOM gives ""."""
    parts: list[Any] = []
    try:
        for name in filter(os.path.isfile, [Path(path), *companions(Path(path))] if Path(path).is_file() else []):
            with name.open("rb") as file:
                parts.append(size := name.stat().st_size)
                for n in range(SAMPLES + 1):
                    file.seek(max(0, size - SAMPLE_BYTES) * n // SAMPLES)
                    parts.append(file.read(SAMPLE_BYTES).hex())
    except OSError:  # Reading it for its pixels will say why.
        return ""
    return digest(parts) if parts else ""


def stored_study(db: Database, key: str) -> tuple[StudyId, Series, str, dict[str, tuple[float, ...]]] | None:
    """Return a study with what its headers said, and the content and the supplied values that it had last."""
    for patient, uid, accession, date, patient_id, said, path, content, supplied in db.rows(
        """SELECT s.patient, uid, accession, date, patient_id, said, path, content, supplied
        FROM studies s JOIN places p USING (study) WHERE study = ? ORDER BY p.id DESC LIMIT 1""",
        key,
    ):
        study = StudyId(key, os.fsdecode(path), uid, accession, patient_id, date, patient)
        return (
            study,
            Series(**json.loads(said)),
            content,
            {name: tuple(given) for name, given in json.loads(supplied).items()},
        )
    return None


def identify(db: Database, identity: Series, path: str, content: str) -> str:
    """Return the key that a study has, or would get. One without a UID is known by its path, or else its content."""

    def fits(key: str) -> bool | None:
        if not (stored := stored_study(db, key)):
            return None
        study, said, *_ = stored
        same = (study.patient, study.uid, study.date) == (identity.patient_id, identity.study_uid, identity.study_date)
        return same and not difference(said, identity) and (bool(study.uid) or _same_file(study.path, path))

    if not identity.study_uid:
        for (key,) in db.rows("SELECT study FROM places WHERE path = ? ORDER BY id DESC", os.fsencode(path)):
            if fits(key):
                return key
        for (key,) in db.rows("SELECT study FROM places WHERE content = ? ORDER BY id", content) if content else ():
            stored = stored_study(db, key)
            if (
                stored
                and stored[2] == content
                and (_same_file(stored[0].path, path) or not Path(stored[0].path).exists())
            ):
                return key
    key = digest(identity.patient_id, identity.study_uid or (path, identity.study_date))
    while fits(key) is False:  # Anonymisers repeat UIDs and IDs.
        key = digest(key)
    return key


def _same_file(first: str, second: str) -> bool:
    return first == second or os.path.realpath(first) == os.path.realpath(second)


def enrol(
    db: Database, key: str, identity: Series, path: str, content: str, supplied: Mapping[str, Any] | None
) -> StudyId:
    """Add a study if it is new, and note where it now lies. Without `supplied`, what was given before still holds."""
    if stored := stored_study(db, key):
        study, _, had, given = stored
        patient, supplied = study.patient_key, given if supplied is None else supplied
        if (study.path, had, to_json(given)) == (path, content, to_json(supplied)):
            return study
    else:
        patient = _patient_of(db, key, identity)
        said = identity.patient_id, to_json(of_patient(identity))
        db.insert("studies", key, patient, identity.study_uid, identity.accession_number, identity.study_date, *said)
    db.insert("places", db.next_id(patient, key)[0], patient, key, os.fsencode(path), content, to_json(supplied or {}))
    uid, accession = identity.study_uid, identity.accession_number
    return StudyId(key, path, uid, accession, identity.patient_id, identity.study_date, patient)


def _namesakes(db: Database, identity: Series) -> dict[str, str]:
    """Return each patient who has this ID, with what their headers and these disagree on."""
    found: dict[str, str] = {}
    sql = "SELECT DISTINCT patient, said FROM studies WHERE patient_id = ? AND patient_id != ''"
    for patient, said in db.rows(sql, identity.patient_id):
        found[patient] = found.get(patient) or difference(Series(**json.loads(said)), identity)
    return found


def _patient_of(db: Database, key: str, identity: Series) -> str:
    fitting = [patient for patient, differs in _namesakes(db, identity).items() if not differs]
    if len(fitting) == 1:
        return fitting[0]
    patient = digest("patient", key)
    db.rows("INSERT OR IGNORE INTO patients VALUES (?, ?)", patient, identity.patient_id)
    return patient


def unlinked(db: Database, key: str) -> str:
    """Say why a study is not compared with others that have its patient ID; "" if there is no such gap."""
    if not (stored := stored_study(db, key)):
        return ""
    study, identity, *_ = stored
    others = {patient: what for patient, what in _namesakes(db, identity).items() if patient != study.patient_key}
    if causes := sorted(set(others.values()) - {""}):
        return f"not compared with another study that has this patient ID: their {' and '.join(causes)} differ"
    if others:
        return "not compared with other studies: several people have this patient ID, and its headers do not say which"
    dates = [date for (date,) in db.rows("SELECT DISTINCT date FROM studies WHERE patient = ?", study.patient_key)]
    if not study.date and db.value("SELECT count(*) FROM studies WHERE patient = ?", study.patient_key) > 1:
        return "not compared with the patient's other studies: it has no study date"
    return "not compared with a study of this patient that has no study date" if study.date and "" in dates else ""
