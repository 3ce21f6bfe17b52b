import os
import socket
import subprocess
import sys
import time
from contextlib import ExitStack

import pytest
from pydicom import dcmread
from pynetdicom import AE

from dicom_tools import InputError
from dicom_tools.pacs import PacsError, PacsUnavailable, archive, destination, receiver
from dicom_tools.pacs.titles import Caller
from pipelines.batch import run_batch
from pipelines.cli import main
from pipelines.listen import Inbox, inbox, listening, service
from tests.dicom_tools import drawn
from tests.pipelines.stand_in import BALL_LPS, StandInModel, read_rows, write_study
from tests.servers import dcmtk, running_archive

LOOPBACK = ("127.0.0.1", 0)
SERVE = """
import sys, threading
from pipelines.listen import listening
from tests.pipelines.stand_in import StandInModel
with listening(sys.argv[1], ("127.0.0.1", 0), quiet_s=600, model=StandInModel(), workers=1) as listener:
    print(listener.address[1], flush=True)
    listener.serve(threading.Event())
"""


@pytest.fixture(autouse=True)
def no_waiting(monkeypatch):
    monkeypatch.setattr(archive, "ATTEMPTS", 1)
    monkeypatch.setattr(service, "RETRY_S", 0)


@pytest.fixture
def storescu(need):
    program, fast = dcmtk(need, "storescu"), {**os.environ, "TCP_NODELAY": "1"}
    return lambda port, *words: (
        subprocess.run([program, "127.0.0.1", str(port), *words], capture_output=True, env=fast).returncode
    )


def listen(out, **options):
    return listening(
        out, LOOPBACK, **{"quiet_s": 0.01, "model": StandInModel(), "workers": 1, "say": [].append, **options}
    )


def settle(listener):
    for _ in range(3):
        time.sleep(0.02)
        listener.work()
    assert not len(listener.inbox)
    return read_rows(listener.folder.path / "measurements.csv")


def outlined(root, accession, **tags):
    files = write_study(root, accession, **tags)
    regions = [("GTV", "GTV", [drawn.circle(BALL_LPS, 13)])]
    return [*files, drawn.write_rtstruct(files[0].with_name("rt.dcm"), dcmread(files[0]), regions)]


def test_a_kill_and_late_images_leave_the_rows_of_a_batch(tmp_path, storescu):
    first, second = outlined(tmp_path / "in", "1"), write_study(tmp_path / "in", "2")
    with subprocess.Popen([sys.executable, "-c", SERVE, tmp_path / "out"], stdout=subprocess.PIPE) as killed:
        try:
            assert storescu(int(killed.stdout.readline()), *first, *second[:4]) == 0
        finally:
            killed.kill()
    with listen(tmp_path / "out") as listener:
        assert sorted((row["accession"], row["image"]) for row in settle(listener)) == [("1", "6"), ("2", "3")]
        assert storescu(listener.address[1], *first[:2], *second[3:]) == 0 and len(listener.inbox) == 1
        rows = settle(listener)
    run_batch(tmp_path / "in", tmp_path / "batch", model=StandInModel(), workers=1)
    assert sorted(map(str, rows)) == sorted(map(str, read_rows(tmp_path / "batch/measurements.csv")))
    received = list((tmp_path / "out/received").rglob("*.dcm"))
    assert len(received) == 23 and not any(file.stat().st_mode & 0o077 for file in received)


def test_it_waits_for_quiet_follows_a_late_earlier_study_and_sends_when_the_pacs_is_back(tmp_path, monkeypatch):
    earlier = outlined(tmp_path, "1", patient_id="P", study_date="2024-01-01")
    later, said = write_study(tmp_path, "2", patient_id="P", study_date="2024-06-01"), []
    with (
        running_archive() as (url, received),
        listen(tmp_path / "out", send=url, quiet_s=600, say=said.append) as listener,
    ):
        node = destination(f"dicom://MEDVLM@127.0.0.1:{listener.address[1]}")
        node.send(later)
        listener.work()
        assert len(listener.inbox) == 1 and not said
        listener.quiet_s = 0.01
        with monkeypatch.context() as patch:
            patch.setattr(type(node), "send", lambda *_: (_ for _ in ()).throw(PacsUnavailable("it is down")))
            settle(listener)
        assert not received and "it is down" in said[-1]
        settle(listener)
        assert received.count("SR") == 1
        listener.inbox.save(with_meta(earlier[-1]))
        node.send(earlier[:-1])
        assert [row["date"] for row in settle(listener) if row["lesion"] == "GTV"].count("2024-06-01") == 1
        before = len(received)
        node.send(sorted((tmp_path / "out/dicom").rglob("*.dcm")))  # A router that sends our results back to us.
        settle(listener)
        assert len(received) == before and "Zzyzx" not in str(said)


def with_meta(path):
    dataset = dcmread(path, force=True)
    dataset.file_meta.TransferSyntaxUID = "1.2.840.10008.1.2"
    dataset.save_as(path, enforce_file_format=True)
    return path.read_bytes()


def test_only_listed_callers_get_in(tmp_path, storescu, capsys):
    (file, *_), saved = write_study(tmp_path, "1"), []
    callers = [Caller.parse(text) for text in ("CT1@127.0.0.0/8", "CT2@127.0.0.2")]
    with receiver.receiving(LOOPBACK, saved.append, callers=callers) as server:
        codes = [storescu(server.server_address[1], "-aet", title, file) for title in ("CT1", "CT2", "CT3")]
    with receiver.receiving(LOOPBACK, saved.append, callers=callers[1:]) as server:
        codes.append(storescu(server.server_address[1], "-aet", "CT2", file))
    assert [code == 0 for code in codes] == [True, False, False, False] and len(saved) == 1
    with pytest.raises(InputError, match="needs a list of callers"):
        receiver.check_address(("0.0.0.0", 0), [])
    assert main(["listen", "--out", str(tmp_path / "out"), "--allow", "*"]) == 2
    assert "would be anyone" in capsys.readouterr().err and not (tmp_path / "out").exists()


def test_what_cannot_be_kept_is_not_acknowledged(tmp_path, monkeypatch):
    files, box = write_study(tmp_path, "1"), Inbox(tmp_path / "received")
    with receiver.receiving(LOOPBACK, box.save) as server:
        node = destination(f"dicom://MEDVLM@127.0.0.1:{server.server_address[1]}")
        for module, name, value, said in (
            (inbox, "MIN_FREE_BYTES", 1 << 60, "is full"),
            (receiver, "MAX_OBJECT_BYTES", 5000, "stopped answering|broke off"),
            (inbox, "MAX_STUDY_FILES", 0, "C000"),
        ):
            with monkeypatch.context() as patch, pytest.raises(PacsError, match=said):
                patch.setattr(module, name, value)
                node.send(files)
        image = dcmread(files[0])
        with pytest.warns(UserWarning):
            image.StudyInstanceUID = "../../x"
        image.save_as(tmp_path / "odd.dcm")
        with pytest.raises(PacsError, match="C000"):
            node.send([tmp_path / "odd.dcm"])
        assert not [path for path in box.root.rglob("*") if path.is_file() and path.stat().st_size]
        monkeypatch.setattr(receiver, "MAX_OBJECT_BYTES", 10_000)  # The limit is on each, and not on their sum.
        node.send(files)
    assert len(list(box.root.rglob("*.dcm"))) == 11


def test_associations_are_limited_and_a_silent_caller_holds_up_no_other(monkeypatch):
    monkeypatch.setattr(receiver, "MAX_ASSOCIATIONS", 3)
    entity = AE()
    entity.add_requested_context(receiver.Verification)
    with receiver.receiving(LOOPBACK, [].append) as server, ExitStack() as stack:
        stack.enter_context(socket.create_connection(server.server_address))
        associations = [entity.associate(*server.server_address) for _ in range(3)]
        assert [association.is_established for association in associations] == [True, True, False]
        assert associations[0].send_c_echo().Status == 0
        for association in associations:
            association.release()


def test_an_image_that_comes_while_its_study_is_measured_keeps_it_waiting(tmp_path):
    files, box = write_study(tmp_path, "1"), Inbox(tmp_path / "received")
    box.save(files[0].read_bytes())
    ((study, token),) = box.quiet(0).items()
    box.save(files[1].read_bytes())
    box.done(study, token)
    assert len(box) == len(Inbox(box.root)) == 1
    box.done(*box.quiet(0).popitem())
    assert len(box) == len(Inbox(box.root)) == 0
