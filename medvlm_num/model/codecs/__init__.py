"""Number codecs: how a value becomes a token's embedding, and a hidden state a value."""

from medvlm_num.model.codecs.base import DIGITS, Codec
from medvlm_num.model.codecs.registry import CODECS, make_codec
from medvlm_num.model.codecs.rotary import frequencies, rotate

__all__ = ["CODECS", "DIGITS", "Codec", "frequencies", "make_codec", "rotate"]
