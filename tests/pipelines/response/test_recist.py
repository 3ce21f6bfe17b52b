import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipelines.response import Lesion, assess_response, fleischner_mean_mm


def visits(**sizes):
    """Names that start with "node" are nodes, and their sizes are short axes."""
    return assess_response(
        Lesion("p", f"2024-01-{day:02}", name, name.startswith("node"), *((99, mm) if "node" in name else (mm, None)))
        for name, series in sizes.items()
        for day, mm in enumerate(series, 1)
        if mm != "no row"
    )


@pytest.mark.parametrize(
    ("sizes", "expected"),
    [
        ({"a": [100, 70]}, "PR"),
        ({"a": [100, 71]}, "SD"),
        ({"a": [20, 24]}, "SD"),
        ({"a": [25, 30]}, "PD"),
        ({"a": [100, 119.9]}, "SD"),
        ({"a": [10.1, 13.1], "b": [14.9, 16.9]}, "PD"),
        ({"a": [33, 23.1]}, "PR"),
        ({"a": [100, 50, 60]}, "PR PD"),
        ({"a": [165, 63, 65]}, "PR PR"),
        ({"a": [100, 70, None, 75]}, "PR NE PR"),
        ({"a": [20, 0], "node": [20, 9.9]}, "CR"),
        ({"a": [20, 0], "node": [20, 10]}, "PR"),
        ({"node": [20, 4, 9.5]}, "CR CR"),
        ({"a": [20, 0, 3]}, "CR PD"),
        ({"a": [20, 0], "b": [20, "no row"]}, "NE"),
        ({"a": [20, 48], "b": [20, None]}, "PD"),
        ({"a": [50, 10, 45], "b": [50, None, 45]}, "NE SD"),
        ({"a": [50, 10], "b": ["no row", 4]}, "PD"),
        ({"a": [50, 10], "b": [0, 4]}, "PD"),
        ({"a": [50, 10], "node": ["no row", 8]}, "PR"),
        ({"a": [50, 10], "b": [None, 20]}, "NE"),
    ],
)
def test_responses(sizes, expected):
    baseline, *later = visits(**sizes)
    assert baseline.response == "NE" and baseline.reason.startswith("baseline")
    assert " ".join(visit.response for visit in later) == expected


def test_the_sum_takes_short_axes_of_nodes_and_leaves_out_new_lesions():
    found = visits(a=[20, 15, None], node=[16, 12, 12], b=["no row", 9, 0])
    assert [visit.sum_mm for visit in found] == [36, 27, None]


@given(st.integers(100, 3000))
def test_thresholds_are_exact_for_any_baseline(tenths):
    assert visits(a=[tenths / 10, tenths * 7 / 100])[1].response == "PR"
    assert visits(a=[tenths / 10, max(tenths * 12, tenths * 10 + 500) / 100])[1].response == "PD"


def test_fleischner_mean_rounds_once():
    assert [fleischner_mean_mm(*axes) for axes in [(6.4, 4.5), (7, 6), (5.5, 5.4), (6, 5)]] == [5, 7, 5, 6]
