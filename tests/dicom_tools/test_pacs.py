import io
import json
import shutil
import ssl
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from PIL import Image
from pydicom import Dataset
from pydicom.uid import ImplicitVRLittleEndian, SecondaryCaptureImageStorage
from pynetdicom import AE, evt

from dicom_tools import InputError, read_volume
from dicom_tools.export import Algorithm, Group, encode, key_image, measurement_report
from dicom_tools.pacs import DicomWeb, PacsError, PacsUnavailable, archive, destination, web
from dicom_tools.pacs.receiver import receiving
from tests.dicom_tools.drawn import item
from tests.pipelines.stand_in import BALL_LPS, StandIn, write_study


@pytest.fixture(autouse=True)
def no_waiting(monkeypatch):
    monkeypatch.setattr(archive, "FIRST_WAIT_S", 0)


@pytest.fixture(scope="module")
def objects(tmp_path_factory):
    folder = tmp_path_factory.mktemp("objects")
    volume = read_volume(write_study(folder, "a")[0].parent)
    finding = StandIn().measure(volume, lps=BALL_LPS)
    report = measurement_report([group := Group(volume, finding, finding.measurements)], Algorithm("1", "a"))
    Image.new("RGB", (16, 16), "yellow").save(jpeg := io.BytesIO(), "JPEG", subsampling="4:2:2")
    (folder / "sr.dcm").write_bytes(encode(report))
    (folder / "sc.dcm").write_bytes(encode(key_image(jpeg.getvalue(), group, report, number=1)))
    return [folder / "sr.dcm", folder / "sc.dcm"]


@pytest.fixture(scope="module")
def tls(need, tmp_path_factory):
    need(shutil.which("openssl"), "openssl is not installed")
    folder = tmp_path_factory.mktemp("tls")
    command = """openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -keyout key -out cert
        -subj /CN=test -addext subjectAltName=IP:127.0.0.1"""
    subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "cert", folder / "key")
    return context, str(folder / "cert")


@contextmanager
def web_server(*replies, context=None):
    """Answer with each (status, body, headers) in turn, and then with the last. A status of None never answers."""
    requests, done = [], threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, body, *headers = replies[min(len(requests), len(replies) - 1)]
            requests.append(self)
            if status is None:
                done.wait()
                return
            self.send_response(status)
            for name, value in headers or [("Content-Type", "application/dicom+json")]:
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body if isinstance(body, bytes) else json.dumps(body).encode())

        do_POST = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if context:
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"http{'s' * bool(context)}://127.0.0.1:{server.server_port}/web", requests
        finally:
            done.set()
            server.shutdown()


def match(**values):
    dataset = Dataset()
    dataset.update(values)
    return dataset.to_json_dict()


def test_paging_goes_on_past_a_capped_page_and_a_busy_moment(monkeypatch):
    monkeypatch.setenv("MEDVLM_PACS_TOKEN", "abc")
    first, second = ([match(StudyInstanceUID=uid)] for uid in ("1.1", "1.2"))
    with web_server((200, first), (503, b""), (200, second), (204, b"")) as (url, requests):
        assert [study.StudyInstanceUID for study in DicomWeb(url).search({})] == ["1.1", "1.2"]
    assert "offset=2" in requests[-1].path and requests[0].headers["Authorization"] == "Bearer abc"


@pytest.mark.parametrize(
    ("reply", "attempts", "cause"),
    [
        ((503, b""), 3, "HTTP 503"),
        ((None, b""), 3, "did not answer"),
        ((404, b"no Zzyzx here"), 1, "HTTP 404"),
        ((307, b"", ("Location", "/elsewhere")), 1, "redirects"),
        ((200, b"<html>"), 1, "not DICOMweb"),
    ],
)
def test_retries_are_bounded_and_errors_hold_no_patient(reply, attempts, cause):
    with web_server(reply) as (url, requests), pytest.raises(PacsError, match=cause) as error:
        list(DicomWeb(url, timeout_s=0.3 if reply[0] is None else 30).search({"PatientName": "Zzyzx"}))
    assert len(requests) == attempts and "Zzyzx" not in str(error.value)


@pytest.mark.parametrize(
    "reply",
    [
        (202, match(FailedSOPSequence=[Dataset()])),
        (409, match(FailedSOPSequence=[item(FailureReason=272)])),
        (200, b"log in", ("Content-Type", "text/html")),
    ],
)
def test_a_store_that_is_not_confirmed_has_failed(objects, reply):
    with web_server(reply) as (url, _), pytest.raises(PacsError):
        DicomWeb(url).send(objects)


@pytest.mark.parametrize(
    "reply",
    [
        (200, match(ReferencedSOPSequence=[Dataset()]), ("Content-Type", "application/dicom+json; charset=utf-8")),
        (409, match(FailedSOPSequence=[item(FailureReason=45070)])),
    ],
)
def test_a_reply_with_a_charset_or_for_an_object_that_is_there_already_confirms(objects, reply):
    with web_server(reply) as (url, requests):
        DicomWeb(url).send(objects)
    assert len(requests) == 2


def test_counts_are_asked_for_and_a_limit_on_pages_loses_no_match(monkeypatch):
    monkeypatch.setattr(web, "PAGE_SIZE", 1)
    with web_server((200, [match(StudyInstanceUID="1.1")]), (204, b""), (400, b"")) as (url, requests):
        assert len(list(DicomWeb(url).search({}))) == 1
    assert "includefield=NumberOfStudyRelatedInstances" in requests[0].path and "limit=2" in requests[-1].path


def test_a_series_that_comes_short_is_not_kept(objects, tmp_path):
    series, images = [match(SeriesInstanceUID="1.2.3", Modality="CT")], [match(SOPInstanceUID=uid) for uid in "12"]
    listing = [(200, series), (204, b""), (200, images), (204, b"")]  # It states no count.
    body = b"\r\n--b\r\nContent-Type: application/dicom\r\n\r\n" + objects[0].read_bytes() + b"\r\n--b--"
    with (
        web_server(*listing, (200, body, ("Content-Type", "multipart/related; boundary=b"))) as (url, _),
        pytest.raises(PacsError, match="1 of a series' 2"),
    ):
        DicomWeb(url).fetch(Dataset.from_json(match(StudyInstanceUID="1.2")), tmp_path)
    assert not list(tmp_path.rglob("*.dcm"))


def test_tls_is_verified(tls, monkeypatch):
    with web_server((204, b""), context=tls[0]) as (url, requests):
        with pytest.raises(PacsUnavailable, match="TLS"):
            list(DicomWeb(url).search({}))
        monkeypatch.setenv("MEDVLM_PACS_CA", tls[1])
        assert (list(DicomWeb(url).search({})), len(requests)) == ([], 1)


def test_secrets_stay_out_of_addresses_and_off_plain_connections(monkeypatch):
    with web_server((204, b"")) as (url, requests):
        with pytest.raises(InputError, match="keep secrets out"):
            destination(url.replace("//", "//me:pw@"))
        monkeypatch.setenv("MEDVLM_PACS_USER", "me")
        monkeypatch.setattr(web, "_LOOPBACK", ())
        with pytest.raises(InputError, match="in the clear"):
            destination(url)
    assert not requests


def test_c_store_over_tls_to_a_receiver_that_takes_no_jpeg(objects, tls, monkeypatch):
    received, statuses = [], iter([0xA700, 0, 0, 0xC000])
    entity = AE("ARCHIVE")
    entity.require_called_aet = True
    for sop_class in ("1.2.840.10008.5.1.4.1.1.88.34", SecondaryCaptureImageStorage):
        entity.add_supported_context(sop_class, ImplicitVRLittleEndian)
    handlers = [(evt.EVT_C_STORE, lambda event: received.append(event.dataset) or next(statuses))]
    server = entity.start_server(("127.0.0.1", 0), block=False, evt_handlers=handlers, ssl_context=tls[0])
    url = f"dicoms://ARCHIVE@127.0.0.1:{server.server_address[1]}"
    try:
        with pytest.raises(PacsUnavailable, match="TLS"):
            destination(url).send(objects)
        monkeypatch.setenv("MEDVLM_PACS_CA", tls[1])
        with pytest.raises(PacsUnavailable, match="AE titles"):
            destination(url.replace("ARCHIVE", "OTHER")).send(objects)
        destination(url).send(objects)
        with pytest.raises(PacsError, match="C000"):
            destination(url).send(objects)
    finally:
        server.shutdown()
    assert [dataset.Modality for dataset in received] == ["SR", "SR", "OT", "SR"]
    assert (received[2].PhotometricInterpretation, len(received[2].PixelData)) == ("RGB", 16 * 16 * 3)


def test_a_receiver_that_takes_no_pictures_still_gets_the_report(objects):
    entity, received = AE("ARCHIVE"), []
    entity.add_supported_context("1.2.840.10008.5.1.4.1.1.88.34")
    handlers = [(evt.EVT_C_STORE, lambda event: received.append(event.dataset.Modality) or 0)]
    server = entity.start_server(("127.0.0.1", 0), block=False, evt_handlers=handlers)
    try:
        node = destination(f"dicom://ARCHIVE@127.0.0.1:{server.server_address[1]}")
        with pytest.raises(PacsError, match="does not take Secondary Capture"):
            node.send(objects[::-1])
        with pytest.raises(PacsUnavailable, match="does not offer C-FIND"):
            node.search({})
    finally:
        server.shutdown()
    assert received == ["SR"]


def test_our_own_receiver_over_tls_demands_a_certificate(objects, tls, monkeypatch, tmp_path):
    certificate, received = Path(tls[1]), []
    (tmp_path / "both").write_text(certificate.read_text() + certificate.with_name("key").read_text())
    monkeypatch.setenv("MEDVLM_PACS_CA", tls[1])
    monkeypatch.setenv("MEDVLM_PACS_CERT", str(tmp_path / "both"))
    with receiving(("127.0.0.1", 0), received.append, tls=True) as server:
        destination(url := f"dicoms://MEDVLM@127.0.0.1:{server.server_address[1]}").send(objects)
        monkeypatch.delenv("MEDVLM_PACS_CERT")
        with pytest.raises(PacsUnavailable):
            destination(url, timeout_s=2).send(objects)
    assert len(received) == 2
