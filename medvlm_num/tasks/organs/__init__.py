"""Find named structures in a scan, and measure them."""

from medvlm_num.tasks.organs.anatomy import Anatomy, Draft, anatomy_at, map_anatomy, reference_anatomy
from medvlm_num.tasks.organs.marking import SEEN
from medvlm_num.tasks.organs.structures import STRUCTURES, quantities_of, survey_of

__all__ = [
    "SEEN",
    "STRUCTURES",
    "Anatomy",
    "Draft",
    "anatomy_at",
    "map_anatomy",
    "quantities_of",
    "reference_anatomy",
    "survey_of",
]
