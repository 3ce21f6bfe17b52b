"""Position encodings for slice tokens, and the audit of a bias towards the image's centre."""

from medvlm_num.positions.audit import Audit, audit, draw_positions
from medvlm_num.positions.base import Layout, Position, Shape
from medvlm_num.positions.registry import POSITIONS, make_position
from medvlm_num.positions.training import FreezePositions, edge_weights

__all__ = [
    "POSITIONS",
    "Audit",
    "FreezePositions",
    "Layout",
    "Position",
    "Shape",
    "audit",
    "draw_positions",
    "edge_weights",
    "make_position",
]
