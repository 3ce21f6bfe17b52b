import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from dicom_tools import InputError
from medvlm_num.model.codecs import CODECS, frequencies, make_codec, rotate
from medvlm_num.settings import CodecSettings

VALUES = st.floats(-1000, 3000, width=32)


def anchor(width=128):
    return torch.randn(width, generator=torch.Generator().manual_seed(0))


@given(VALUES, VALUES)
def test_rotation_keeps_the_norm_and_adds_values(a, b):
    x, omega = anchor(), frequencies(128)
    twice = rotate(rotate(x, torch.tensor(a), omega), torch.tensor(b), omega)
    assert float(twice.norm()) == pytest.approx(float(x.norm()), rel=1e-5)
    torch.testing.assert_close(twice, rotate(x, torch.tensor(a + b), omega), atol=3e-3, rtol=0)


def test_rotation_follows_the_formula_and_stays_exact_for_bfloat16_embeddings():
    x = torch.tensor([1.0, 0, 0, 2]).bfloat16()
    slow = 300.6 * 5e5**-0.5
    expected = [np.cos(300.6), np.sin(300.6), -2 * np.sin(slow), 2 * np.cos(slow)]
    assert rotate(x, torch.tensor(300.6), frequencies(4)).tolist() == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize(("low", "high"), [(-20, 200), (-1100, 3100)])
@given(share=st.floats(0.02, 0.98))
def test_full_vector_decoding_inverts_the_encoding(low, high, share):
    codec, value = make_codec(CodecSettings(low=low, high=high), 128), low + share * (high - low)
    hidden = codec.encode(anchor(), torch.tensor([value])).bfloat16()
    median, lower, upper = codec.decode(hidden, codec.key(anchor()))[0].tolist()
    assert median == pytest.approx(value, abs=0.05)
    assert lower < value < upper < lower + 3


def test_a_weaker_hidden_state_gives_a_wider_interval():
    codec = make_codec(CodecSettings(), 128)
    hidden = codec.encode(anchor(), torch.tensor([40.0]))
    sure, unsure = codec.decode(torch.cat([hidden, hidden / 8]), codec.key(anchor()))
    assert unsure[2] - unsure[1] > 2 * (sure[2] - sure[1])


@given(st.integers(0, 1000))
def test_the_quantiles_are_those_of_the_softmax_spread_over_its_cells(seed):
    codec = make_codec(CodecSettings(low=0, high=30, step=0.5), 16)
    hidden, key = 3 * torch.randn(1, 16, generator=torch.Generator().manual_seed(seed)), codec.key(anchor(16))
    cumulative = np.r_[0, (hidden.double() @ key.double().T).softmax(-1).cumsum(-1)[0]]
    expected = np.interp([0.5, 0.05, 0.95], cumulative, np.arange(-0.25, 30.5, 0.5))
    assert codec.decode(hidden, key)[0].tolist() == pytest.approx(expected, abs=0.01)


def test_the_scalar_score_is_the_papers_and_its_loss_ramps():
    codec, x = make_codec(CodecSettings(name="scalar", p=0.3), 4096), anchor(4096)
    values = torch.tensor([7.0, 55.0, 140.0])
    hidden = codec.encode(x, values)
    assert codec.decode(hidden, x)[:, 0].tolist() == pytest.approx(values.tolist(), abs=0.3)
    weights = codec.omega**-0.3 * x.view(-1, 2).square().sum(1)
    score = (values[:, None] * codec.omega).cos() @ weights / weights.sum()
    torch.testing.assert_close(codec.loss(hidden, x, 0 * values, 1.0), (score - 1).square(), atol=1e-5, rtol=1e-3)
    torch.testing.assert_close(codec.loss(hidden, x, 0 * values, 0.25), codec.loss(hidden, x, 0 * values, 1.0) / 4)


@pytest.mark.parametrize("name", ["vector", "linear", "xval"])
def test_the_loss_leads_to_the_value(name):
    torch.manual_seed(0)
    codec, values = make_codec(CodecSettings(name=name), 64), torch.tensor([-7.5, 12.3, 88.0])
    hidden = torch.zeros(3, 64, requires_grad=True)
    optimizer = torch.optim.Adam([hidden], 0.01)
    for _ in range(250):
        optimizer.zero_grad()
        codec.loss(hidden, codec.key(anchor(64)), values, 1.0).sum().backward()
        optimizer.step()
    assert codec.decode(hidden, codec.key(anchor(64)))[:, 0].tolist() == pytest.approx(values.tolist(), abs=1)


@pytest.mark.parametrize(("name", "spelt"), [("digits", "12.3 -5.0"), ("ntl", "12.3 -5.0"), ("abacus", "3.21 -0.5")])
def test_digits_survive_the_round_trip(name, spelt):
    codec = make_codec(CodecSettings(name=name), 8)
    text, left = codec.write("size [NUM] [NUM].", [12.34, -5])
    template, numbers = codec.read(text, np.empty((0, 3)))
    assert (text, left, template, numbers[:, 0].tolist()) == (f"size {spelt}.", (), "size [NUM] [NUM].", [12.3, -5])


def test_number_token_loss_is_the_expected_distance_and_spares_words():
    codec, logits = make_codec(CodecSettings(name="ntl"), 8, range(2, 13)), torch.full((2, 14), -1e4)
    logits[:, [2 + 3, 2 + 9]] = 0  # Even odds on 3 and 9.
    assert codec.digit_loss(logits, torch.tensor([2 + 4, 0])) == pytest.approx(0.3 * (1 + 5) / 2)


def test_abacus_marks_each_digit_by_its_place_in_its_own_number():
    codec, ids = make_codec(CodecSettings(name="abacus"), 2, range(2, 13)), torch.tensor([[0, 5, 12, 4, 1, 7, 12]])
    codec.place_code.weight.data[:] = torch.arange(16.0)[:, None]
    assert codec.encode_digits(torch.zeros(1, 7, 2), ids)[0, :, 0].tolist() == [0, 1, 2, 3, 0, 1, 2]
    assert codec.encode_digits(torch.zeros(1, 1, 2), ids[:, :4])[0, :, 0].tolist() == [3]


def test_added_and_individual_encodings():
    added, individual = (make_codec(CodecSettings(name=name), 2) for name in ("added", "individual"))
    assert added.encode(torch.tensor([[1.0, 2]]), torch.tensor([7.5])).tolist() == [[8.5, 9.5]]
    individual.value_code.weight.data[:] = individual.candidates(0.25)[:, None]
    assert individual.encode(torch.zeros(3, 2), torch.tensor([7.6, -99, 999]))[:, 0].tolist() == [7.5, -20, 200]


def test_an_unknown_codec_is_refused_with_the_list():
    with pytest.raises(InputError, match=", ".join(CODECS)):
        make_codec(CodecSettings(name="rotary"), 8)
