import shutil
import subprocess
import sys
from pathlib import Path

import huggingface_hub
import pytest

from dicom_tools import InputError
from medvlm_num import Measurer
from medvlm_num.checkpoint import save_model
from medvlm_num.model.lora import add_lora
from medvlm_num.sources import find_model
from tests.medvlm_num import tiny_vlms as tiny


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A stand-in for the hub, which serves what is put under its folder and notes what it is asked for."""
    asked = []

    def download(name, file, revision=None):
        asked.append(name)
        if not (path := tmp_path / name / file).exists():
            raise huggingface_hub.errors.LocalEntryNotFoundError(file)
        return str(path)

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    return tmp_path, asked


def test_a_bundle_on_the_hub_is_the_same_model_as_its_folder(hub):
    folder = hub[0] / "lab" / "nodules"
    save_model(tiny.build("compact"), folder)
    measurer = Measurer("lab/nodules", device="cpu")
    assert (measurer.model_name, measurer.model_hash) == ("lab/nodules", Measurer(folder, device="cpu").model_hash)


def test_a_stock_model_on_the_hub_is_loaded_by_its_name(hub):
    shutil.copytree(tiny.folder("smolvlm"), hub[0] / "lab" / "vlm")
    assert find_model("lab/vlm").stock == "lab/vlm"


def test_a_mistyped_folder_is_not_sent_to_the_hub(hub, monkeypatch):
    monkeypatch.chdir(hub[0])
    Path("runs").mkdir()
    for name in ("runs/typo", "typo", "/no/such/model", Path("lab/model")):
        with pytest.raises(InputError, match="there is no model folder"):
            find_model(name)
    assert not hub[1]
    with pytest.raises(InputError, match="neither a folder nor a model"):
        find_model("lab/absent")


def test_stock_models_have_their_own_hashes():
    assert len({find_model(tiny.folder(family)).hash() for family in ("smolvlm", "internvl")}) == 2


def test_an_adapter_loads_without_peft_or_monai(tmp_path):
    save_model(add_lora(tiny.build("smolvlm"), rank=1), tmp_path)
    code = "import sys, medvlm_num; medvlm_num.Measurer(sys.argv[1]); print({'peft', 'monai'} & {*sys.modules})"
    done = subprocess.run([sys.executable, "-c", code, tmp_path], capture_output=True, text=True, check=True)
    assert done.stdout.strip() == "set()"
