import pytest

from dicom_tools import InputError
from medvlm_num.text import read_report

CT_RATE = (
    "VolumeName;ClinicalInformation_EN;Findings_EN;Impressions_EN\r\n"
    'valid_1_a_1.nii.gz;Cough;"A 5×6 mm nodule;\r\nno effusion";Nodule\r\n'
    "valid_2_a_1.nii.gz;Fever;Clear;Normal\r\n"
)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_text_files_and_ct_rate_tables(tmp_path, encoding):
    (tmp_path / "r.txt").write_bytes("5×6 mm".encode(encoding))
    assert read_report(tmp_path / "r.txt") == "5×6 mm"
    (tmp_path / "r.CSV").write_bytes(CT_RATE.encode(encoding))
    text = read_report(tmp_path / "r.CSV", names=["", "valid_1/valid_1_a/valid_1_a_1.nii.gz"])
    assert text == "A 5×6 mm nodule;\r\nno effusion\n\nNodule"


@pytest.mark.parametrize(
    ("table", "names"), [("Report\n9 mm\n", ["x"]), ("accession,report\n007,9 mm\n7,5 mm\n", ["1.2.3", "007"])]
)
def test_plain_tables(tmp_path, table, names):
    (tmp_path / "r.csv").write_text(table)
    assert read_report(tmp_path / "r.csv", names=names) == "9 mm"


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("r.csv", "study,report\nanother,9 mm\n", "no report under this study"),
        ("r.csv", "report\n9 mm\n5 mm\n", "several reports"),
        ("r.csv", "study,notes\na,9 mm\n", "no column named report"),
        ("r.txt", " \n", "holds no text"),
        ("r.pdf", "%PDF-1.7", "PDF"),
    ],
)
def test_never_takes_another_studys_report_or_none(tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=message):
        read_report(tmp_path / name, names=["mine"])


@pytest.mark.parametrize(
    ("table", "study", "expected"),
    [
        ("accession,report\n1234/24,9 mm\n5678/24,5 mm\n24,3 mm\n", {"names": ["1.2.3", "1234/24"]}, "9 mm"),
        ("study,report\nA/ct,9 mm\nB\\ct.nii,5 mm\n", {"scan": "root/B/ct.nii.gz"}, "5 mm"),
        ("accession,MRN,report\n777,P1,9 mm\n777,P2,5 mm\n", {"names": ["777"], "patient_id": "P2"}, "5 mm"),
        ("study_uid,accession,report\n1.2.3,7,9 mm\n1.2.4,7,5 mm\n", {"names": ["1.2.4", "7"]}, "5 mm"),
        ("study_uid,accession,report\n1.2.3,7,9 mm\n", {"names": ["1.2.3", ""]}, "9 mm"),
    ],
)
def test_a_row_is_chosen_by_its_whole_key(tmp_path, table, study, expected):
    (tmp_path / "r.csv").write_text(table)
    assert read_report(tmp_path / "r.csv", **study) == expected


def test_another_patients_row_is_refused(tmp_path):
    (tmp_path / "r.csv").write_text("accession,Patient ID,report\n777,P1,9 mm\n")
    with pytest.raises(InputError, match="another patient"):
        read_report(tmp_path / "r.csv", names=["777"], patient_id="P2")
