"""What the page may ask to have changed. Anything else is refused before it reaches the store."""

from __future__ import annotations

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, StringConstraints

from pipelines.results.store import MAX_COMMENT_LETTERS, MAX_NAME_LETTERS

MAX_QUESTION_LETTERS, MAX_AT_ONCE = 500, 1000

Point = tuple[FiniteFloat, FiniteFloat, FiniteFloat]
Name = Annotated[str, StringConstraints(strip_whitespace=True, max_length=MAX_NAME_LETTERS)]


class _Edit(BaseModel):
    """`expect` is the patient's version that the reader was looking at, and `entry` the finding that is meant."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    author: Annotated[Name, Field(min_length=1)]
    expect: int
    entry: Name = ""


class Click(_Edit):
    """Measure at a point, or add the point to a lesion or take it away. With `keep`, a declined point is stored."""

    action: Literal["measure", "include", "exclude"]
    series: Name
    point: Point
    keep: bool = False


class CalipersEdit(_Edit):
    action: Literal["calipers"]
    series: Name
    lines: Annotated[list[tuple[Point, Point]], Field(min_length=1, max_length=2)]


class Ask(_Edit):
    """Without a question, it asks for the survey."""

    action: Literal["ask"]
    series: Name
    question: Annotated[str, StringConstraints(strip_whitespace=True, max_length=MAX_QUESTION_LETTERS)] = ""


class Follow(_Edit):
    action: Literal["follow"]


class Judge(_Edit):
    action: Literal["accept", "reject", "comment"]
    comment: Annotated[str, StringConstraints(strip_whitespace=True, max_length=MAX_COMMENT_LETTERS)] = ""


class Describe(_Edit):
    """Set fields of the lesion, or of the study."""

    action: Literal["lesion", "study"]
    fields: dict[Literal["name", "node", "site", "target", "new", "visit", "baseline"], bool | Name | None]


class Choose(_Edit):
    """`value` is the lesion's state on this date, or the UID of the lesion that it is the same as."""

    action: Literal["state", "link"]
    value: Name


class Undo(_Edit):
    action: Literal["undo"]
    events: Annotated[list[int], Field(min_length=1, max_length=MAX_AT_ONCE)]


class Sign(_Edit):
    """Sign the time point that the study belongs to."""

    action: Literal["sign"]


Edit = Annotated[
    Click | CalipersEdit | Ask | Follow | Judge | Describe | Choose | Undo | Sign, Field(discriminator="action")
]
