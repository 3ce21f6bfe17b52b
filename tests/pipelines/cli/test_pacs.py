import json

import pytest
import requests
from dicomweb_client import DICOMwebClient
from pydicom import dcmread
from pydicom.uid import RLELossless

from dicom_tools import pacs
from dicom_tools.discovery import find_studies
from pipelines.batch import run_batch
from pipelines.cli import main
from tests.pipelines.stand_in import StandInModel, ball_volume, read_rows, write_study, write_worklist
from tests.servers import running_orthanc, unused_port


@pytest.fixture
def session():
    with requests.Session() as session:
        session.trust_env, session.auth = False, ("reader", "s3cret")
        yield session


@pytest.fixture
def orthanc(need, tmp_path):
    with running_orthanc(need, tmp_path, users={"reader": "s3cret"}) as url:
        yield url


def test_fetch_measure_store_and_read_back(orthanc, session, tmp_path, monkeypatch, capsys):
    root, out, log = tmp_path / "root", tmp_path / "out", tmp_path / "log"
    monkeypatch.setenv("MEDVLM_PACS_USER", "reader")
    monkeypatch.setenv("MEDVLM_PACS_PASSWORD", "s3cret")
    monkeypatch.setattr(pacs.web, "PAGE_SIZE", 2)
    for n in (1, 2, 3):
        pacs.DicomWeb(orthanc).send(write_study(tmp_path / "scanner", f"00{n}", study_date=f"2024-0{n}-01"))

    def command(*words):
        return main(["pacs", *map(str, words)]), "".join(capsys.readouterr())

    assert len(json.loads(command("query", orthanc, "--json")[1])) == 3
    assert len(json.loads(command("query", orthanc, "--since", "2024-02-01", "--json")[1])) == 2
    worklist = write_worklist(tmp_path / "list.csv", ["001", "003", "00*"])
    code, said = command("fetch", orthanc, "--worklist", worklist, "--out", root)
    assert code == 1 and "Files fetched: 22." in said and "worklist line 4" in said and "ID-" not in said

    def batch(**options):
        log.write_text("")
        return run_batch(root, out, worklist=worklist, model=StandInModel(log=str(log)), workers=1, **options)

    client = DICOMwebClient(orthanc, session)
    batch()
    assert not client.search_for_series(search_filters={"Modality": "SR"})
    with monkeypatch.context() as patch:
        patch.setenv("MEDVLM_PACS_PASSWORD", "wrong")
        assert batch(send=orthanc).not_sent == {"the PACS refused the login (HTTP 401)": 2}
    assert read_rows(out / "studies.csv")[0]["delivery"].startswith("not sent")
    assert (batch(send=orthanc).sent, log.read_text()) == (2, "")
    assert [row["delivery"] for row in read_rows(out / "studies.csv")] == ["sent", "sent", ""]
    assert command("send", out, orthanc) == (0, "Studies: 0 sent, 2 sent before, 0 not sent\n")

    row = read_rows(out / "measurements.csv")[0]
    stored = {
        dataset.Modality: dataset for dataset in client.retrieve_study(row["study"], (("application/dicom", "*"),))
    }
    assert set(stored) == {"CT", "SR", "OT"}
    numbers = [element.value for element in stored["SR"].iterall() if element.keyword == "NumericValue"]
    assert numbers[0] == float(row["long_mm"]) == 11
    assert "Files fetched: 0." in command("fetch", orthanc, "--study", row["study"], "--out", root)[1]


def test_classic_query_get_move_and_earlier_studies(need, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(pacs.archive, "FIRST_WAIT_S", 0)
    port, ours = unused_port(), unused_port()
    known = {"DicomModalities": {"us": ["MEDVLM", "127.0.0.1", ours]}}
    with running_orthanc(need, tmp_path, DicomServerEnabled=True, DicomPort=port, **known):
        url, scanner = f"dicom://ORTHANC@127.0.0.1:{port}", tmp_path / "scanner"
        dated = {"1": "2022-01-01", "2": "2023-01-01", "3": "2024-01-01", "4": "2025-01-01"}
        files = [f for name, day in dated.items() for f in write_study(scanner, name, patient_id="P*", study_date=day)]
        files += write_study(scanner, "other", patient_id="P2", study_date="2023-06-01")[:2]
        files += write_study(scanner, "namesake", patient_id="P*", patient_name="Else^One", study_date="2023-07-01")[:2]
        for file in files[11:22]:
            image = dcmread(file)
            image.compress(RLELossless, generate_instance_uid=False)
            image.save_as(file)
        pacs.destination(url).send(files)

        def command(*words):
            return main(["pacs", *map(str, words)]), "".join(capsys.readouterr())

        rows = json.loads(command("query", url, "--since", "2024-01-01", "--json")[1])
        assert sorted((row["date"], row["images"]) for row in rows) == [("2024-01-01", 11), ("2025-01-01", 11)]
        for way, earlier, accessions in (([], [1], "23"), (["--move", ours], [], "123")):
            root = tmp_path / accessions
            code, said = command("fetch", url, "--study", "3", "--out", root, *way, "--earlier", *earlier)
            assert code == 0 and f"Files fetched: {11 * len(accessions)}." in said, said
            fetched = {study.identity.accession_number: study.read() for study in find_studies(root)}
            assert (
                sorted(fetched) == list(accessions)
                and fetched["2"].header(0).file_meta.TransferSyntaxUID == RLELossless
            )
            assert all((volume.hu == ball_volume().hu).all() for volume in fetched.values())
        assert "Files fetched: 0." in command("fetch", url, "--study", "3", "--out", root)[1]
        code, said = command("fetch", url, "--study", "4", "--out", root, "--move", unused_port())
        assert code == 1 and "C-MOVE" in said and len(find_studies(root)) == 3
        monkeypatch.setenv("MEDVLM_PACS_TITLE", "STRANGER")
        code, said = command("query", url)
        assert code == 2 and "AE title" in said
