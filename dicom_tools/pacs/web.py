"""DICOMweb: QIDO-RS, WADO-RS and STOW-RS."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from pydicom import Dataset, dcmread

from dicom_tools.errors import InputError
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

PAGE_SIZE = 200  # The most that Azure's service allows.

_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_BUSY = (408, 429, 500, 502, 503, 504)
_CONFLICT, _ALREADY_STORED = 409, 45070  # As Azure's service answers an object that it has.
_T = TypeVar("_T")


class _BadRequest(PacsError):
    """The PACS answered HTTP 400."""


def _tidy_reply(reply: Any, **_: Any) -> None:
    """The client takes a STOW reply for none if its media type has a charset, and drops that of a conflict."""
    if reply.request.method == "POST":
        reply.headers["Content-Type"] = reply.headers.get("Content-Type", "").partition(";")[0].strip().lower()
        if reply.status_code == _CONFLICT and reply.headers["Content-Type"].endswith(("json", "xml")):
            reply.status_code = 202


class DicomWeb(Archive):
    """A DICOMweb service, such as https://HOST/dicom-web."""

    def __init__(self, url: str, *, timeout_s: float = 30) -> None:
        parts = parse_address(url, ("http", "https"), "https://HOST/dicom-web")
        import requests
        from dicomweb_client import DICOMwebClient

        session = requests.Session()
        # Patients' data goes to this address alone: through no proxy that the shell names, and by no redirect.
        session.trust_env, session.max_redirects = False, 0
        session.hooks["response"].append(_tidy_reply)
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
        search = partial(self._client.search_for_studies, search_filters=dict(filters), fields=STUDY_FIELDS)
        return self._pages(search, "StudyInstanceUID")

    def send(self, files: Sequence[Path]) -> None:
        for file in files:
            reply = retry(partial(self._request, partial(self._client.store_instances, [dcmread(file)])))
            reasons = {failure.get("FailureReason") for failure in reply.get("FailedSOPSequence") or ()}
            # A login page says 200 too.
            if reasons != {_ALREADY_STORED} and (reasons or not reply.get("ReferencedSOPSequence")):
                raise PacsError("the PACS did not confirm that it stored an object")

    def _series(self, study_uid: str) -> Iterator[Dataset]:
        return self._pages(
            partial(self._client.search_for_series, study_uid, fields=SERIES_FIELDS), "SeriesInstanceUID"
        )

    def _instances(self, study_uid: str, series_uid: str) -> Iterator[Dataset]:
        return self._pages(partial(self._client.search_for_instances, study_uid, series_uid), "SOPInstanceUID")

    def _retrieve(self, study_uid: str, series_uid: str, folder: Path) -> None:
        def save() -> None:
            for dataset in self._client.iter_series(study_uid, series_uid, media_types=(("application/dicom", "*"),)):
                dataset.save_as(folder / f"{checked_uid(dataset.get('SOPInstanceUID'), 'SOPInstanceUID')}.dcm")

        self._request(save)

    def _pages(self, search: Callable[..., list[Any]], keyword: str) -> Iterator[Dataset]:
        """Ask until a page brings nothing new, since a server may cap the size of a page."""
        seen: set[str] = set()
        limit, offset, was_full = PAGE_SIZE, 0, False

        def next_page() -> list[Dataset]:
            return [Dataset.from_json(match) for match in search(limit=limit, offset=offset)]

        while True:
            try:
                page = retry(partial(self._request, next_page))
            except _BadRequest:
                if limit <= PAGE_SIZE:
                    raise
                return  # A server that limits its pages does page, so the empty one was the end.
            if fresh := {uid: match for match in page if (uid := str(match.get(keyword))) not in seen}:
                seen.update(fresh)
                check_count(len(seen))
                yield from fresh.values()
                offset, was_full = offset + len(page), len(page) >= limit
            elif was_full:  # Orthanc 1.10 gives no second page for some filters, so ask for a longer first one.
                limit, offset, was_full = 2 * len(seen), 0, False
            else:
                return

    def _request(self, action: Callable[[], _T]) -> _T:
        """Try once, and put any failure in our own words."""
        from requests import exceptions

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
            error = (
                PacsUnavailable if status in _BUSY and status != 500 else _BadRequest if status == 400 else PacsError
            )(f"the PACS answered HTTP {status}" + ": check the address's path" * (status in (400, 404, 405)))
            raise (Transient(error) if status in _BUSY else error) from None
        except (exceptions.ConnectionError, exceptions.Timeout, exceptions.ChunkedEncodingError):
            raise Transient(PacsUnavailable("the PACS did not answer")) from None
        except PacsError:
            raise
        except (ValueError, KeyError):
            raise PacsError("the PACS's reply is not DICOMweb: check the address") from None
