import numpy as np
import pytest

from medvlm_num.positions import audit

OFFSETS = np.repeat([[0.1, 0], [0, -0.4], [-0.6, 0.6]], 40, axis=0)


def test_an_imbalance_past_a_fifth_is_warned_of():
    result = audit(OFFSETS, np.repeat([1, 1, 1.3], 40), attention=np.repeat([0.9, 0.9, 0.8], 40))
    assert (result.counts, result.error) == ([40] * 3, pytest.approx([1, 1, 1.3]))
    assert result.imbalance == pytest.approx({"error": 0.3, "attention": -1 / 9})
    assert result.warnings == ["error is 30% higher in the outer ring than at the centre"]


def test_a_hard_kind_of_case_that_lies_far_out_is_no_bias():
    hard = np.arange(120) % 40 < np.repeat([5, 20, 35], 40)
    assert audit(OFFSETS, 1 + hard).warnings
    assert audit(OFFSETS, 1 + hard, groups=hard).imbalance == pytest.approx({"error": 0})


def test_few_cases_give_no_verdict():
    result = audit([[0, 0], [0.9, 0]], [1, 5])
    assert (result.error, result.attention, result.imbalance) == ([1, None, 5], [None] * 3, {})
