import numpy as np
import pytest

from medvlm_num.tasks.finding.cues import cues_in, names_lung


@pytest.mark.parametrize(
    ("report", "tags"),
    [
        ("Hypodense HEPATIC lesion in segment 7", "low-attenuation; liver"),
        ("Enlarged para-aortic node", "aortocaval; lymphadenopathy"),
        ("A pulmonary nodule", "lung nodule"),
    ],
)
def test_a_reports_words_give_the_cues_of_the_tags_that_were_learnt_from(report, tags):
    assert cues_in(report).sum() > 1
    np.testing.assert_array_equal(cues_in(report), cues_in(tags))


def test_a_cue_is_matched_from_the_start_of_a_word():
    assert not (cues_in("adrenal") * cues_in("renal")).any() and not cues_in("").any()
    assert names_lung(cues_in("lingula")) and not names_lung(cues_in("liver"))
