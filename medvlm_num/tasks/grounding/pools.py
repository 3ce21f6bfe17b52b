"""Which structure a question is about. Drawn evenly, the many key slices would crowd out all else."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np
from numpy.random import Generator

from medvlm_num.tasks.grounding.cases import CT, PHOTO, Exam, Structure
from medvlm_num.tasks.grounding.labels import PAIRS

MIN_SLICES = 8  # Of a scan that gives other views and successive slices.
_CROP_MM, _SMALL_CROP_MM = 220.0, 70.0
# What the structures of each family of cases weigh together: anatomy, and lesions.
_SHARES = {
    "whole scan": (7.5, 1.6),
    "slice": (2.5, 2.4),
    "crop": (0.3, 1.2),
    "small crop": (0.1, 0.6),
    "MR": (2.0, 1.4),
    "PET": (1.0, 1.1),
    PHOTO: (0.8, 0.0),
}


def _family(case: Exam) -> str:
    if case.modality != CT:
        return case.modality
    if len(case.labels) == 1:
        return "slice"
    width_mm = case.labels.shape[2] * case.spacing_mm[2]
    return "small crop" if width_mm < _SMALL_CROP_MM else "crop" if width_mm < _CROP_MM else "whole scan"


class Pools:
    """The structures that suit each kind of question.

    The pools are "any"; "named"; "solid", in scans of several slices; "shared", which other patients have too;
    "rescanned", which the same patient has in another scan; and "followed", where that scan is of the same modality.

    Attributes:
        families: The cases, grouped by modality and extent.
        names: Those of all the structures.
    """

    def __init__(self, cases: Sequence[Exam]) -> None:
        families = defaultdict(list)
        self._named: dict[str | tuple[str, str], list[Structure]] = defaultdict(list)
        for case in cases:
            families[_family(case)].append(case)
        self.families = list(families.values())
        every = [structure for case in cases for structure in case.structures()]
        named = [structure for structure in every if structure.name]
        for structure in named:
            self._named[structure.name].append(structure)
            self._named[structure.name, structure.case.patient].append(structure)
        self.names = sorted({structure.name for structure in named})
        single = [structure for structure in every if structure.name not in PAIRS.values()]
        # A wide name, such as "lesion", does not make two things counterparts.
        narrow = [s for s in named if len(s.values) == 1 and s.name == s.case.names[s.values[0]][0]]
        own = [structure for structure in narrow if structure.case.patient]
        pools = {
            "any": single,
            "named": named,
            "solid": [structure for structure in single if len(structure.case.labels) >= MIN_SLICES],
            "shared": [s for s in narrow if len(self._named[s.name]) > 1 and s.name != "lesion"],
            **{pool: [s for s in own if self.partners(s, pool)] for pool in ("rescanned", "followed")},
        }
        self._pools = {name: (pool, _weights(pool, name).cumsum()) for name, pool in pools.items() if pool}

    def has(self, pool: str) -> bool:
        """Tell whether a pool holds anything."""
        return pool in self._pools

    def draw(self, pool: str, rng: Generator) -> Structure | None:
        """Return one of a pool's structures, if it has any."""
        if pool not in self._pools:
            return None
        structures, weights = self._pools[pool]
        return structures[np.searchsorted(weights, rng.random() * weights[-1])]

    def partners(self, structure: Structure, pool: str) -> list[Structure]:
        """Return a structure's counterparts in other cases."""
        case = structure.case
        same = self._named[structure.name if pool == "shared" else (structure.name, case.patient)]
        return [s for s in same if s.case is not case and (pool != "followed" or s.case.modality == case.modality)]


def _weights(structures: Sequence[Structure], pool: str) -> np.ndarray:
    """Within a family, a name weighs more the more cases have it, but less than in proportion."""
    groups = [(_family(s.case), s.is_lesion) for s in structures]
    counts = Counter(zip(groups, (s.name for s in structures), strict=True))
    weights = np.array([counts[group, s.name] ** -0.2 for group, s in zip(groups, structures, strict=True)])
    totals: Counter[tuple[str, bool]] = Counter()
    for group, weight in zip(groups, weights, strict=True):
        totals[group] += weight
    # Only lesions were scanned in several modalities, and organs would crowd them out.
    anatomy = 0.03 if pool == "rescanned" else 0.3 if pool == "followed" else 1.0
    shares = [
        _SHARES[family][lesion] * (1 if lesion else anatomy) / totals[family, lesion] for family, lesion in groups
    ]
    return weights * shares
