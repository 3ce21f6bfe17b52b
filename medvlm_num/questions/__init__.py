"""The bundled model's text path: pretrained word vectors, and the reader that learns what a question asks."""

from medvlm_num.questions.images import MAX_QUESTION_CHARS, named_slice, normalised
from medvlm_num.questions.intent import QUANTITIES, STRUCTURES, Intent
from medvlm_num.questions.reader import QuestionReader
from medvlm_num.questions.wordings import Wording, Wordings
from medvlm_num.questions.words import WordVectors

__all__ = [
    "MAX_QUESTION_CHARS",
    "QUANTITIES",
    "STRUCTURES",
    "Intent",
    "QuestionReader",
    "WordVectors",
    "Wording",
    "Wordings",
    "named_slice",
    "normalised",
]
