import csv
import json

import numpy as np
import pytest

import medvlm_num
from medvlm_num.inference import engine, gather_requests
from pipelines.cli import main
from tests.bundle_runs import run_config
from tests.pipelines.stand_in import StandIn, write_study

pytestmark = pytest.mark.filterwarnings("ignore:parsing config_file")


def test_an_image_alone_is_surveyed_into_private_files(tmp_path, monkeypatch):
    monkeypatch.setattr(engine, "Measurer", lambda *_, **__: StandIn())
    write_study(tmp_path, "a")
    out = tmp_path / "out"
    assert run_config("inference", image=tmp_path / "folder-a", output_dir=out) == 0
    (result,) = json.loads((out / "results.json").read_text())["results"]
    assert [finding["site"] for finding in result["answer"]["findings"]] == ["body"]
    with (out / "results.csv").open(encoding="utf-8-sig") as file:
        assert [(row["site"], row["quantity"]) for row in csv.DictReader(file)] == [
            ("body", "width"),
            ("body", "depth"),
        ]
    assert not any(path.stat().st_mode & 0o077 for path in (out, *out.iterdir()))


@pytest.mark.parametrize("given", [[[1, 2, 3], [-4, 5.5, 6]], "1,2,3 | -4,5.5,6", "1 2 3; -4 5.5 6"])
def test_further_points_may_be_lists_or_text(given):
    (scan,) = gather_requests({"image": "a", "lps": (0, 0, 0), "include": given, "exclude": (7, 8, 9)}, None, None)
    ((_, request),) = scan.requests
    assert np.array_equal(request.include_lps, [[1, 2, 3], [-4, 5.5, 6]]) and request.exclude_lps == [[7, 8, 9]]


def test_further_points_reach_the_model_from_both_command_lines(tmp_path, monkeypatch):
    calls = []

    class Measurer(StandIn):
        def __init__(self, *_, **__):
            super().__init__()

        def measure(self, volume, *, lps, **further):
            calls.append({name: np.array(points).tolist() for name, points in further.items()})
            return super().measure(volume, lps=lps)

    monkeypatch.setattr(engine, "Measurer", Measurer)
    monkeypatch.setitem(vars(medvlm_num), "Measurer", Measurer)
    study = write_study(tmp_path, "a")[0].parent
    options = {"lps": "6,-4,10", "include": "[[7,-4,10],[-8,-4,10]]", "exclude": "-9,0,9"}
    assert run_config("inference", image=study, output_dir=tmp_path / "out", **options) == 0
    words = "--lps 6,-4,10 --include 7,-4,10 --include -8,-4,10 --exclude -9,0,9"
    assert main(["measure", str(study), *words.split()]) == 0
    assert calls == [{"include_lps": [[7, -4, 10], [-8, -4, 10]], "exclude_lps": [[-9, 0, 9]]}] * 2
