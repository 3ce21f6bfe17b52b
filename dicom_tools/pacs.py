"""Query and fetch by DICOMweb; send by STOW-RS or C-STORE.

Secrets come from the environment: MEDVLM_PACS_TOKEN, or MEDVLM_PACS_USER and MEDVLM_PACS_PASSWORD.
TLS is always verified, against MEDVLM_PACS_CA if that is set. MEDVLM_PACS_CERT is a client certificate with its key.
No error repeats a URL or a server's reply, since those can hold a patient's ID.
"""

from __future__ import annotations

import os
import re
import shutil
import ssl
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import SplitResult, unquote, urlsplit

from pydicom import Dataset, dcmread
from pydicom.uid import ExplicitVRLittleEndian, ImplicitVRLittleEndian

from dicom_tools.errors import InputError
from dicom_tools.export.identity import MANUFACTURER, without_warnings

ATTEMPTS = 3
FIRST_WAIT_S = 1.0
PAGE_SIZE = 200
MAX_MATCHES = 200_000

_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_BUSY = (408, 429, 500, 502, 503, 504)
_WANTED = ("CT", "SR", "SEG", "RTSTRUCT")
_T = TypeVar("_T")


class PacsError(InputError):
    """The PACS refused one request. Others may succeed."""


class PacsUnavailable(PacsError):
    """The PACS cannot be reached, or lets us do nothing."""


class _Transient(Exception):
    """Carries the error to raise if no later attempt succeeds."""


def _retry(action: Callable[[], _T]) -> _T:
    for attempt in range(ATTEMPTS):
        time.sleep(FIRST_WAIT_S * (2**attempt - 1))
        try:
            with without_warnings():
                return action()
        except _Transient as failure:
            error = failure.args[0]
    raise error


def _parse(url: str, schemes: Sequence[str], example: str) -> SplitResult:
    if not (find_spec("dicomweb_client") and find_spec("pynetdicom")):
        raise InputError("talking to a PACS needs the pacs extra: pip install 'medvlm-num[pacs]'")
    try:
        parts = urlsplit(url)
        valid = parts.scheme in schemes and parts.hostname and parts.port != 0 and not parts.query
    except ValueError:
        valid = False
    if not valid:
        raise InputError(f"a PACS address looks like {example}")
    if parts.password or (parts.username and parts.scheme.startswith("http")):
        raise InputError("keep secrets out of the PACS address: set MEDVLM_PACS_USER and MEDVLM_PACS_PASSWORD")
    return parts


def _checked_uid(dataset: Dataset, keyword: str) -> str:
    """Return a UID that is safe as a file's name."""
    uid = str(dataset.get(keyword, ""))
    if not re.fullmatch(r"[0-9][0-9A-Za-z.]{0,127}", uid):
        raise PacsError(f"the PACS sent an object without a valid {keyword}")
    return uid


class DicomWeb:
    """A DICOMweb service, such as https://HOST/dicom-web. Each request times out and is tried three times."""

    def __init__(self, url: str, *, timeout_s: float = 30) -> None:
        parts = _parse(url, ("http", "https"), "https://HOST/dicom-web")
        import requests
        from dicomweb_client import DICOMwebClient

        session = requests.Session()
        # Patients' data goes to this address alone: through no proxy that the shell names, and by no redirect.
        session.trust_env, session.max_redirects = False, 0
        session.verify = os.environ.get("MEDVLM_PACS_CA") or True
        session.cert = os.environ.get("MEDVLM_PACS_CERT") or None
        token, user = os.environ.get("MEDVLM_PACS_TOKEN", "").strip(), os.environ.get("MEDVLM_PACS_USER")
        if (token or user) and parts.scheme == "http" and parts.hostname not in _LOOPBACK:
            raise InputError("the PACS login would cross the network in the clear: use an https:// address")
        if token:
            session.headers["Authorization"] = f"Bearer {token}"
        elif user:
            session.auth = (user, os.environ.get("MEDVLM_PACS_PASSWORD", ""))
        self._client = DICOMwebClient(parts.geturl().rstrip("/"), session, timeout=timeout_s, permissive_uid=True)
        self._client.host = parts.netloc  # It would leave the port out of the Host header.
        self._client.set_http_retry_params(retry=False)  # Its own retries cover no broken connection.

    def search(self, filters: Mapping[str, str]) -> Iterator[Dataset]:
        """Yield each study that matches, such as {"StudyDate": "20240101-20240131"}."""
        return self._pages(partial(self._client.search_for_studies, search_filters=dict(filters)), "StudyInstanceUID")

    def fetch(self, study: Dataset, root: Path) -> int:
        """Save a study's CT, SR, SEG and RTSTRUCT series as root/STUDY/SERIES/*.dcm, except our own reports.

        A series appears whole or not at all, and one that is there already is not fetched again.

        Returns:
            The number of files fetched.
        """
        study_uid, fetched = _checked_uid(study, "StudyInstanceUID"), 0
        search = partial(self._client.search_for_series, study_uid, fields=["Manufacturer"])
        for series in self._pages(search, "SeriesInstanceUID"):
            folder = root / study_uid / _checked_uid(series, "SeriesInstanceUID")
            expected = int(series.get("NumberOfSeriesRelatedInstances") or 1)
            ours = series.get("Modality") == "SR" and series.get("Manufacturer") == MANUFACTURER
            if series.get("Modality") in _WANTED and not ours and len(list(folder.glob("*.dcm"))) < expected:
                fetched += self._request(partial(self._fetch_series, folder, expected))
        return fetched

    def send(self, files: Sequence[Path]) -> None:
        """Store DICOM files by STOW-RS. Raises PacsError unless all were taken."""
        for file in files:
            dataset = dcmread(file)
            reply = self._request(partial(self._client.store_instances, [dataset]))
            if reply.get("FailedSOPSequence") or not reply.get("ReferencedSOPSequence"):  # A login page says 200 too.
                raise PacsError("the PACS did not confirm that it stored an object")

    def _fetch_series(self, folder: Path, expected: int) -> int:
        hidden = folder.parent.parent / f"._{folder.name}"  # The reader passes over names that start so.
        shutil.rmtree(hidden, ignore_errors=True)
        hidden.mkdir(parents=True)
        try:
            as_stored = (("application/dicom", "*"),)
            for dataset in self._client.iter_series(folder.parent.name, folder.name, media_types=as_stored):
                dataset.save_as(hidden / f"{_checked_uid(dataset, 'SOPInstanceUID')}.dcm")
            files = list(hidden.iterdir())
            if len(files) < expected:
                raise _Transient(PacsError(f"the PACS sent {len(files)} of a series' {expected} images"))
            folder.parent.mkdir(exist_ok=True)
            if folder.exists():  # The series has grown since it was last fetched.
                for file in files:
                    file.replace(folder / file.name)
            else:
                hidden.replace(folder)
        finally:
            shutil.rmtree(hidden, ignore_errors=True)
        return len(files)

    def _pages(self, search: Callable[..., list[Any]], keyword: str) -> Iterator[Dataset]:
        """Ask until a page brings nothing new, since a server may cap the size of a page."""
        seen: set[str] = set()
        limit, offset, was_full = PAGE_SIZE, 0, False

        def next_page() -> list[Dataset]:
            return [Dataset.from_json(match) for match in search(limit=limit, offset=offset)]

        while True:
            page = self._request(next_page)
            if fresh := {uid: match for match in page if (uid := str(match.get(keyword))) not in seen}:
                seen.update(fresh)
                if len(seen) > MAX_MATCHES:
                    raise PacsError(f"the query has over {MAX_MATCHES:,} matches: narrow it")
                yield from fresh.values()
                offset, was_full = offset + len(page), len(page) >= limit
            elif was_full:  # Orthanc 1.10 gives no second page for some filters, so ask for a longer first one.
                limit, offset, was_full = 2 * len(seen), 0, False
            else:
                return

    def _request(self, action: Callable[[], _T]) -> _T:
        from requests import exceptions

        def attempt() -> _T:
            try:
                return action()
            except exceptions.SSLError:
                raise PacsUnavailable("TLS failed: name the PACS's certificate authority in MEDVLM_PACS_CA") from None
            except exceptions.TooManyRedirects:
                raise PacsUnavailable("the PACS redirects elsewhere: give its final address") from None
            except exceptions.HTTPError as failure:
                status = getattr(failure.response, "status_code", None)
                if status in (401, 403):
                    raise PacsUnavailable(f"the PACS refused the login (HTTP {status})") from None
                error = (PacsUnavailable if status in _BUSY and status != 500 else PacsError)(
                    f"the PACS answered HTTP {status}" + ": check the address's path" * (status in (400, 404, 405))
                )
                raise (_Transient(error) if status in _BUSY else error) from None
            except (exceptions.ConnectionError, exceptions.Timeout, exceptions.ChunkedEncodingError):
                raise _Transient(PacsUnavailable("the PACS did not answer")) from None
            except PacsError:
                raise
            except (ValueError, KeyError):
                raise PacsError("the PACS's reply is not DICOMweb: check the address") from None

        return _retry(attempt)


class StorageProvider:
    """A C-STORE receiver: dicom://TITLE@HOST:PORT, or dicoms:// for TLS. We call as MEDVLM_PACS_TITLE, or MEDVLM."""

    def __init__(self, url: str, *, timeout_s: float = 30) -> None:
        example = "dicom://TITLE@HOST:PORT, with titles of up to 16 characters"
        parts = _parse(url, ("dicom", "dicoms"), example)
        self._called, self._calling = unquote(parts.username or ""), os.environ.get("MEDVLM_PACS_TITLE", "MEDVLM")
        if not parts.port or not all(
            re.fullmatch(r"[!-\[\]-~][ -\[\]-~]{0,15}", t) for t in (self._called, self._calling)
        ):
            raise InputError(f"a PACS address looks like {example}")
        self._host, self._port, self._timeout_s = str(parts.hostname), parts.port, timeout_s
        self._tls = None
        if parts.scheme == "dicoms":
            context = ssl.create_default_context(cafile=os.environ.get("MEDVLM_PACS_CA") or None)
            if certificate := os.environ.get("MEDVLM_PACS_CERT"):
                context.load_cert_chain(certificate)
            self._tls = (context, self._host)

    def send(self, files: Sequence[Path]) -> None:
        """Store DICOM files over one association. Raises PacsError unless all were taken."""
        _retry(lambda: self._send([dcmread(file) for file in files]))

    def _send(self, datasets: Sequence[Dataset]) -> None:
        from pynetdicom import AE

        entity = AE(self._calling)
        entity.connection_timeout = entity.acse_timeout = entity.dimse_timeout = self._timeout_s
        entity.network_timeout = self._timeout_s
        for sop_class, syntax in dict.fromkeys((d.SOPClassUID, d.file_meta.TransferSyntaxUID) for d in datasets):
            entity.add_requested_context(sop_class, [ExplicitVRLittleEndian, ImplicitVRLittleEndian])
            if syntax.is_compressed:
                entity.add_requested_context(sop_class, syntax)
        try:
            association = entity.associate(self._host, self._port, ae_title=self._called, tls_args=self._tls)
        except OSError:
            raise _Transient(PacsUnavailable("the PACS's host name is not known")) from None
        if association.is_rejected:
            raise PacsUnavailable("the PACS rejected the association: check both AE titles")
        if not association.is_established:
            raise _Transient(PacsUnavailable("the PACS did not answer, failed TLS, or takes no such objects"))
        accepted = {(c.abstract_syntax, c.transfer_syntax[0]) for c in association.accepted_contexts}
        try:
            for dataset in datasets:
                syntax = dataset.file_meta.TransferSyntaxUID
                if syntax.is_compressed and (dataset.SOPClassUID, syntax) not in accepted:
                    dataset.decompress(generate_instance_uid=False)
                status = association.send_c_store(dataset).get("Status")
                if status is None or status >> 8 == 0xA7:  # No reply, or out of resources.
                    raise _Transient(PacsUnavailable("the PACS stopped answering, or is full"))
                if status and status >> 12 != 0xB:  # 0xB... is a warning: the object was stored.
                    raise PacsError(f"the PACS refused to store an object (status {status:04X})")
        except PacsError:
            raise
        except ValueError:
            raise PacsError(f"the PACS does not take {dataset.SOPClassUID.name}") from None
        except RuntimeError:
            raise _Transient(PacsUnavailable("the PACS broke off the association")) from None
        finally:
            association.release()


def destination(url: str, *, timeout_s: float = 30) -> DicomWeb | StorageProvider:
    """Return the receiver that an address names, without contacting it."""
    return (StorageProvider if url.lower().startswith("dicom") else DicomWeb)(url, timeout_s=timeout_s)
