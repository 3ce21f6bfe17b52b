import numpy as np
import pytest

from medvlm_num.tasks.grounding.confidence import CUTOFF, NOTED_SHARE, confidence, fitted


def test_the_fit_recovers_the_chances_and_notes_most_wrong_answers():
    rng = np.random.default_rng(0)
    signs = rng.normal(size=4000)
    right = rng.random(len(signs)) < 1 / (1 + np.exp(-1 - 2 * signs))
    figures = [{"constant": 1.0, "sign": sign} for sign in signs]
    fit = fitted(figures, np.where(right, 0.9, 0.1))
    assert (fit["constant"], fit["sign"]) == pytest.approx((1, 2), abs=0.2)
    noted = np.array([confidence(own, fit) < fit[CUTOFF] for own in figures])
    assert noted[~right].mean() == pytest.approx(NOTED_SHARE, abs=0.01)


def test_too_few_wrong_answers_give_no_fit():
    assert fitted([{"constant": 1.0}] * 100, np.append(np.ones(95), np.zeros(5))) == {}
