import pytest
import torch

from dicom_tools import InputError
from medvlm_num.questions import Intent, QuestionReader, Wording, Wordings
from medvlm_num.questions.training import LabelledQuestion, fit_cutoff, train

TAUGHT = {
    "liver volume": {"liver", "volume"},
    "liver volume image 1": {"liver", "volume"},
    "lungs area , width": {"left lung", "right lung", "area", "width"},
    "abdominal aorta width": {"abdominal aorta", "width"},
    "$ width": {"named", "width"},
    "$ and $ width": {"named", "width"},
    "liver wall volume": set(),
}


@pytest.fixture(scope="module")
def reader():
    torch.manual_seed(0)
    reader = QuestionReader()
    examples = [Wording(tuple(text.split()), frozenset(labels)) for text, labels in TAUGHT.items()]
    optimizer = torch.optim.Adam(reader.parameters(), 2e-3)
    for _ in range(70):
        optimizer.zero_grad()
        reader.loss(examples).backward()
        optimizer.step()
    return reader.eval()


def test_it_learns_to_answer_and_to_decline(reader):
    assert reader.read("Livr volume slice #40?") == Intent(("liver",), ("volume",))
    assert reader.read("Lungs area, width") == Intent(("left lung", "right lung"), ("width", "area"))
    assert reader.read("liver wall volume") is None


def test_it_answers_only_for_the_names_that_it_is_given(reader):
    assert reader.read("liver volume", ["body"]) is None
    assert reader.read("lungs area, width", ["left lung"]) is None
    assert reader.read("liver volume", ["Liver"]).structures == ("Liver",)


@pytest.mark.parametrize(
    ("question", "expected"),
    [
        ("l3-Muscle width", ("L3_muscle",)),
        ("Segment 5's width", ("segment 5",)),
        ("aorta and segment 4 width", ("aorta", "segment 4")),
        ("abdominal aorta width", ("abdominal aorta",)),
    ],
)
def test_a_users_names_need_no_training(reader, question, expected):
    names = ["aorta", "abdominal aorta", "L3_muscle", "segment 4", "segment 5", "(*"]
    assert reader.read(question, names) == Intent(expected, ("width",))


def test_limits(reader):
    assert reader.read("liver volume images 3 to 9") is None
    assert reader.read("liver volume " * 60) is None
    assert reader.read("$ width", ["pancreas"]) is None
    with pytest.raises(InputError, match="longer than"):
        reader.read("x" * 2001)


def test_padding_changes_nothing(reader):
    short, long = reader.words.ids_of_each(["liver", "a much longer question"])
    torch.testing.assert_close(reader([short, long])[0], reader([short])[0], atol=1e-4, rtol=1e-4)


def test_the_cutoff_declines_a_wrong_answer_and_is_saved_in_half_precision(reader):
    fitted, loaded = QuestionReader().eval(), QuestionReader().eval()
    fitted.load_state_dict(reader.state_dict())
    fit_cutoff(fitted, [LabelledQuestion("liver volume", ["liver"], ["volume"])])
    assert fitted.read("liver volume")
    fit_cutoff(fitted, [LabelledQuestion("liver volume", [], [])])
    state = fitted.half().state_dict()
    loaded.load_state_dict(state)
    assert loaded.read("liver volume") is None and loaded.guess("liver volume")[0] == reader.read("liver volume")
    assert sum(tensor.nbytes for tensor in state.values()) < 5e6


def test_training_lowers_the_loss_on_other_wordings():
    torch.manual_seed(0)
    reader = QuestionReader().eval()
    others = list(Wordings(reader.words, 24, seed=1))
    before = reader.loss(others)
    train(reader, 8, batch=8)
    assert reader.loss(others) < before
