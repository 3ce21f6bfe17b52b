import json
import pathlib

import pytest
import torch

from dicom_tools import InputError
from medvlm_num.checkpoint import SETTINGS, WEIGHTS, load_model, model_hash, save_model
from medvlm_num.model.vlm import NumberVLM
from medvlm_num.settings import Settings


@pytest.fixture
def saved(tmp_path):
    settings = {"backbone": {"width": 16, "layers": 1, "channels": [4, 4, 4]}, "modix": {"alpha": 0.2}}
    model = NumberVLM(Settings().updated(settings))
    save_model(model, tmp_path)
    return model, tmp_path


def rewrite(folder, **changes):
    (folder / SETTINGS).write_text(json.dumps(json.loads((folder / SETTINGS).read_text()) | changes))


def test_settings_and_weights_come_back_and_both_change_the_hash(saved):
    model, folder = saved
    loaded, before = load_model(folder), model_hash(folder)
    assert loaded.settings == model.settings
    torch.testing.assert_close(loaded.state_dict(), model.state_dict())
    rewrite(folder, calibration={"area": 2})
    assert model_hash(folder) != before


@pytest.mark.parametrize(
    ("changes", "message"),
    [({"format": 3}, "upgrade"), ({"modix": {"alfa": 1}}, "no setting named 'alfa'"), ({"backbone": {}}, "do not fit")],
)
def test_settings_that_cannot_be_used_are_named(saved, changes, message):
    rewrite(saved[1], **changes)
    with pytest.raises(InputError, match=message):
        load_model(saved[1])


def test_weights_that_hold_objects_are_not_unpickled(saved):
    torch.save({"path": pathlib.PurePosixPath("x")}, saved[1] / WEIGHTS)
    with pytest.raises(InputError, match="more than tensors"):
        load_model(saved[1])
