import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from medvlm_num.tasks.grounding import Recorded, report
from medvlm_num.tasks.grounding.intervals import mcnemar_p, mean_interval, paired_p, share_interval


@given(st.lists(st.integers(-100, 100), min_size=2, unique=True))
def test_means_agree_with_scipy(percents):
    values = np.divide(percents, 100)
    test = stats.ttest_1samp(values, 0)
    assert mean_interval(values, least=-1) == pytest.approx(np.clip(test.confidence_interval(), -1, 1))
    assert paired_p(values) == pytest.approx(test.pvalue)


@given(st.integers(0, 300), st.integers(1, 300))
def test_counts_agree_with_scipy(hits, misses):
    test = stats.binomtest(hits, hits + misses)
    assert share_interval(hits, hits + misses) == pytest.approx(test.proportion_ci(method="wilson"), abs=1e-12)
    assert mcnemar_p(hits, misses) == pytest.approx(test.pvalue)


def test_too_little_gives_no_figure():
    assert (paired_p([0.2, 0.2]), mcnemar_p(0, 0)) == (None, 1)
    intervals = report([Recorded("a", (0, 0, 1, 1), (0, 0, 1, 1))])["intervals"]
    assert (intervals["iou"], intervals["strict_accuracy"]) == (None, None)
    assert intervals["accuracy"]["0.5"] == pytest.approx([0.2065, 1], abs=1e-4)
