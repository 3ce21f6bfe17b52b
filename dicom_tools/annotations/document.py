"""Opening an annotation file, and telling which scan it is about."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from pydicom import Dataset

from dicom_tools.annotations.region import WrongVolume
from dicom_tools.errors import InputError
from dicom_tools.files import AnyFile, as_file
from dicom_tools.header import read_dataset, read_header
from dicom_tools.volume import Volume


@contextmanager
def open_document(file: AnyFile, kind: str) -> Iterator[Dataset]:
    """Read a file of one kind. Whatever goes wrong in the block becomes an InputError that names the file."""
    file = as_file(file)
    found = read_header(file, identity_only=True).kind
    if found and found != kind:
        raise InputError(f"{file.name} is not {kind} but {found[:32]}")
    dataset = read_dataset(file)
    with blaming(file, kind):
        yield dataset


@contextmanager
def blaming(file: AnyFile, kind: str) -> Iterator[None]:
    """Turn whatever goes wrong in the block into an InputError that names the file."""
    file = as_file(file)
    try:
        yield
    except InputError as error:
        raise type(error)(f"{file.name} {error}") from None
    except Exception:  # pydicom parses on first use, and its messages can quote the file's text.
        raise InputError(f"{file.name} is damaged, or lacks a tag that every {kind} needs") from None


def meaning(item: Dataset, keyword: str) -> str:
    """Return the meaning of the code in a code sequence, or "" if there is none."""
    return str(item[keyword][0].get("CodeMeaning") or "") if item.get(keyword) else ""


def cited_images(items: Iterable[Dataset]) -> frozenset[str]:
    """Return the SOP instance UIDs that sequence items cite, at any depth."""
    elements = (element for item in items for element in item.iterall())
    return frozenset(str(element.value) for element in elements if element.keyword == "ReferencedSOPInstanceUID")


def is_drawn_on(volume: Volume, image_uids: Iterable[str], frame_of_reference_uid: str) -> bool:
    """Tell whether an annotation cites the volume's own images, and not just shares their coordinates.

    Raises:
        WrongVolume: It does neither.
    """
    if {source.sop_instance_uid for source in volume.stored.sources}.intersection(image_uids) - {""}:
        return True
    if volume.series and not (
        frame_of_reference_uid and frame_of_reference_uid == volume.series.frame_of_reference_uid
    ):
        raise WrongVolume("belongs to another scan: it shares neither images nor a FrameOfReferenceUID with this one")
    return False
