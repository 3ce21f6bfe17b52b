from importlib import import_module
from types import SimpleNamespace

import pytest

from medvlm_num.evaluation.conversations import Exchange, format_scores, score_exchanges, size_of
from medvlm_num.evaluation.text_scores import METEOR, METEOR_WITHOUT_SYNONYMS, text_scores


def wordnet(monkeypatch, synonyms=None):
    def load():
        if synonyms is None:
            raise LookupError

    def synsets(word):
        lemmas = [SimpleNamespace(name=lambda other=other: other) for other in synonyms.get(word, ())]
        return [SimpleNamespace(lemmas=lambda: lemmas)]

    monkeypatch.setitem(
        vars(import_module("nltk.corpus")), "wordnet", SimpleNamespace(ensure_loaded=load, synsets=synsets)
    )


@pytest.mark.parametrize(
    ("text", "size"),
    [
        ("It measures 1.2 cm.", ("single", 12)),
        ("A 12x5 mm nodule at L4, of 30 HU", ("paired", 60)),
        ("Nodules of 3-5 mm", None),
        ("A 10 x 8 x 6 mm nodule", None),
        ("No nodule.", None),
    ],
)
def test_a_text_has_one_size_or_none(text, size):
    assert size_of(text) == size


def test_figures_are_those_worked_out_by_hand():
    pairs = [
        ("It is 10 mm.", "It is 12 mm."),
        ("It is 2 cm.", "It is 19 mm."),
        ("It is 30 mm.", "It is 30 x 2 mm."),
        ("It is 10 x 5 mm.", "It is 8 x 5 mm."),
        ("No nodule.", "It is 4 mm."),
    ]
    scores = score_exchanges([Exchange("case", str(n), "?", *pair) for n, pair in enumerate(pairs)])
    single, paired = scores["single"], scores["paired"]
    assert [single[name]["value"] for name in ("mae", "r2", "success_rate")] == pytest.approx([1.5, 0.9, 2 / 3])
    assert (paired["mae"], paired["r2"]) == ({"value": 10, "low": None, "high": None}, None)
    assert (scores["answers"], scores["sizes"]["count"], scores["sizes"]["success_rate"]["value"]) == (5, 4, 0.75)
    assert "| paired (product, mm2) | 1 | 100.0% | 10.00 |  |" in format_scores(scores)


def test_text_scores_are_those_worked_out_by_hand(monkeypatch):
    answers, references = ["A big mass is seen here"], ["a large mass is seen here"]
    wordnet(monkeypatch, {"big": ["larg"]})
    expected = {"BLEU-1": 5 / 6, "BLEU-4": (5 / 6 * 3 / 5 * 2 / 4 * 1 / 3) ** 0.25, "ROUGE-L": 5 / 6}
    assert text_scores(answers, references) == pytest.approx(expected | {METEOR: 1 - 0.5 / 6**3})
    wordnet(monkeypatch)
    without = {METEOR_WITHOUT_SYNONYMS: 5 / 6 * (1 - 0.5 * (2 / 5) ** 3)}
    assert text_scores(answers, references) == pytest.approx(expected | without)


def test_empty_answers_score_nothing_and_a_missing_wordnet_is_named(monkeypatch):
    wordnet(monkeypatch)
    scores = score_exchanges([Exchange("case", "patient", "?", "It is 5 mm.", "")])
    assert set(scores["text"].values()) == {0} and scores["single"]["mae"] is None
    assert "python -m nltk.downloader wordnet" in format_scores(scores)
