"""The slices of a series have headers of a few forms: the same elements in the same places, with other values.

Checking a header against a known form is one comparison, where parsing it is a step for each of its elements.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

Span = tuple[int, int, int]  # An element's tag, and its value's offset and length.


@dataclass(frozen=True, slots=True)
class HeaderForm:
    """The bytes that a header must have to be parsed as another was, and where its wanted values then lie."""

    length: int
    mask: int
    fixed: int
    places: Mapping[str, slice]

    @classmethod
    def of(cls, head: bytes, spans: Sequence[Span], wanted: Mapping[int, str], fixed: Collection[str]) -> HeaderForm:
        """Learn a form from a parsed header.

        Args:
            spans: Its top-level elements. The last one's value is beyond the header.
            wanted: The keywords of the tags to read.
            fixed: The keywords whose values steer the parsing, and so belong to the form.
        """
        length = spans[-1][1]
        mask, places = bytearray(b"\xff" * length), {}
        for tag, offset, size in spans[:-1]:
            if offset + size > length:  # Of undefined length: its content says where it ends.
                continue
            if keyword := wanted.get(tag):
                places[keyword] = slice(offset, offset + size)
            if keyword not in fixed:
                mask[offset : offset + size] = bytes(size)
        bits = int.from_bytes(mask, "little")
        return cls(length, bits, int.from_bytes(head[:length], "little") & bits, places)

    def read(self, head: bytes) -> dict[str, bytes] | None:
        """Return the wanted values, or None if the header has another form."""
        if len(head) < self.length or int.from_bytes(head[: self.length], "little") & self.mask != self.fixed:
            return None
        return {keyword: head[place] for keyword, place in self.places.items()}
