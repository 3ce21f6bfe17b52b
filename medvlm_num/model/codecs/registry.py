"""The codecs by name."""

from __future__ import annotations

from collections.abc import Sequence
from importlib import import_module

from dicom_tools import InputError
from medvlm_num.model.codecs.base import Codec
from medvlm_num.settings import CodecSettings

# Each one's module and class. They are imported on use, so that the rivals stay out of the shipped model's path.
CODECS = {
    "vector": ("vector", "VectorCodec"),
    "scalar": ("scalar", "ScalarCodec"),
    "linear": ("heads", "LinearCodec"),
    "xval": ("heads", "XValCodec"),
    "added": ("heads", "AddedCodec"),
    "individual": ("heads", "IndividualCodec"),
    "digits": ("digits", "DigitCodec"),
    "ntl": ("digits", "NumberTokenLossCodec"),
    "abacus": ("digits", "AbacusCodec"),
}


def make_codec(settings: CodecSettings, width: int, digit_ids: Sequence[int] = ()) -> Codec:
    """Build the codec that `settings` names. The other arguments are those of `Codec`."""
    if settings.name not in CODECS:
        raise InputError(f"unknown codec {settings.name!r}: expected one of {', '.join(CODECS)}")
    module, name = CODECS[settings.name]
    return getattr(import_module(f"medvlm_num.model.codecs.{module}"), name)(settings, width, digit_ids)
