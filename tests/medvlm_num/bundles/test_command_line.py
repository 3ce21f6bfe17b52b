from pathlib import Path

import monai.bundle
import pytest
import torch

from medvlm_num.bundles import bundle_path
from medvlm_num.checkpoint import load_model
from tests.bundle_runs import WORKFLOW, monai_bundle

pytestmark = pytest.mark.filterwarnings("ignore:parsing config_file")
GROUNDING = Path(bundle_path("medseq_grounding"))


def test_the_grounding_bundle_loads_without_data(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    loaded, saved = monai.bundle.load(GROUNDING.name, bundle_dir=GROUNDING.parent, device="cpu"), load_model(GROUNDING)
    assert loaded.settings == saved.settings
    torch.testing.assert_close(loaded.state_dict(), saved.state_dict(), rtol=0, atol=0)
    assert monai_bundle("run", "--config_file", GROUNDING / "configs/train.json") == 2
    assert "give --dataset_dir" in capsys.readouterr().err


@pytest.mark.parametrize("bundle", ["ct_measurement", "medseq_grounding"])
def test_our_workflow_refuses_an_unknown_option(bundle, capsys):
    config = Path(bundle_path(bundle), "configs/inference.json")
    assert monai_bundle("run", "--config_file", config, "--workflow_name", WORKFLOW, "--ouput-dir", "x") == 2
    assert capsys.readouterr().err == "medvlm: this config has no --ouput_dir: did you mean output_dir?\n"


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["inference"], "say what to measure"),
        (["--run_id=evaluating"], "say what to measure"),
        (["testing", "--workflow_name", WORKFLOW], "no run ID 'testing'"),
    ],
)
def test_the_run_ids_of_other_bundles_are_understood(words, said, capsys, tmp_path):
    config = Path(bundle_path("ct_measurement"), "configs/inference.json")
    assert monai_bundle("run", *words, "--config_file", config, "--output_dir", tmp_path) == 2
    assert said in capsys.readouterr().err.splitlines()[-1]
