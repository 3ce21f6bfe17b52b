"""BLEU, ROUGE-L and METEOR of answers against one reference each. Nothing is downloaded."""

from __future__ import annotations

from collections.abc import Sequence
from statistics import fmean
from types import SimpleNamespace

METEOR, METEOR_WITHOUT_SYNONYMS = "METEOR", "METEOR without synonyms"
NO_WORDNET = (
    "WordNet is not installed, so METEOR matched only words and stems, and is not comparable with published figures. "
    "For the full score, run `python -m nltk.downloader wordnet` once, or set NLTK_DATA to a copy of that download."
)


def text_scores(answers: Sequence[str], references: Sequence[str]) -> dict[str, float]:
    """Return scores from 0 to 1, which ignore case: BLEU over the whole corpus, and the others as means.

    METEOR's synonyms come from NLTK's WordNet. Without that, the score has the name `METEOR_WITHOUT_SYNONYMS`.
    """
    # Imported on use: they take a second, and most evaluations have no text.
    from nltk.corpus import wordnet
    from nltk.translate.meteor_score import single_meteor_score
    from rouge_score.rouge_scorer import RougeScorer
    from sacrebleu import BLEU

    scores = {}
    for order in (1, 4):
        bleu = BLEU(lowercase=True, max_ngram_order=order, smooth_method="none", force=True)
        scores[f"BLEU-{order}"] = bleu.corpus_score(answers, [references]).score / 100
    pairs, rouge = list(zip(references, answers, strict=True)), RougeScorer(["rougeL"])
    scores["ROUGE-L"] = fmean(rouge.score(*pair)["rougeL"].fmeasure for pair in pairs)
    try:
        wordnet.ensure_loaded()
        name, synonyms = METEOR, wordnet
    except LookupError:
        name, synonyms = METEOR_WITHOUT_SYNONYMS, SimpleNamespace(synsets=lambda word: [])
    words = ([bleu.tokenizer(text).split() for text in pair] for pair in pairs)
    return scores | {name: fmean(single_meteor_score(truth, said, wordnet=synonyms) for truth, said in words)}
