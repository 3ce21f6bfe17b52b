import numpy as np
import pytest
import transformers as hf
from peft import LoraConfig, get_peft_model
from safetensors.torch import load_file

from dicom_tools import InputError
from medvlm_num import load_rned
from tests.medvlm_num import tiny_vlms as tiny
from tests.medvlm_num.rned.causal import EXAMPLES, language_model, loss, train, wrapped

SHOWN = [example | {"images": [np.full((9, 9), 50 * n, np.uint8)]} for n, example in enumerate(EXAMPLES)]


def with_lora(model):
    return get_peft_model(model, LoraConfig(target_modules=r"(?!.*vision).*[qv]_proj"))


@pytest.mark.parametrize("adapt", [lambda model: model, with_lora], ids=["whole", "lora"])
def test_a_model_without_a_source_loads_and_answers_the_same(adapt, tmp_path):
    rned = train(wrapped(adapt(language_model()), low=-5, resolution=2), EXAMPLES, 5)
    rned.save(tmp_path)
    loaded = load_rned(tmp_path)
    assert loss(loaded) == loss(rned) and loaded.answer(EXAMPLES, max_tokens=4) == rned.answer(EXAMPLES, max_tokens=4)


def test_an_adapter_keeps_a_projector_that_an_earlier_stage_trained_and_no_more(tmp_path):
    model = tiny.stock("smolvlm").requires_grad_(False)
    model.model.connector.requires_grad_()
    rned = train(wrapped(model, "smolvlm"), SHOWN, 2)
    rned.model = with_lora(model)
    for _ in range(2):  # A loaded model trains on, and is saved over its own folder.
        train(rned, SHOWN, 2).save(tmp_path)
        expected, rned = loss(rned, SHOWN), load_rned(tmp_path)
        assert loss(rned, SHOWN) == expected
    kept = [name for name in load_file(tmp_path / "rned.safetensors") if "lora_" not in name]
    assert sorted(kept) == ["model.model.connector.modality_projection.proj.weight", "num_in", "num_out"]
    rned.model = rned.model.merge_and_unload()
    rned.save(tmp_path)
    assert loss(load_rned(tmp_path), SHOWN) == pytest.approx(expected, rel=1e-3)


def test_an_adapter_goes_back_on_its_cut_source_and_on_no_other_weights(tmp_path):
    language_model().save_pretrained(source := tmp_path / "source")
    rned = train(wrapped(with_lora(hf.AutoModelForCausalLM.from_pretrained(source, num_hidden_layers=1))), EXAMPLES, 2)
    rned.save(saved := tmp_path / "saved")
    assert loss(load_rned(saved)) == loss(rned)
    with pytest.raises(InputError, match="trained on other weights"):
        load_rned(saved, base=language_model())
    moved = source.rename(tmp_path / "moved")
    assert loss(load_rned(saved, base=hf.AutoModelForCausalLM.from_pretrained(moved, num_hidden_layers=1))) == loss(
        rned
    )


def test_what_would_load_wrongly_or_overwrite_other_files_is_refused(tmp_path):
    rned = wrapped(model := language_model())
    with pytest.raises(InputError, match="not a whole saved RNED model"):
        load_rned(tmp_path)
    (tmp_path / "model").mkdir()
    with pytest.raises(InputError, match="did not write"):
        rned.save(tmp_path)
    del model.model.layers[1:]
    with pytest.raises(InputError, match="num_hidden_layers"):
        rned.save(tmp_path / "cut")


def test_an_adapter_that_is_saved_over_its_own_source_loses_nothing(tmp_path):
    wrapped(language_model()).save(first := tmp_path / "first")
    rned = load_rned(first)
    rned.model = with_lora(rned.model)
    train(rned, EXAMPLES, 2).save(first)
    load_rned(first).save(second := tmp_path / "second")
    assert loss(load_rned(second)) == loss(rned)
