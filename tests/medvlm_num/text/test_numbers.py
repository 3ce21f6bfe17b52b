import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from medvlm_num.text import NUM, join_numbers, split_numbers

PIECES = (  # noqa: SIM905
    "1|2,5|.8|1,200|1/2|½|3|0| | x |×|/|-|, | and | to |cm|mm|cm3| HU|HU = |cc|in|(|)|[|]|,|.|\n|image |T1|two |"
    "[NUM]|[NUM\\]|NUM|\\|İ|\u2009|subcentimeter|previously |from |minus |٣"
).split("|")


@pytest.mark.parametrize(
    ("text", "template", "values"),
    [
        ("1.2 x 0.8 cm at L4-L5 on T1, 3/4/09", "[NUM] x [NUM] mm at L4-L5 on T1, 3/4/09", [12, 8]),
        ("2 cm² and -80 UH on image 40", "[NUM] mm2 and [NUM] HU on image [NUM]", [200, -80, 40]),
        (
            "<|box_start|>(92,150),(12,5)<|box_end|>",
            "<|box_start|>([NUM],[NUM]),([NUM],[NUM])<|box_end|>",
            [92, 150, 12, 5],
        ),
        ("[1.5, -2, 3, 4] but (12,5 mm)", "[[NUM], [NUM], [NUM], [NUM]] but ([NUM] mm)", [1.5, -2, 3, 4, 12.5]),
        ("2-3 cm", "[NUM]-[NUM] mm", [20, 30]),
        ("a typed [NUM]", "a typed [NUM\\]", []),
    ],
)
def test_split(text, template, values):
    assert split_numbers(text) == (template, values)


@settings(max_examples=1000)
@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join))
def test_any_text_survives_the_round_trip(text):
    template, values = split_numbers(text)
    assert template.count(NUM) == len(values)
    assert join_numbers(template, values) == text


def test_predicted_numbers_are_rounded_once():
    assert join_numbers("[NUM] mm by [NUM] mm at [NUM]", [12.349, 8.0, -0.01]) == "12.3 mm by 8 mm at 0"
    with pytest.raises(ValueError, match="1 numbers, but 0"):
        join_numbers("[NUM]", [])
