"""The shipped reader, on the wordings that release 0.1 answered and declined."""

import pytest

from medvlm_num.questions import Intent

KNOWN = ["body", "left lung", "right lung", "trachea"]
ANSWERED = {
    ("body", "width"): [
        "How wide is the body on image 40?",
        "BODY WIDTH, slice #12",
        "What's the patient's transverse diameter at the level of image 7?",
        "How far is it from one side of the torso to the other on slice 3?",
        "Could you tell me the left-to-right extent of the trunk on the 14th slice?",
        "On image 22, how broad is this patient?",
        "Measure the lateral dimension of the body in mm (series 3, image 45).",
        "body LR diameter img 5",
    ],
    ("body", "depth"): [
        "How deep is the body on image 4?",
        "AP diameter of the patient, slice 9",
        "What does the torso measure from front to back on image 30?",
        "Give the anterior–posterior thickness of the body.",
        "How thick is the patient on slice 18?",
        "I'd like the A-P distance of the body at image no. 6, please",
    ],
    ("body", "area"): [
        "What is the cross-sectional area of the body on image 2?",
        "How many square millimetres does the body cover on slice 8?",
        "Body cross section area, image 11",
    ],
    ("left lung", "area"): ["How much area does the left lung take up on image 33?", "L lung area slice 20"],
    ("right lung", "width"): [
        "How wide is the patient's right lung on image 5?",
        "What is the distance across the lung on the right, on image 12?",
        "Right lung: transverse size on slice 41?",
    ],
    ("left lung", "depth"): ["What is the front-to-back size of the left lung in image 15?"],
    ("trachea", "width"): ["How wide is the windpipe on image 60?", "Tracheal coronal diameter, slice 70"],
    ("trachea", "diameter"): ["What is the diameter of the trachea on image 64?"],
    ("trachea", "depth"): ["sagittal diameter of the tracheal lumen on image 61"],
}
DECLINED = [
    "How wide is the liver on image 40?",
    "How wide is the vertebral body on image 40?",
    "How wide is the body of the pancreas?",
    "What is the body fat area on slice 3?",
    "What is the body surface area?",
    "How large is the nodule in the left lung?",
    "How tall is the patient?",
    "How thick is the tracheal wall?",
    "How wide is the wall of the trachea?",
    "How wide is the left half of the body?",
    "How deep is the trachea in the body?",
    "What is the distance from the trachea to the left lung?",
    "How wide is the body without the left lung?",
    "How wide is the body in inches?",
    "How wide is the body at L3?",
    "Is the trachea normal?",
    "Is there pneumonia?",
    "body",
    "",
]


@pytest.fixture(scope="module")
def read(measurer):
    return lambda question, names=KNOWN: measurer.model.backbone.reader.read(question, names)


@pytest.mark.parametrize(("expected", "question"), [(key, q) for key, questions in ANSWERED.items() for q in questions])
def test_wordings_are_understood(read, expected, question):
    assert read(question) == Intent(expected[:1], expected[1:])


@pytest.mark.parametrize("question", DECLINED)
def test_anything_else_is_declined(read, question):
    assert read(question) is None


def test_several_structures_and_quantities(read):
    assert read("Area and width of each lung") == Intent(("left lung", "right lung"), ("width", "area"))
    assert read("How big is the body?") == Intent(("body",), ("size",))
    assert read("How wide is the L3 (vertebral) body?", ["body", "L3 vertebral body"]).structures == (
        "L3 vertebral body",
    )
