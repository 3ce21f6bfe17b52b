import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from medvlm_num.model.modix import entropy, modix
from medvlm_num.settings import ModixSettings

PER_SLICE = 4


def tokens(count, seed=0, width=32):
    return torch.randn(1, count, width, generator=torch.Generator().manual_seed(seed))


def strides_of(text, vision, *, step_mm=2.0, **settings):
    index = torch.cat([torch.full((text.shape[1],), -1), torch.arange(vision.shape[1]) // PER_SLICE])[None]
    steps = torch.full((1, vision.shape[1] // PER_SLICE), step_mm)
    return modix(torch.cat([text, vision], 1), index > -2, index, steps, ModixSettings(**settings))


@pytest.mark.parametrize("count", [5, 80])
def test_the_papers_entropy_is_half_the_log_determinant(count):
    x = tokens(count)
    expected = np.linalg.slogdet(np.cov(x[0].double().T, bias=True) + 1e-6 * np.eye(32))[1] / 2
    assert float(entropy(x, torch.ones(1, count, dtype=bool), "paper")) == pytest.approx(expected, rel=1e-4)


def test_the_stride_follows_the_papers_formula():
    text, vision = 5 * tokens(60) + 1, 3 * tokens(80, 1) + 1
    h = [np.linalg.slogdet(np.cov(x[0].T, bias=True) + 1e-6 * np.eye(32))[1] for x in (text, vision)]
    cosines = torch.cosine_similarity(text[0, :, None], vision[0, None], dim=-1)
    ratio = (h[0] / h[1]) ** 0.3 * (cosines.amax(1).mean() / cosines.amax(0).mean()) ** 0.7
    assert float(strides_of(text, vision, entropy="paper", alpha=0.3).stride) == pytest.approx(float(ratio), rel=1e-3)


@given(
    slices=st.integers(1, 128),
    words=st.integers(1, 12),
    scale=st.sampled_from([0, 1e-3, 1, 1e3]),
    blank=st.booleans(),
    form=st.sampled_from(["spectral", "paper"]),
    reference_mm=st.sampled_from([None, 2.5]),
)
def test_strides_are_finite_and_bounded(slices, words, scale, blank, form, reference_mm):
    vision = scale * (tokens(1, 1).expand(1, slices * PER_SLICE, -1) if blank else tokens(slices * PER_SLICE, 1))
    steps = strides_of(tokens(words), vision, entropy=form, reference_mm=reference_mm).steps[0]
    assert (steps[:words] == 1).all()
    assert ((steps[words:] >= 0.1) & (steps[words:] <= 4)).all()


def test_the_spectral_stride_ignores_scale_and_is_finer_for_richer_slices():
    text, rich = tokens(8), tokens(16, 1)
    poor = rich[:, :2].repeat(1, 8, 1)
    assert float(strides_of(text, 50 * rich).stride) == pytest.approx(float(strides_of(text, rich).stride), rel=1e-4)
    assert strides_of(text, rich, alpha=1).stride < strides_of(text, poor, alpha=1).stride


def test_padding_and_answer_tokens_do_not_count():
    text, vision = tokens(6), tokens(8, 1)
    index = torch.tensor([[-1] * 9 + [0] * 4 + [1] * 4 + [-1] * 5])
    in_prompt = (torch.arange(22)[None] >= 3) & (torch.arange(22) < 17)
    padded = modix(
        torch.cat([tokens(3, 2), text, vision, tokens(5, 3)], 1), in_prompt, index, torch.ones(1, 2), ModixSettings()
    )
    assert float(padded.stride) == pytest.approx(float(strides_of(text, vision).stride), rel=1e-4)


def test_thin_and_thick_slices_of_one_body_span_alike_positions():
    text, thick = tokens(8), tokens(5 * PER_SLICE, 1)
    thin = thick.view(1, 5, 1, PER_SLICE, -1).expand(-1, -1, 3, -1, -1).flatten(1, 3)
    spans = [strides_of(text, x, step_mm=mm, reference_mm=2.5).steps.sum() for x, mm in ((thick, 3.0), (thin, 1.0))]
    assert float(spans[0]) == pytest.approx(float(spans[1]), rel=0.01)
