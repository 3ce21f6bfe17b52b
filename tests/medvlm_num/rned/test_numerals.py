import pytest
from hypothesis import given
from hypothesis import strategies as st

from medvlm_num.rned.numerals import put_numbers, take_numbers


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("Which is larger, 41.5 mm or 17.2mm?", [41.5, 17.2]),
        ("It is 55%, or 3.", [55, 3]),
        ("12x8 mm, 12 x8, 3×4 and 10-20", [12, 8, 12, 8, 3, 4, 10, 20]),
        ("-30 HU, −5 and (-2)", [-30, -5, -2]),
        ("1,200.5 or 41,5 or 0,125 or .5 or 1e-3", [1200.5, 41.5, 0.125, 0.5, 0.001]),
        ("box (92,150) and [1, -2.5,300]; 1,2,3", [92, 150, 1, -2.5, 300, 1, 2, 3]),
        ("L4, T2-weighted, COVID-19, mm2, 3D, the 2nd, v1.2.3, 2024-01-03, 1/2/2024, 12:30", []),
        ("结节大小为12.5毫米", [12.5]),
        ("It ends.5 remain", [5]),
    ],
)
def test_numbers_are_read_as_people_write_them(text, values):
    template, found = take_numbers(text)
    assert (found, template.count("[NUM]")) == (values, len(values))


@given(st.lists(st.integers(-(10**6), 10**6), max_size=5), st.sampled_from([" mm, ", " by ", "; [NUM] ", " [NUM\\] "]))
def test_written_numbers_read_back_and_a_typed_token_stays_text(tenths, between):
    text = between.join(["Take", *(f"{n / 10:.1f}".removesuffix(".0") for n in tenths)])
    template, values = take_numbers(text)
    assert values == [n / 10 for n in tenths] and put_numbers(template, values, 1) == text


def test_decimals_follow_the_resolution_and_brackets_stay_tight():
    assert put_numbers("( [NUM]- [NUM]) - [NUM]", [0.12345, 100, -1e-9], 0.01) == "(0.123-100) - 0"
    assert put_numbers("[NUM]", [1200.4], 25) == "1200"
