"""What is asked of a study."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

Fields = dict[str, str | bool | None]

_PLACE = ("lps", "ras", "voxel", "image", "pixel", "box_lps", "include_lps", "exclude_lps")


@dataclass(frozen=True)
class Request:
    """One point or rough box, one question, or one report. With none of these it asks for a survey.

    Attributes:
        lps, ras, voxel: The point, in one of these frames.
        pixel: Or its column and row, from 0, on the image numbered `image`.
        box_lps: Two opposite corners, as six numbers.
        include_lps, exclude_lps: Further points, which belong to the lesion or do not.
        report: A report's text, or its file.
        series: A series number, UID or label. Without it or `folder`, the study's default volume is meant.
        folder: A folder that holds the series.
        fields: What the user says of the lesion: `node`, `site`, `target` or `new`.
    """

    lps: Sequence[float] | None = None
    ras: Sequence[float] | None = None
    voxel: Sequence[float] | None = None
    image: int | None = None
    pixel: Sequence[float] | None = None
    box_lps: Sequence[float] | None = None
    include_lps: Sequence[Sequence[float]] = ()
    exclude_lps: Sequence[Sequence[float]] = ()
    question: str = field(default="", repr=False)
    report: str | Path = field(default="", repr=False)
    series: str = ""
    folder: str = field(default="", repr=False)
    label: str = field(default="", repr=False)
    fields: Fields = field(default_factory=dict)

    @property
    def has_point(self) -> bool:
        """Whether it names a place to measure."""
        return any(given is not None for given in (self.lps, self.ras, self.voxel, self.pixel, self.box_lps))

    @property
    def asked(self) -> str:
        """Its question or its points as text, which is the same whenever the same is asked."""
        given = {name: getattr(self, name) for name in (*_PLACE, "series")}
        return self.question or json.dumps({k: v for k, v in given.items() if v not in (None, (), [], "")})
