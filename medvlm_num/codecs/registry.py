"""The codecs by name."""

from __future__ import annotations

from collections.abc import Sequence

from dicom_tools import InputError
from medvlm_num.codecs.base import Codec
from medvlm_num.codecs.digits import AbacusCodec, DigitCodec, NumberTokenLossCodec
from medvlm_num.codecs.heads import AddedCodec, IndividualCodec, LinearCodec, XValCodec
from medvlm_num.codecs.scalar import ScalarCodec
from medvlm_num.codecs.vector import VectorCodec
from medvlm_num.settings import CodecSettings

CODECS: dict[str, type[Codec]] = {
    "vector": VectorCodec,
    "scalar": ScalarCodec,
    "linear": LinearCodec,
    "xval": XValCodec,
    "added": AddedCodec,
    "individual": IndividualCodec,
    "digits": DigitCodec,
    "ntl": NumberTokenLossCodec,
    "abacus": AbacusCodec,
}


def make_codec(settings: CodecSettings, width: int, digit_ids: Sequence[int] = ()) -> Codec:
    """Build the codec that `settings` names. The other arguments are those of `Codec`."""
    if settings.name not in CODECS:
        raise InputError(f"unknown codec {settings.name!r}: expected one of {', '.join(CODECS)}")
    return CODECS[settings.name](settings, width, digit_ids)
