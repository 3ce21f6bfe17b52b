import pytest

from medvlm_num.tasks.grounding.wording import asked_image

BOX = "<|box_start|>(92,150),(120,173)<|box_end|>"


@pytest.mark.parametrize(
    ("task", "text", "count", "expected"),
    [
        ("Registered_Diff", "Where is the difference between the two?", 2, 1),
        ("multi_view", f"It is boxed in red in the first image({BOX}). Find it in the second image.", 3, 1),
        ("crossmodal", "In the third image, find what the red box marks in the first image.", 4, 2),
        ("object_tracking", "Track the red box of frame 1 to the 4th frame.", 6, 3),
        ("patch", "Locate the second region picture in the source image.", 5, 0),
        ("referring", "Box <|object_ref_start|>LeftKidney<|object_ref_end|>.", 3, None),
        ("referring", "<|object_ref_start|>T1ce<|object_ref_end|> in the last image", 3, 2),
    ],
)
def test_the_benchmarks_conventions_settle_the_truths_image(task, text, count, expected):
    assert asked_image(task, text, count) == expected
