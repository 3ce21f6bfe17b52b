import numpy as np
import pytest
from scipy import special

from medvlm_num.training.choices import WRONG, choice_weights, cut_off


def test_the_weights_behind_random_choices_are_found_again():
    rng, choices = np.random.default_rng(0), []
    for count in rng.integers(4, size=3000):
        signs = rng.normal(size=(count, 2))
        chosen = rng.choice(count + 1, p=special.softmax([*(signs @ (2, 1) - 0.5), 0]))
        choices.append(([{"one": 1, "a": a, "b": b} for a, b in signs], None if chosen == count else chosen))
    assert choice_weights(choices, 1) == pytest.approx({"one": -0.5, "a": 2, "b": 1}, abs=0.15)


def test_a_cut_off_keeps_as_many_as_it_may():
    doubts = np.random.default_rng(0).permutation(np.linspace(0, 1, 2001))
    assert cut_off(doubts, doubts) == pytest.approx(2 * WRONG, abs=1e-3)
    assert cut_off(doubts, np.ones_like(doubts)) == 0
