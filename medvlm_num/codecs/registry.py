"""The codecs by name."""

from __future__ import annotations

from dicom_tools import InputError
from medvlm_num.codecs.base import Codec
from medvlm_num.codecs.baselines import DigitCodec, LinearCodec, XValCodec
from medvlm_num.codecs.scalar import ScalarCodec
from medvlm_num.codecs.vector import VectorCodec
from medvlm_num.settings import CodecSettings

CODECS: dict[str, type[Codec]] = {
    "vector": VectorCodec,
    "scalar": ScalarCodec,
    "linear": LinearCodec,
    "xval": XValCodec,
    "digits": DigitCodec,
}


def make_codec(settings: CodecSettings, width: int) -> Codec:
    """Build the codec that `settings` names, for embeddings of `width` dimensions."""
    if settings.name not in CODECS:
        raise InputError(f"unknown codec {settings.name!r}: expected one of {', '.join(CODECS)}")
    return CODECS[settings.name](settings, width)
