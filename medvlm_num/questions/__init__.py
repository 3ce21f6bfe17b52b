"""The bundled model's text path: pretrained word vectors, and the reader that learns what a question asks."""

from medvlm_num.questions.words import WordVectors

__all__ = ["WordVectors"]
