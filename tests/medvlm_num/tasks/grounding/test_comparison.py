from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dicom_tools import InputError
from medvlm_num.tasks.grounding import Recorded
from medvlm_num.tasks.grounding.comparison import compare


def run(*tenths):
    return [
        Recorded("a", (0, 0, width, 10), (0, 0, 10, 10), question=f"q{n}", images=(f"{n}.png",))
        for n, width in enumerate(tenths)
    ]


def test_gains_losses_and_unshared_questions():
    result = compare(run(2, 4, 9, 5, 1), run(6, 5, 3, 5))
    counts = [result[name] for name in ("count", "better", "worse", "gained", "lost", "only_first", "only_second")]
    assert counts == [4, 2, 1, 2, 1, 1, 0]
    assert [row["difference"] for row in result["questions"]] == pytest.approx([0.4, 0.1, -0.6, 0])
    assert [result["difference"], *result["interval"]] == pytest.approx([-0.025, -0.6922, 0.6422], abs=1e-4)


@given(st.permutations(run(*range(8))), st.sampled_from([{}, {"question": "in other words"}, {"images": ()}]))
def test_pairs_are_found_in_any_order_by_images_or_by_wording(shuffled, change):
    result = compare(run(*range(8)), [replace(answer, **change) for answer in shuffled])
    assert (result["count"], result["better"], result["worse"], result["p"]) == (8, 0, 0, None)


def test_runs_on_other_questions_are_refused():
    with pytest.raises(InputError, match="share no question"):
        compare(run(1), [replace(run(1)[0], images=("other.png",))])
