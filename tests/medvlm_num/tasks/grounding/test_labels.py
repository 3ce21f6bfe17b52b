import numpy as np
import pytest

from medvlm_num.tasks.grounding.labels import TaughtLabels, said

NAMES = ("gallbladder", "left kidney", "t1 vertebra", "skin lesion", "liver lesion")
TAUGHT = TaughtLabels(NAMES)


@pytest.mark.parametrize(
    "label", ["LeftKidney", "LEFTKIDNEY", "left_kidney", "<Left-Kidney>", "Kidney, left", "ｌeft\xa0kidney"]
)
def test_case_spacing_and_order_do_not_matter(label):
    assert label in TAUGHT and TAUGHT.spelt(label) == "left kidney"


@pytest.mark.parametrize("label", ["T1", "T1ce", "skin", "right kidney", ""])
def test_part_of_a_taught_label_is_not_taught(label):
    assert label not in TAUGHT and TAUGHT.spelt(label) == label


def test_all_that_training_says_is_taught():
    rng = np.random.default_rng(0)
    ways = {said(name, rng) for name in NAMES for _ in range(100)}
    assert {"gall bladder", "hepatic tumour"} <= ways and all(way in TAUGHT for way in ways)
    assert "a tumor of the liver" in TAUGHT
