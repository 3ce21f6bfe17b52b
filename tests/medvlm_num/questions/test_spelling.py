import pytest

from medvlm_num.questions.images import references
from medvlm_num.questions.spelling import mended, plain_words


@pytest.mark.parametrize(
    ("typed", "plain"),
    [
        ("What’s the liver's AREA (cm²), slice #12?!", "what the liver area , cm2 , image 1"),
        ("62F: L3 cross-section in mm^2 & 3D size", "9 f , l3 cross section in mm2 and 3d size"),
        ("...", ""),
    ],
)
def test_a_question_has_one_spelling(typed, plain):
    assert " ".join(plain_words(references(typed).text)) == plain


def test_slips_are_mended_but_real_words_are_not():
    assert [mended(word, {"river"}) for word in ("livre", "splen", "kiddney", "aorts")] == [
        "liver",
        "spleen",
        "kidney",
        "aorta",
    ]
    assert [mended(word, {"river"}) for word in ("river", "adrenal", "cardia")] == ["river", "adrenal", "cardia"]
