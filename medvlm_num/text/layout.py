"""Tell which section, heading and template entry each place in a report lies in."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from medvlm_num.text.anatomy import NODE, WORD, site_and_side, sites_and_sides
from medvlm_num.text.entries import Cell, table_cells, template_cells
from medvlm_num.text.gaps import REACH
from medvlm_num.text.labels import FIELDS, Label, Role, Section, find_labels
from medvlm_num.text.quantities import fold, quantity_in

_MAX_DEPTH = 4
_PREAMBLE = (Section.TECHNIQUE, Section.HISTORY, Section.COMPARISON)
# A heading that names several organs gives the first as the site only if the others merely go with it.
_GOES_WITH = {
    "lung": {"pleura", "trachea"},
    "liver": {"bile duct", "gallbladder"},
    "gallbladder": {"bile duct"},
    "kidney": {"ureter", "bladder"},
    "mediastinum": {"hilum", NODE},
    "aorta": {"vessel"},
}
_SEVERAL = re.compile(r"[,/&]|\b(?:and|or)\b")
_REFERENCE_LINE = re.compile(
    r"(?im)^[ \t]{0,40}+(?:(?:series|se|images?|ima?|slice)[ #.]{0,3}\d[\d ,/:-]{0,12}+){1,2}[ \t]*+\n(?=[ \t]*+\S)"
)
_SERIES_FOR_ALL = re.compile(
    r"(?i)(?=[ias])\b(?:(?:image (?:numbers|references)|all images) (?:[a-z]+ ){1,4}series (?P<all>\d{1,5})\b"
    r"|series (?P<list>\d{1,5})\)?:[ \t]*+\n)"
)
_BLANK_LINE = re.compile(r"\n[ \t]*+\n")
_LINE_END = re.compile(r"\n(?![ \t]*+[a-z])")
_FIRST_SENTENCE = re.compile(r"\s*+.*?(?:[.!?](?=\s++(?![a-z]))|\n(?![ \t]*+[a-z])|\Z)", re.DOTALL)


class Heading(NamedTuple):
    """The headings over a place, outermost first, with where each starts, and the site and side that they give."""

    names: tuple[tuple[int, str], ...] = ()
    site: str = ""
    side: str = ""

    def before(self, words: str, start: int) -> str:
        """Put in front of a sentence that begins at `start` the headings that are not part of it."""
        return ": ".join([*(name for at, name in self.names if at < start), words]) if self.names else words


class ReportLayout:
    """A report's sections, headings and entries.

    Attributes:
        body: The text, in which each name of a section or an organ gives way to a sentence's end.
        entries: The cells of its templates and tables, in order.
        series: Where a series is named for the images that follow, and where that ends.
        bare_numbers: The quantities whose unit stands in a cell's label.
    """

    def __init__(self, text: str) -> None:
        labels = list(_with_unknown_fields(find_labels(text)))
        self._sections = [(0, Section.OTHER), *_sections(text, labels)]
        self._headings = [(0, Heading()), *_headings(text, labels)]
        self.entries = sorted([*template_cells(text, labels), *table_cells(text)], key=_start)
        pieces, done = [], 0
        for label in labels:
            if label.kind is Role.ORGAN or isinstance(label.kind, Section):
                pieces += [text[done : label.start], "¶".rjust(label.end - label.start)]
                done = label.end
        self.body = _joined_to_references("".join([*pieces, text[done:]]))
        self.series = list(_series(text))
        cells = [cell for cell in self.entries if cell.unit]
        folded = fold(text) if cells else ""
        found = (quantity_in(folded, cell.start, cell.end, cell.unit) for cell in cells)
        self.bare_numbers = sorted(set(filter(None, found)))

    def at(self, position: int) -> tuple[Section, Heading]:
        """Return the section and the headings over a place."""
        section = self._sections[bisect_right(self._sections, position, key=_start) - 1][1]
        return section, self._headings[bisect_right(self._headings, position, key=_start) - 1][1]

    def series_at(self, position: int) -> int | None:
        """Return the series that was named once for all the images at a place."""
        index = bisect_right(self.series, position, key=_start)
        return self.series[index - 1][1] if index else None

    def cell_at(self, position: int) -> Cell | None:
        """Return the field or the table's cell that holds a place."""
        index = bisect_right(self.entries, position, key=_start)
        return self.entries[index - 1] if index and position < self.entries[index - 1].end else None


def _start(item: tuple[int, *tuple[object, ...]]) -> int:
    return item[0]


def _joined_to_references(text: str) -> str:
    """A line that holds only a reference goes with the line above, unless it opens a block or its forerunner did."""
    pieces, done = [], 0
    for line in _REFERENCE_LINE.finditer(text):
        above = text[max(line.start() - REACH, 0) : line.start()].rstrip(" \t")[:-1].rstrip(" \t")
        alternating = done and line.start() - done < REACH and text.count("\n", done, line.start()) == 1
        if alternating or not above or above.endswith(("\n", ":", "¶")) or line[0].rstrip().endswith(":"):
            start = max(line.start() - 1, done)
            pieces += [text[done:start], "¶" * (line.start() - start), line[0][:-1], " "]
            done = line.end()
    return "".join([*pieces, text[done:]])


def _series(text: str) -> Iterator[tuple[int, int | None]]:
    """A list under "Nodules (series 4):" has that series, and so has all after "image numbers refer to series 4"."""
    found = list(_SERIES_FOR_ALL.finditer(text))
    for match, following in zip(found, [*found[1:], None], strict=False):
        yield match.end(), int(match["all"] or match["list"])
        if match["list"] and (
            end := _BLANK_LINE.search(text, match.end(), following.start() if following else len(text))
        ):
            yield end.end(), None


def _with_unknown_fields(labels: Iterator[Label]) -> Iterator[Label]:
    """An indented label in line with the field before it is a field too."""
    indent = None
    for label in labels:
        if label.kind is Role.UNKNOWN and indent and label.indent == indent:
            label = label._replace(kind=Role.TRAIT)
        indent = label.indent if label.kind in FIELDS else None
        yield label


def _sections(text: str, labels: Sequence[Label]) -> Iterator[tuple[int, Section]]:
    """Yield where each section starts.

    Findings often follow the technique, history or comparison with no heading of their own. So unless a heading
    shows where such a section ends, it is one sentence long.
    """
    marks = [label for label in labels if label.kind is Role.ORGAN or isinstance(label.kind, Section)]
    for label, following in zip(marks, [*marks[1:], None], strict=False):
        yield label.start, label.kind if isinstance(label.kind, Section) else Section.OTHER
        limit = following.start if following else len(text)
        if label.kind in _PREAMBLE and not (following and following.kind is Section.FINDINGS):
            if following and following.kind is not Section.OTHER and following.indent is not None:
                body = limit - len(text[label.end : limit].lstrip())
                end = _LINE_END.search(text, body, limit)
            else:
                end = _FIRST_SENTENCE.match(text, label.end, limit)
            yield end.end() if end else limit, Section.OTHER


def _headings(text: str, labels: Sequence[Label]) -> Iterator[tuple[int, Heading]]:
    """Yield each place at which the headings change.

    One on a line of its own lasts until the next. An organ with text after it lasts for its paragraph, and any
    other for its line.
    """
    marks = [label for label in labels if label.kind not in FIELDS]
    stack: list[Label] = []
    for label, following in zip(marks, [*marks[1:], None], strict=False):
        while stack and (len(stack) >= _MAX_DEPTH or not _is_under(label, stack[-1])):
            stack.pop()
        if not isinstance(label.kind, Section):
            stack.append(label)
        yield label.start, _heading(stack)
        done, limit = label.end, following.start if following else len(text)
        while stack and not (last := stack[-1]).alone:
            ending = _BLANK_LINE if last.kind is Role.ORGAN and len(stack) == 1 else _LINE_END
            if not (end := ending.search(text, done, limit)):
                break
            stack.pop()
            done = end.start()
            yield done, _heading(stack)


def _is_under(label: Label, outer: Label) -> bool:
    if isinstance(label.kind, Section):
        return False
    if label.kind is Role.ORGAN:
        inner_site, outer_site = _site_and_side(label.name), _site_and_side(outer.name)
        indented = (label.indent or 0) > (outer.indent or 0) and outer.alone
        return outer_site[0] in (inner_site[0], NODE if indented else None) and not outer_site[1]
    if label.indent is None:
        return label.kind is Role.DETAIL and (outer.kind is Role.ORGAN or outer.alone)
    if label.indent > (outer.indent or 0) and outer.alone:
        return True
    return label.kind is Role.DETAIL and (outer.kind is Role.ORGAN or (outer.alone and not label.alone))


def _heading(stack: Sequence[Label]) -> Heading:
    site = side = ""
    for label in stack:
        own_site, own_side = _site_and_side(label.name)
        if own_site and site not in ("", NODE, own_site):
            side = ""
        site, side = site if site == NODE else own_site or site, own_side or side
    return Heading(tuple((label.start, label.name) for label in stack), site, side)


@lru_cache(maxsize=2**12)
def _site_and_side(name: str) -> tuple[str, str]:
    name = name.lower()
    words = WORD.findall(name)
    site, side = site_and_side(words)
    if _SEVERAL.search(name):
        sites, sides = sites_and_sides(words)
        side = side if len(set(sides)) == 1 else ""
        if sites and not (site == NODE and re.search(r"(?:al|ar|ary|ic) (?:lymph )?nodes$", name)):
            site = sites[0] if set(sites) <= {sites[0], *_GOES_WITH.get(sites[0], ())} else ""
    return site, side
