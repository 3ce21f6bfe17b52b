import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipelines.response import DatedLesion, assess_response, fleischner_mean_mm


def visits(**sizes):
    """Names that start with "node" are nodes, and their sizes are short axes."""
    return assess_response(
        DatedLesion(
            "p", f"2024-01-{day:02}", name, name.startswith("node"), *((99, mm) if "node" in name else (mm, None))
        )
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
        ({"a": [20, 0, 3, 3]}, "CR PD PD"),
        ({"node": [20, 8, 12]}, "CR PD"),
        ({"a": [50, 10], "b": ["no row", None]}, "PD"),
        ({"a": [50, 10], "node": ["no row", None]}, "PD"),
        ({"a": [50, 10, 10], "b": ["no row", 12, "no row"]}, "PD PD"),
        ({"a": [50, 10], "b": [0, None]}, "PR"),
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


def course(*rows, **rules):
    """Each row is a month and day of 2024, a name, a size, and further attributes."""
    lesions = (
        DatedLesion("p", f"2024-{day}", name, long_mm=mm, **(more[0] if more else {})) for day, name, mm, *more in rows
    )
    return assess_response(lesions, **rules)


@pytest.mark.parametrize(
    ("target_mm", "other", "non_target", "overall"),
    [
        (0, "gone", "CR", "CR"),
        (0, "present", "Non-CR/non-PD", "PR"),
        (0, "", "NE", "PR"),
        (30, "", "NE", "PR"),
        (50, "gone", "CR", "SD"),
        (None, "present", "Non-CR/non-PD", "NE"),
        (70, "gone", "CR", "PD"),
        (0, "progressed", "PD", "PD"),
    ],
)
def test_the_overall_response_follows_the_guidelines_table(target_mm, other, non_target, overall):
    _, visit = course(
        ("01-01", "a", 50),
        ("01-01", "b", 8, {"target": False}),
        ("03-01", "a", target_mm),
        ("03-01", "b", None, {"state": other}),
    )
    assert (visit.non_target, visit.overall, visit.roles) == (non_target, overall, {"a": "target", "b": "non-target"})


def test_a_patient_without_targets_has_a_response_too():
    states = {"01-01": "present", "03-01": "present", "05-01": "gone", "07-01": "present"}
    found = course(*((day, "effusion", None, {"target": False, "state": state}) for day, state in states.items()))
    assert [(v.overall, v.best) for v in found[1:]] == [("Non-CR/non-PD",) * 2, ("CR", "CR"), ("PD", "CR")]


def test_a_target_that_is_back_is_progression_only_after_an_overall_cr():
    other = [(day, "b", None, {"target": False, "state": "present"}) for day in ("01-01", "03-01", "05-01")]
    found = course(("01-01", "a", 50), ("03-01", "a", 0), ("05-01", "a", 3), *other)
    assert [visit.overall for visit in found] == ["NE", "PR", "PR"]


def test_scans_of_other_regions_within_14_days_are_one_time_point():
    first = ("01-01", "lung", 20), ("01-03", "liver", 30)
    found = course(*first, ("03-01", "lung", 28), ("03-02", "liver", 40))
    assert [(v.dates, v.sum_mm, v.overall) for v in found] == [
        (("2024-01-01", "2024-01-03"), 50, "NE"),
        (("2024-03-01", "2024-03-02"), 68, "PD"),
    ]
    assert [v.overall for v in course(("01-01", "lung", 20), ("01-16", "liver", 30))] == ["NE", "PD"]
    assert len(course(("01-01", "lung", 20), ("01-03", "lung", 21))) == 2


def test_a_visit_joins_or_parts_dates_as_it_says():
    far = course(("01-01", "lung", 20, {"visit": "V1"}), ("01-25", "liver", 30, {"visit": "v 1"}))
    near = course(("01-01", "lung", 20, {"visit": "V1"}), ("01-03", "liver", 30, {"visit": "V2"}))
    assert ([v.sum_mm for v in far], [v.overall for v in near]) == ([50], ["NE", "PD"])


def test_a_chosen_baseline_sets_earlier_dates_aside():
    rows = [("01-01", "a", 20), ("03-01", "a", 50), ("05-01", "a", 30)]
    marked = course(rows[0], (*rows[1], {"baseline": True}), rows[2])
    assert marked == course(*rows, baseline="2024-03-10")
    assert [(v.is_baseline, v.overall) for v in marked] == [(False, "NE"), (True, "NE"), (False, "PR")]


def test_undecided_lesions_become_targets_within_the_limits():
    sizes = {"liver 1": 50, "liver 2": 45, "liver 3": 44, "left lung": 30, "right lung": 29, "rll": 28, "spleen": 12}
    sizes |= {"adrenal": 9.9}
    (visit,) = course(*(("01-01", name, mm, {"target": None}) for name, mm in sizes.items()))
    targets = [name for name, role in visit.roles.items() if role == "target"]
    assert targets == ["liver 1", "liver 2", "left lung", "right lung", "spleen"] and not visit.provisional
    (visit,) = course(*(("01-01", name, mm) for name, mm in sizes.items()))
    assert visit.provisional and all(words in visit.reason for words in ("8 targets", "(liver)", "(lung)", "below"))


def test_doubt_at_the_baseline_or_the_nadir_makes_later_responses_provisional():
    for doubtful, expected in enumerate([[True, True, True], [False, True, True], [False, False, True]]):
        found = course(*((f"0{n + 1}-01", "a", mm, {"doubtful": n == doubtful}) for n, mm in enumerate((50, 20, 30))))
        assert [visit.provisional for visit in found] == expected and "provisional" in found[-1].reason


@pytest.mark.parametrize(
    ("sizes", "rules", "best"),
    [
        ((100, 90, 60, 90, 0), {}, "SD PR PR PR"),
        ((100, 130, 50), {}, "PD PD"),
        ((100, 60, 90), {"confirm_days": 28}, "SD SD"),
        ((100, 60, None, 60), {"confirm_days": 28}, "SD SD PR"),
        ((100, 60, 0, 0), {"confirm_days": 28}, "SD PR CR"),
        ((100, 90, 130), {"stable_days": 42}, "NE PD"),
    ],
)
def test_the_best_response_ends_at_progression(sizes, rules, best):
    found = course(*((f"0{n + 1}-01", "a", mm) for n, mm in enumerate(sizes)), **rules)
    assert " ".join(visit.best for visit in found[1:]) == best
