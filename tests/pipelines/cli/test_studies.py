import json

from dicom_tools.ct_writer import write_ct_series
from pipelines.cli import main
from tests.dicom_tools.scans import make_volume


def test_the_listing_marks_the_default_and_explains_the_rest(tmp_path, capsys):
    write_ct_series(make_volume(3, step=4), tmp_path, patient_name="Secret", description="thick\x1b[2J")
    write_ct_series(make_volume(6), tmp_path, patient_name="Secret", series_number=2)
    assert main(["studies", str(tmp_path)]) == 0
    _, thick, thin = (text := capsys.readouterr().out).splitlines()
    assert thick.endswith("thicker slices") and thin.startswith("  * 2")
    assert "Secret" not in text and "\x1b" not in text
    assert main(["studies", str(tmp_path), "--series", "1", "--json"]) == 0
    (study,) = json.loads(capsys.readouterr().out)
    assert [(c["label"], c["default"]) for c in study["candidates"]] == [("1", True), ("2", False)]


def test_an_empty_folder_gets_one_line(tmp_path, capsys):
    assert main(["studies", str(tmp_path)]) == 2
    assert capsys.readouterr().err.count("\n") == 1
