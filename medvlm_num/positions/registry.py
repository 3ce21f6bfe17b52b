"""The position encodings by name."""

from __future__ import annotations

from dicom_tools import InputError
from medvlm_num.positions.absolute import Absolute
from medvlm_num.positions.base import Position, Shape
from medvlm_num.positions.compressed import Compressed
from medvlm_num.positions.fourier import Fourier
from medvlm_num.positions.hashed import Hashed
from medvlm_num.positions.interpolated import Interpolated
from medvlm_num.positions.polar import Polar
from medvlm_num.positions.relative import Relative
from medvlm_num.positions.shared import Shared
from medvlm_num.positions.two_scale import TwoScale

POSITIONS: dict[str, type[Position]] = {
    "absolute": Absolute,
    "relative": Relative,
    "polar": Polar,
    "two_scale": TwoScale,
    "shared": Shared,
    "interpolated": Interpolated,
    "hashed": Hashed,
    "compressed": Compressed,
    "fourier": Fourier,
}


def make_position(name: str, shape: Shape) -> Position:
    """Build the position encoding of that name."""
    if name not in POSITIONS:
        raise InputError(f"unknown position encoding {name!r}: expected one of {', '.join(POSITIONS)}")
    return POSITIONS[name](shape)
