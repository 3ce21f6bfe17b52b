"""Find the studies under a path, from headers alone."""

from __future__ import annotations

import json
import os
import re
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from dicom_tools.candidate import Candidate
from dicom_tools.files import File, Folder, walk
from dicom_tools.header import CT_CLASSES, DICOMDIR, Header, read_header
from dicom_tools.stacks import group
from dicom_tools.study import Study, make_study, series_of
from dicom_tools.volume import Series

VOLUME_SUFFIXES = (".nii", ".nii.gz", ".nrrd", ".nhdr", ".mha", ".mhd")
_DICOM_SUFFIXES = (".dcm", ".dicom", ".ima")
_NOT_DICOM = "is not DICOM, though it is named like a slice"
_TIES = ("SeriesInstanceUID", "FrameOfReferenceUID")

_Key = tuple[str, ...]


class _Share(NamedTuple):
    """One file's part in one study. A file that is not `own` is unreadable, and may belong elsewhere."""

    key: _Key
    header: Header
    own: bool = True


@dataclass(eq=False)
class StudyEntry:
    """Where a study's files are: a few kilobytes that can be pickled, and read by another process.

    Attributes:
        path: The folder that holds its files, or the volume file.
        identity: The study's and patient's identifiers. The fields about a series are those of its first file.
        kinds: What its files are, such as "CT", "MR", "SR", "SEG" and "RTSTRUCT".
        problem: Why this folder or archive could not be listed.
    """

    path: str
    identity: Series = field(default_factory=Series)
    kinds: set[str] = field(default_factory=set)
    problem: str = ""
    _packed: list[bytes] = field(default_factory=list, repr=False)

    def _listed(self) -> list[tuple[File, bool]]:
        rows = (row for packed in self._packed for row in json.loads(zlib.decompress(packed)))
        return [(File(path, member), own) for path, member, own in rows]

    @property
    def files(self) -> list[File]:
        """Every file that `load` reads."""
        return [file for file, _ in self._listed()] or [File(self.path)]

    def load(self) -> Study:
        """Read the study's headers."""
        if not self._packed:
            return _plain_study(self.path, self.problem)
        headers = [(_as_slice(read_header(file)), own) for file, own in self._listed()]
        return make_study(self.path, [h for h, own in headers if own], [h for h, own in headers if not own])


def find_studies(path: str | os.PathLike[str]) -> list[Study]:
    """Return the studies in a folder tree, zip archive, DICOMDIR or single file.

    What cannot be read becomes a `problem` of its own study or series. For a large archive use `index_studies`.

    Raises:
        InputError: `path` does not exist.
    """
    shares: dict[_Key, list[_Share]] = defaultdict(list)
    plain = []
    for folder in walk(path):
        found = False
        for share in _assign(read_header(file) for file in folder.files):
            shares[share.key].append(share)
            found = found or share.header.kind == "CT"
        plain += [_plain_study(*entry) for entry in _plain_entries(folder, beside_ct=found)]
    studies = []
    for members in shares.values():
        own = [share.header for share in members if share.own]
        where = os.path.commonpath({header.file.folder for header in own})  # type: ignore[call-overload]
        studies.append(make_study(where, own, [share.header for share in members if not share.own]))
    return studies + plain


def index_studies(path: str | os.PathLike[str]) -> list[StudyEntry]:
    """Return the same studies as `find_studies`, in the same order, keeping only their identity and file names."""
    entries: dict[_Key, StudyEntry] = {}
    plain = []
    for folder in walk(path):
        rows = defaultdict(list)
        for key, header, own in _assign(read_header(file, identity_only=True) for file in folder.files):
            if key not in entries:
                entries[key] = StudyEntry(folder.path, series_of(header))
            if own and (kind := header.kind) not in entries[key].kinds:
                entries[key].kinds.add(kind)
                if kind == "CT":
                    entries[key].identity = series_of(header)
            rows[key].append((*header.file, own))
        for key, listed in rows.items():
            entries[key].path = os.path.commonpath([entries[key].path, folder.path])
            entries[key]._packed.append(zlib.compress(json.dumps(listed).encode()))
        beside_ct = any("CT" in entries[key].kinds for key in rows)
        plain += [StudyEntry(where, problem=problem) for where, problem in _plain_entries(folder, beside_ct=beside_ct)]
    return [*entries.values(), *plain]


def _plain_entries(folder: Folder, *, beside_ct: bool) -> list[tuple[str, str]]:
    """Return the path and problem of what is not DICOM. A volume file beside DICOM slices is a mask or a copy."""
    if folder.problem:
        return [(folder.path, folder.problem)]
    files = [file for file in folder.files if not beside_ct and file.name.lower().endswith(VOLUME_SUFFIXES)]
    return [(str(file), f"{file.name} lies in a zip archive: unpack it first" if file.member else "") for file in files]


def _plain_study(path: str, problem: str) -> Study:
    if problem:
        return Study(path, problem=problem)
    candidate = Candidate(None, [File(path)])
    return Study(path, candidates=[candidate], default=candidate)


def _as_slice(header: Header) -> Header:
    if not header.is_dicom:
        header.damage = header.damage or _NOT_DICOM
    return header


def _name_pattern(file: File) -> str:
    stem = re.sub(r"[0-9a-fA-F]{8,}|\d+", "#", file.name)
    return re.sub(r"#[#.-]*#", "#", stem)


def _assign(headers: Iterable[Header]) -> Iterator[_Share]:
    """Give each file of one folder to its study, and one that cannot say to the studies beside it."""
    studies: dict[_Key, None] = {}
    placed: list[tuple[File, _Key]] = []
    unplaced: list[Header] = []
    for share in _by_study(headers, unplaced):
        studies[share.key] = None
        placed.append((share.header.file, share.key))
        yield share
    if not unplaced:
        return
    patterns = {_name_pattern(file) for file, _ in placed}
    namesakes = group(placed, lambda pair: pair[0].stem)
    for header in unplaced:
        named_dicom = header.file.name.lower().endswith(_DICOM_SUFFIXES)
        is_slice = header.is_dicom or _name_pattern(header.file) in patterns or (named_dicom and bool(header.damage))
        if not (is_slice or (named_dicom and studies)):
            continue
        patient = header.text("PatientID")
        near = dict.fromkeys(key for _, key in namesakes.get(header.file.stem, []))
        keys = [key for key in near or studies if patient in ("", key[0])]
        keys = keys or (list(near) if len(near) == 1 else [])  # The damage may lie in the patient ID.
        if not keys:
            yield _Share((patient, header.file.folder, ""), _as_slice(header))
        for key in keys:
            if len(keys) == 1 or header.kind in ("", "CT"):
                yield _Share(key, _as_slice(header), own=is_slice and len(keys) == 1)


def _by_study(headers: Iterable[Header], unplaced: list[Header]) -> Iterator[_Share]:
    """Yield the files of one folder that name their study, and add the others to `unplaced`."""
    seen: set[_Key] = set()
    lone: dict[_Key, Header] = {}
    owners: dict[str, _Key] = {}
    for header in headers:
        uid, patient = header.code("StudyInstanceUID"), header.text("PatientID")
        if header.code("MediaStorageSOPClassUID") == DICOMDIR:
            continue
        if not header.is_dicom or (header.damage and not uid):
            unplaced.append(header)
            continue
        # Anonymisers empty and repeat study UIDs, so the patient counts too.
        key: _Key = (patient, uid) if uid else (patient, header.file.folder, header.code("StudyDate"))
        if key in lone:
            yield _Share(key, lone.pop(key))
        if key in seen:
            owners.update(dict.fromkeys(map(header.code, _TIES), key))
            yield _Share(key, header)
        else:
            lone[key] = header
        seen.add(key)
    # ITK makes up a study UID for every file that it writes: such slices share only their series.
    marks = ("PatientID", "StudyDate", "SeriesInstanceUID")
    for first, *rest in group(lone, lambda key: tuple(map(lone[key].code, marks))).values():
        for key in (first, *rest):
            joined = lone[key].sop_class == CT_CLASSES[0] and lone[key].code("SeriesInstanceUID")
            yield _Share(first if joined else key, lone[key])
        if owners and not rest:  # A study of one file may be a slice whose identity was damaged.
            header = read_header(lone[first].file)
            near = [owners[uid] for uid in map(header.code, _TIES) if uid and uid in owners]
            if header.kind == "CT" and (near or header.damage):
                yield from (_Share(key, header, own=False) for key in dict.fromkeys(near or owners.values()))
