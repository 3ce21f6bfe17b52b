import shutil
import socket
from urllib.parse import urlsplit

import nibabel as nib
import numpy as np
import pytest

from dicom_tools import InputError
from pipelines.batch.delivery import Delivery
from pipelines.cli import main
from pipelines.view import Server
from pipelines.view.library import OPEN_STUDIES
from tests.pipelines.view.clinic import AIR, MASS, NODE, SATELLITE, call, edit, scan, serving, study_keys
from tests.servers import running_archive

LINE = [[-40, 0, 0], [-10, 0, 0]]


@pytest.mark.usefixtures("store_only")
def test_only_the_link_opens_it_and_only_the_page_drives_it(server):
    link, (key, _) = server.link, study_keys(server.link)
    base, port = link.rsplit("/", 2)[0], urlsplit(link).port
    assert link.startswith("http://127.0.0.1:") and call(link)[0] == 200
    assert call(link, Host=f"localhost:{port + 1}")[0] == 200  # Through a tunnel.
    assert {call(url)[0] for url in (base, f"{base}/api/list", f"{link[:-2]}/", f"{link[:-1]}x/api/list")} == {403}
    assert call(link, Host=f"rebound.test:{port}")[0] == 403
    assert call(f"{link}api/list", **{"Sec-Fetch-Site": "same-site"})[0] == 403
    click = {"action": "measure", "author": "Ann", "expect": 0, "series": "2", "point": MASS}
    for origin in ("null", f"http://127.0.0.1:{port + 1}"):
        assert call(f"{link}api/studies/{key}/edits", click, Origin=origin)[0] == 403
    for path in ("store.sqlite", "../store.sqlite", "report/..%2Fstore.sqlite", "api/studies/..", "docs"):
        assert call(link + path)[0] in (400, 404)
    assert not server.desk.store.keys()
    with pytest.raises(InputError, match=f"port {port} is in use"):
        Server(server.desk, port)


@pytest.mark.usefixtures("store_only")
def test_bad_edits_are_refused_with_a_cause_and_change_nothing(server):
    link, (key, _) = server.link, study_keys(server.link)
    entry = edit(link, key, "measure", series="2", point=MASS)[1]["entry"]
    version = server.desk.store.version()
    for action, details, cause in [
        ("measure", {"series": "2", "point": [0, 0, 900]}, "outside the scan"),
        ("measure", {"series": "2", "point": [0, 0, float("nan")]}, "finite"),
        ("measure", {"series": "9", "point": MASS}, "series 9"),
        ("calipers", {"series": "2", "lines": [[[0, 0, 0], [9, 0, 8]]]}, "one axial slice"),
        ("accept", {"entry": entry, "author": " "}, "author"),
        ("lesion", {"entry": entry, "fields": {"node": "yes"}}, "yes or no"),
        ("comment", {"entry": entry, "comment": "x" * 10_001}, "at most 10000"),
        ("state", {"entry": "2.25.1", "value": "gone"}, "no such lesion"),
        ("undo", {"events": [999]}, "no such reading"),
    ]:
        status, reply = edit(link, key, action, **details)
        assert status == 400 and cause in reply["error"]
    with socket.create_connection(("127.0.0.1", urlsplit(link).port)) as wire:
        head = f"POST {urlsplit(link).path}api/studies/{key}/edits HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Length: 70000"
        wire.sendall(f"{head}\r\n\r\n".encode())
        assert b" 413 " in wire.recv(100)
    assert edit(link, key, "measure", series="2", point=AIR)[1]["declined"] == "there is nothing at the point"
    assert server.desk.store.version() == version


@pytest.mark.usefixtures("store_only")
def test_clicks_add_up_a_persons_calipers_outrank_them_and_each_can_be_undone(server):
    link, (key, later) = server.link, study_keys(server.link)

    def after(action, study=key, **details):
        status, reply = edit(link, study, action, **details)
        assert status == 200, reply
        return reply["events"], next(row for row in reply["patient"]["findings"] if row["key"] == study)

    _, first = after("measure", series="2", point=MASS)
    lesion = {"series": "2", "entry": first["entry"]}
    assert after("include", point=SATELLITE, **lesion)[1]["long_mm"] == pytest.approx(40, abs=1)
    _, row = after("exclude", point=SATELLITE, **lesion)
    assert (row["long_mm"], row["include"], row["exclude"]) == (first["long_mm"], [[*SATELLITE]], [[*SATELLITE]])
    events, row = after("calipers", lines=[LINE], **lesion)
    assert (row["long_mm"], row["model_long_mm"], row["reader"]) == (30, first["long_mm"], "Ann")
    assert "outranks" in edit(link, key, "include", point=NODE, **lesion)[1]["error"]
    assert after("undo", events=events)[1]["made_by"] == "model"

    assert after("state", later, entry=first["entry"], value="gone")[1]["outcome"] == "gone"
    _, row = after("measure", later, point=MASS, **lesion)
    assert row["change_mm"] == pytest.approx(-10, abs=0.5) and "state" not in row


@pytest.mark.usefixtures("store_only")
def test_it_shows_only_scans_under_its_root_follows_a_move_and_keeps_few_open(root, tmp_path):
    with serving(root, tmp_path / "out") as server:
        key, _ = study_keys(server.link)
        edit(server.link, key, "measure", series="2", point=MASS)
    (files := tmp_path / "files").mkdir()
    for n in range(OPEN_STUDIES + 1):
        nib.save(nib.Nifti1Image(scan({MASS: 10}, hu=n).hu, scan({MASS: 10}).affine), files / f"{n}.nii")
    with serving(files, tmp_path / "out") as server:
        *keys, _ = study_keys(server.link)
        assert "not under the folder" in call(f"{server.link}api/studies/{key}/series/2/slices/0")[1]["error"]
        library, opened = server.desk.library, []
        for n, other in enumerate(keys):
            call(f"{server.link}api/studies/{other}/patient")
            assert np.frombuffer(call(f"{server.link}api/studies/{other}/series/1/slices/10")[1], "<i2").max() == n
            opened.append(library.open(other))
        assert library.open(keys[-1]) is opened[-1] and library.open(keys[0]) is not opened[0]
    with serving(shutil.copytree(root, tmp_path / "moved"), tmp_path / "out") as server:
        assert call(f"{server.link}api/studies/{key}/series/2/slices/0")[0] == 200
        assert "has changed" in call(f"{server.link}api/studies/{key}/series/2/slices/0?stamp=old")[1]["error"]


def test_only_a_signed_time_point_is_sent(root, tmp_path):
    with running_archive() as (address, received), serving(root, tmp_path, Delivery(address, timeout_s=20)) as server:
        link, keys = server.link, study_keys(server.link)
        for key in keys:
            edit(link, key, "calipers", series="2", lines=[LINE])
        assert "sign it first" in call(f"{link}api/studies/{keys[0]}/send", {})[1]["error"] and not received
        assert b"NOT SIGNED" in call(f"{link}report/{keys[0]}")[1]
        edit(link, keys[0], "sign")
        assert call(f"{link}api/studies/{keys[0]}/send", {})[0] == 200 and received.count("SR") == 1


def test_unusable_arguments_exit_with_2(root, tmp_path, capsys):
    assert main(["view", str(tmp_path / "missing"), "--out", str(tmp_path / "out")]) == 2
    assert main(["view", str(root), "--out", str(root / "out")]) == 2
    said = capsys.readouterr().err
    assert "does not exist" in said and "lies among the scans" in said and not list(tmp_path.iterdir())
