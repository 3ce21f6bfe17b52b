import json

import pytest

from pipelines.cli import main
from pipelines.demo import compare
from tests.pipelines.stand_in import read_rows


def test_the_bundled_model_finds_the_phantoms_true_sizes(tmp_path, capsys):
    assert main(["demo", "--out", str(tmp_path)]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert lines[-2] == f"Review page: {tmp_path / 'index.html'}"
    assert lines[-1].endswith(f": medvlm view {tmp_path / 'studies'} --out {tmp_path}")
    assert "Nothing was asked of DEMO-3, so it got a survey:" in lines
    rows = read_rows(tmp_path / "measurements.csv")
    assert {row["source"] for row in rows} == {"point", "report", "earlier study", "survey"}
    assert all((tmp_path / row["picture"]).is_file() for row in rows)

    comparisons = list(compare(tmp_path))
    assert [row.status for row in comparisons if row.truth_mm is None] == ["declined"]
    assert len(comparisons) == 21
    for row in filter(lambda row: row.truth_mm, comparisons):
        assert row.measured.value == pytest.approx(row.truth_mm, abs=2, rel=0.12), row

    assert main(["response", str(tmp_path), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)[-1]["response"] == "PD"


def test_the_demo_leaves_a_users_studies_alone(tmp_path, capsys):
    (tmp_path / "studies").mkdir()
    assert main(["demo", "--out", str(tmp_path)]) == 2
    assert "did not write" in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["studies"]
