import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dicom_tools import InputError, Series, Volume
from medvlm_num.questions import named_slice, normalised
from medvlm_num.questions.images import references

SCAN = Volume(np.zeros((2, 2, 150)), np.eye(4), series=Series(number=3))
FORTY_FIVE = """image 45|Image: 45.|IMG#45|im. 45|im45|ima 45|slice no. 45|slice number 45|slice nr 45|slice=45|slice-45
slice_45|slice (45)|image 045|on #45|axial 45|frame 45|instance number 45|imgae 45|image\u00a045
ｉｍａｇｅ ４５|the 45th slice|the 45th axial image|slice forty-five|image forty five|the forty-fifth slice
image 45/150|slice 45 of 150|image 45 (image 45)
series 3, image 45|se3 im45|image 45 of series 3|series 3/45|Se/Im: 3/45|(3:45)|(3/45)|image 3:45|S3 I45|s3/i45
image 45, 5 mm slices|image 45, 3D|image 45, and one more thing|image 45 and the first kidney|3rd series, image 45"""


@pytest.mark.parametrize("written", FORTY_FIVE.replace("\n", "|").split("|"))
def test_an_image_is_found_however_it_is_written(written):
    assert named_slice(SCAN, f"liver width {written}") == 44


@pytest.mark.parametrize(
    ("written", "number"),
    [("slice one hundred and twelve", 112), ("image a hundred", 100), ("the twelfth slice", 12), ("image 1,024", 1024)],
)
def test_long_numbers(written, number):
    assert references(written).images == {number}


@pytest.mark.parametrize(
    "text", ["no number", "slice 2.5 mm", "slices 5 mm thick", "im 45 years old", "40 slices", "dim 3", "patient #3"]
)
def test_other_numbers_name_no_image(text):
    assert named_slice(SCAN, text) is None


@pytest.mark.parametrize(
    ("question", "cause"),
    [
        ("image 151", "1 to 150"),
        ("image -4", "no image -4"),
        ("series 4", "is series 3"),
        ("the 4th series", "is series 3"),
        ("(4:45)", "is series 3"),
        ("x" * 2001, "longer than"),
        *(
            (several, "several")
            for several in ("image 3 or image 4", "images 3 to 9", "slice 3–9", "slices 3, 4 and 5", "image 40,41")
        ),
        ("slices three and four", "several"),
        ("the 3rd and 4th slices", "several"),
    ],
    ids=lambda value: value[:24],
)
def test_what_cannot_be_one_image_of_this_scan_is_an_error(question, cause):
    with pytest.raises(InputError, match=cause):
        named_slice(SCAN, question)


@pytest.mark.parametrize("text", ["image 40.5", "slice 4o", "slice index 40", "images 3 to 9", "series 2 and series 3"])
def test_an_image_that_is_not_understood_is_not_taken_for_none(text):
    assert references(text).unclear and not references("image 40, 5 mm slices").unclear


def test_normalised_keeps_only_the_words():
    assert normalised("What’s the BAR's length (series 3, image 4)?") == "what the bar length"


@settings(derandomize=True, max_examples=60)
@given(st.text(st.characters(exclude_categories=["N"]), max_size=30), st.integers(0, 999_999))
def test_an_image_is_found_after_any_text(text, number):
    assert number in references(f"{text}. Image {number}?").images
