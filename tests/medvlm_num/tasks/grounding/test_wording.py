import pytest

from dicom_tools import InputError
from medvlm_num.tasks.grounding.wording import Request, understand

BOX = "<|box_start|>(92,150),(120,173)<|box_end|>"


@pytest.mark.parametrize(
    ("text", "count", "expected"),
    [
        ("Where is the difference between the two?", 2, Request("difference", 1)),
        (
            f"They have one object in common, boxed in red in the first image({BOX}). Find it in the second image.",
            3,
            Request("view", 1, box=(92, 150, 120, 173)),
        ),
        ("In the third image, find what the red box marks in the first image.", 4, Request("match", 2)),
        ("Track the red box of frame 1 to the 4th frame, in a different window.", 6, Request("match", 3)),
        ("Where does the object of image-1 lie in image-2?", 2, Request("cutout", 1)),
        ("Locate the second region picture in the source image.", 5, Request("patch", 0, 2)),
        ("Where in the source image is the third image?", 4, Request("patch", 0, 2)),
        ("Box <|object_ref_start|>LeftKidney<|object_ref_end|>.", 3, Request("label", None, label="left kidney")),
        ("<|object_ref_start|>T1ce<|object_ref_end|> in the last image", 3, Request("label", 2, label="t1ce")),
    ],
)
def test_the_wording_settles_the_images(text, count, expected):
    assert understand(text, count) == expected


def test_an_image_that_is_not_there_is_refused():
    with pytest.raises(InputError, match="not among its 2"):
        understand("Find the red box's object in the fifth image.", 2)
