"""Classic DICOM networking: C-FIND, C-GET or C-MOVE, and C-STORE."""

from __future__ import annotations

import os
import socket
import ssl
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

from pydicom import Dataset, dcmread, uid

from dicom_tools.errors import InputError
from dicom_tools.export.identity import UTF_8
from dicom_tools.files import File
from dicom_tools.header import CT_CLASSES, read_header
from dicom_tools.pacs.archive import (
    SERIES_FIELDS,
    STUDY_FIELDS,
    Archive,
    PacsError,
    PacsUnavailable,
    Transient,
    check_count,
    checked_uid,
    parse_address,
    retry,
)
from dicom_tools.pacs.titles import Caller, checked_title, own_title

if TYPE_CHECKING:
    from pynetdicom.association import Association

_FIND, _MOVE, _GET = (f"1.2.840.10008.5.1.4.1.2.2.{n}" for n in (1, 2, 3))  # Of the study root.
_PLAIN = [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian]
# Offered a lossy syntax, a PACS might compress what it holds exactly.
_LOSSLESS = (uid.JPEGLosslessSV1, uid.JPEGLossless, uid.JPEGLSLossless, uid.JPEG2000Lossless, uid.RLELossless)
_PENDING, _UNKNOWN_DESTINATION = (0xFF00, 0xFF01), 0xA801
_OUT_OF_RESOURCES, _WARNING = 0xA7, 0xB  # The first digits of a status.


class DicomNode(Archive):
    """A PACS at dicom://TITLE@HOST:PORT, or dicoms:// for TLS. We call as MEDVLM_PACS_TITLE, or MEDVLM.

    Args:
        move_port: Fetch by C-MOVE, and not by C-GET. The PACS must know our title under this port.
    """

    def __init__(self, url: str, *, timeout_s: float = 30, move_port: int | None = None) -> None:
        example = "dicom://TITLE@HOST:PORT, with titles of up to 16 characters"
        parts = parse_address(url, ("dicom", "dicoms"), example)
        if not (parts.port and parts.username):
            raise InputError(f"a PACS address looks like {example}")
        self._called, self._calling = checked_title(unquote(parts.username)), own_title()
        self._host, self._port, self._timeout_s = str(parts.hostname), parts.port, timeout_s
        self._move_port, self._tls = move_port, None
        if parts.scheme == "dicoms":
            context = ssl.create_default_context(cafile=os.environ.get("MEDVLM_PACS_CA") or None)
            if certificate := os.environ.get("MEDVLM_PACS_CERT"):
                context.load_cert_chain(certificate)
            self._tls = (context, self._host)

    def search(self, filters: Mapping[str, str]) -> Iterable[Dataset]:
        return self._find("STUDY", STUDY_FIELDS, filters)

    def send(self, files: Sequence[Path]) -> None:
        retry(lambda: self._send([dcmread(file) for file in files]))

    def _series(self, study_uid: str) -> Iterable[Dataset]:
        return self._find("SERIES", SERIES_FIELDS, {"StudyInstanceUID": study_uid})

    def _instances(self, study_uid: str, series_uid: str) -> Iterable[Dataset]:
        return self._find("IMAGE", ["SOPInstanceUID"], {"StudyInstanceUID": study_uid, "SeriesInstanceUID": series_uid})

    @contextmanager
    def _association(self, contexts: Iterable[tuple[str, Any]], service: str, **options: Any) -> Iterator[Association]:
        from pynetdicom import AE

        entity = AE(self._calling)
        entity.connection_timeout = entity.acse_timeout = entity.dimse_timeout = self._timeout_s
        entity.network_timeout = self._timeout_s
        for sop_class, syntaxes in contexts:
            entity.add_requested_context(sop_class, syntaxes)
        try:
            association = entity.associate(self._host, self._port, ae_title=self._called, tls_args=self._tls, **options)
        except OSError:
            raise Transient(PacsUnavailable("the PACS's host name is not known")) from None
        if association.is_rejected:
            raise PacsUnavailable("the PACS rejected the association: check both AE titles")
        if not association.is_established:
            if association.rejected_contexts:
                raise PacsUnavailable(f"the PACS does not offer {service}")
            raise Transient(PacsUnavailable("the PACS did not answer, or failed TLS"))
        try:
            association.dul.socket.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # type: ignore[union-attr]
            yield association
        except RuntimeError:
            raise Transient(PacsUnavailable("the PACS broke off the association")) from None
        except BaseException:
            association.abort()  # A release would wait for the replies that are still to come.
            raise
        finally:
            association.release()

    def _find(self, level: str, fields: Sequence[str], filters: Mapping[str, str]) -> list[Dataset]:
        def attempt() -> list[Dataset]:
            matches: list[Dataset] = []
            with self._association([(_FIND, _PLAIN)], "C-FIND") as association:
                query = _identifier(level, {**dict.fromkeys(fields), **filters})
                for status, match in association.send_c_find(query, _FIND):
                    if _is_pending(status, "C-FIND"):
                        if match is None:
                            raise PacsError("the PACS's reply to C-FIND is damaged")
                        matches.append(match)
                        check_count(len(matches))
            return matches

        return retry(attempt)

    def _retrieve(self, study_uid: str, series_uid: str, folder: Path) -> None:
        query = _identifier("SERIES", {"StudyInstanceUID": study_uid, "SeriesInstanceUID": series_uid})
        failures: list[OSError] = []

        def save(data: bytes) -> None:
            try:
                (partial_file := folder / "partial").write_bytes(data)
            except OSError as error:
                failures.append(error)
                raise
            header = read_header(File(str(partial_file)), identity_only=True)
            try:
                if header.code("SeriesInstanceUID") != series_uid:
                    raise InputError("it was not asked for")
                partial_file.replace(folder / f"{checked_uid(header.code('SOPInstanceUID'), 'SOPInstanceUID')}.dcm")
            finally:
                partial_file.unlink(missing_ok=True)

        try:
            (self._get if self._move_port is None else self._move)(query, save)
        finally:
            if failures:  # Our disk is at fault, whatever the PACS made of that.
                raise failures[0]

    def _get(self, query: Dataset, save: Any) -> None:
        from pynetdicom import AllStoragePresentationContexts, build_role, evt

        from dicom_tools.pacs.receiver import store

        images = [
            *CT_CLASSES,
            uid.SecondaryCaptureImageStorage,
            uid.SegmentationStorage,
            "1.2.840.10008.5.1.4.1.1.66.7",
        ]
        reports = [c.abstract_syntax for c in AllStoragePresentationContexts if ".1.1.88." in str(c.abstract_syntax)]
        classes: list[Any] = [*images, uid.RTStructureSetStorage, *reports]
        contexts = [(_GET, _PLAIN), *((c, _PLAIN) for c in classes), *((c, s) for c in images for s in _LOSSLESS)]
        roles, handlers = [build_role(c, scp_role=True) for c in classes], [(evt.EVT_C_STORE, partial(store, save))]
        service = "C-GET: fetch with --move"
        with self._association(contexts, service, ext_neg=roles, evt_handlers=handlers) as association:
            if all(context.abstract_syntax != _GET for context in association.accepted_contexts):
                raise PacsUnavailable(f"the PACS does not offer {service}")
            for status, _ in association.send_c_get(query, _GET):
                _is_pending(status, "C-GET")

    def _move(self, query: Dataset, save: Any) -> None:
        """Listen only while the PACS sends, only where it reaches us, and only to its own address."""
        from dicom_tools.pacs.receiver import receiving

        with self._association([(_MOVE, _PLAIN)], "C-MOVE") as association:
            connection: Any = association.dul.socket.socket  # type: ignore[union-attr]
            address, pacs = (connection.getsockname()[0], self._move_port or 0), connection.getpeername()[0]
            with receiving(
                address, save, callers=[Caller.parse(f"*@{pacs}")], tls=bool(self._tls), lossy=False
            ) as node:
                # A PACS need not report progress, so it is silent only if no object arrives either.
                association.dimse_timeout = association.network_timeout = None
                with node.watchdog(self._timeout_s, partial(connection.shutdown, socket.SHUT_RDWR)):
                    for status, _ in association.send_c_move(query, self._calling, _MOVE):
                        _is_pending(status, "C-MOVE")

    def _send(self, datasets: Sequence[Dataset]) -> None:
        kinds = dict.fromkeys((dataset.SOPClassUID, dataset.file_meta.TransferSyntaxUID) for dataset in datasets)
        contexts = [(c, _PLAIN) for c in dict(kinds.keys())] + [(c, s) for c, s in kinds if s.is_compressed]
        with self._association(contexts, "storage for such objects") as association:
            accepted = {(c.abstract_syntax, c.transfer_syntax[0]) for c in association.accepted_contexts}
            refused = dict.fromkeys(c.name for c, _ in kinds if c not in dict(accepted))
            # What it does take is worth having: an archive without SEG can still show the SR.
            for dataset in (dataset for dataset in datasets if dataset.SOPClassUID.name not in refused):
                syntax = dataset.file_meta.TransferSyntaxUID
                if syntax.is_compressed and (dataset.SOPClassUID, syntax) not in accepted:
                    dataset.decompress(generate_instance_uid=False)
                status = association.send_c_store(dataset).get("Status")
                if status is None or status >> 8 == _OUT_OF_RESOURCES:
                    raise Transient(PacsUnavailable("the PACS stopped answering, or is full"))
                if status and status >> 12 != _WARNING:
                    raise PacsError(f"the PACS refused to store an object (status {status:04X})")
        if refused:
            raise PacsError(f"the PACS does not take {' or '.join(refused)}")


def _identifier(level: str, values: Mapping[str, str | None]) -> Dataset:
    query = Dataset()
    for keyword, value in {"QueryRetrieveLevel": level, **values}.items():
        setattr(query, keyword, value)
    if not all(value.isascii() for value in values.values() if value):
        query.SpecificCharacterSet = UTF_8
    return query


def _is_pending(reply: Dataset, service: str) -> bool:
    """Tell whether more is to come, and raise for a failure. Objects that failed to come are found by counting."""
    status = reply.get("Status")
    if status is None:
        raise Transient(PacsUnavailable(f"the PACS stopped answering {service}: check that it allows our AE title"))
    if status == _UNKNOWN_DESTINATION:
        raise PacsUnavailable("the PACS does not know our AE title as a destination for C-MOVE: have it added")
    if status and status not in _PENDING and (service == "C-FIND" or status >> 12 != _WARNING):
        error = PacsError(f"the PACS refused or cut short a {service} (status {status:04X})")
        raise Transient(error) if status >> 8 == _OUT_OF_RESOURCES else error
    return status in _PENDING
