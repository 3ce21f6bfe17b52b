import json
from pathlib import Path

import pytest

from dicom_tools import InputError
from medvlm_num.bundles import bundle_path, check_output_dir
from pipelines.cli import main


def test_a_copy_is_whole_and_names_itself(tmp_path, capsys):
    assert main(["bundle", "ct_measurement", "--copy", str(tmp_path / "mine")]) == 0
    copy, shipped = Path(capsys.readouterr().out.strip()), Path(bundle_path("ct_measurement"))
    assert {p.relative_to(copy) for p in copy.rglob("*")} == {p.relative_to(shipped) for p in shipped.rglob("*")}
    assert json.loads((copy / "configs/train.json").read_text())["bundle_root"]["otherwise"] == str(copy)


def test_nothing_is_overwritten(tmp_path, capsys):
    (tmp_path / "notes.txt").write_text("mine")
    assert main(["bundle", "ct_measurement", "--copy", str(tmp_path)]) == 2
    assert "not empty" in capsys.readouterr().err
    with pytest.raises(InputError, match="read-only"):
        check_output_dir(bundle_path("ct_measurement"))


def test_an_unknown_name_lists_the_bundles(capsys):
    assert main(["bundle", "../backbones"]) == 2
    assert "ct_measurement, medseq_grounding" in capsys.readouterr().err
