"""Find a report's labels, such as "FINDINGS:", "Liver:" and "Size:", and tell what each one opens."""

# ruff: noqa: SIM905 (word lists read better as text)
from __future__ import annotations

import re
from collections.abc import Iterator
from enum import Enum, auto
from functools import lru_cache
from typing import NamedTuple

from medvlm_num.text.anatomy import NAMES_LESION, WORD, sites_and_sides


class Section(Enum):
    """A part of a report."""

    TECHNIQUE = auto()
    HISTORY = auto()
    COMPARISON = auto()
    FINDINGS = auto()
    ADVICE = auto()
    OTHER = auto()


class Role(Enum):
    """What a label that opens no section stands for."""

    ORGAN = auto()  # "Liver:", "Lungs and pleura:"
    DETAIL = auto()  # "Right:", "Nodule 2:", which stay under the heading before them
    SIZE = auto()  # The next three are a template's fields.
    WHERE = auto()
    TRAIT = auto()
    UNKNOWN = auto()


FIELDS = (Role.SIZE, Role.WHERE, Role.TRAIT)
EARLIER = re.compile(r"\b(?:prior|previous(?:ly)?|prev|baseline|earlier|nadir|last|comparison)\b")

_MAX_WORDS_WITHOUT_COLON = 3
_NAMES: dict[Section | Role, str] = {
    Section.TECHNIQUE: r"(?:(?:ct|scan|imaging|exam\w*) )?(?:techniques?|protocol|acquisition|parameters)(?: and \w+)?"
    r"|technical \w+|procedure|exam(?:ination)?|(?:radiation )?dose|technik|t[eé]cnica",
    Section.HISTORY: r"(?:(?:clinical|patient|relevant|medical|past) ){0,2}(?:history|hx"
    r"|indications?)(?:\W+(?:and )?\w+)?"
    r"|clinical(?: (?:information|info|details|data|question|statement|context|notes?))?|reason for \w+(?: \w+)?"
    r"|(?:prior|previous) findings|background",
    Section.COMPARISON: r"comparisons?(?: (?:stud|exam|film)\w+)?|(?:prior|previous) (?:stud|exam|imag(?=ing)"
    r"|ct|scan)\w*",
    Section.FINDINGS: r"(?!other|additional|incidental)(?:.* )?findings|report|results?|observations|befund|hallazgos",
    Section.ADVICE: r"(?:\w+ )?(?:recommendations?|guidelines?)(?: for .*)?|fleischner.*",
    Section.OTHER: r"(?:.* )?(?:impressions?|conclusions?)|summary|opinion|addendum|assessment|interpretation",
    Role.SIZE: r"(?:(?:current|today's|prior|previous|baseline|mean|average|max\w*|longest|overall|total|solid"
    r"|axial) ){0,2}"
    r"(?:size|dimensions?|measurements?|diameter|(?:long|short)[ -]axis(?: diameter)?|length|width|volume|component"
    r"|attenuation|density)(?: (?:on |at )?(?:prior|previous|baseline|today|now)\w*(?: \w+)?)?"
    r"|current|today|prior|previous(?:ly)?|baseline|nadir",
    Role.WHERE: r"(?:(?:current|prior|previous|baseline|key|anatomic\w*|finding|reference) )?(?:location|site"
    r"|lobe|segment"
    r"|side|laterality|organ|position|station|(?:(?:series|se|images?|ima?|img|slice)(?: ?/ ?|, | and | )?){1,2}"
    r"(?:location|number|no|reference|ref)?)",
    Role.TRAIT: r"composition|type|margins?|borders?|shape|morphology|calcifications?|consistency|texture|appearance"
    r"|enhancement|change|growth|status|stability|description|character\w*|category|l\w+-rads(?: category)?|comments?",
}
_PATTERNS = {kind: re.compile(pattern) for kind, pattern in _NAMES.items()}
_ORGAN_WORDS = frozenset(
    "and or lymph gland glands tract system tree duct ducts airway airways large central great small wall chest upper "
    "middle lower lobe lobes space spaces urinary gall parenchyma thoracic abdominal ascending descending main "
    "inferior "
    "vena collecting soft tissues r l".split()
)
_DETAIL_WORDS = frozenset(
    "right left rt lt bilateral upper middle lower lobe pole segment station level image series slice largest "
    "new stable "
    "ascending descending proximal mid distal infrarenal suprarenal thoracic abdominal root arch mediastinal hilar "
    "axillary supraclavicular subcarinal paratracheal retroperitoneal mesenteric pelvic inguinal iliac "
    "examples example for as follows including i ii iii iv v vi vii viii a b".split()
)
_LABEL = re.compile(
    r"(?:^(?P<indent>[ \t#]{0,40}+(?:(?:•|\(?\d{1,2}[.)])[ \t]{0,8}+)?)|(?<=[.;:!?] ) {0,8}+|(?<=[.:])(?=[A-Z])"
    r"|(?<= )(?=(?:FINDINGS|IMPRESSION|COMPARISON|TECHNIQUE|Findings|Impression) {0,4}:))"
    r"(?P<name>[^\W\d][\w'-]{0,30}+(?:(?:,? | ?[/&] ?)[^\W\d][\w'-]{0,30}+){0,7}+(?: ?#| #?\d{1,3}[a-zRL]?)?)"
    r"(?: ?\((?P<note>[^\W\d][\w ,/]{0,30})\))?"
    r" {0,8}+(?:(?P<colon>:(?!(?<=\d:)\d))|(?P<dash>(?<= )[-–—](?= )|=)|$)",
    re.MULTILINE,
)
_LINE_ENDS = re.compile(r"[ \t]*+(?:\n|\Z)")


class Label(NamedTuple):
    """A label, from `start` to `end`.

    Attributes:
        note: What it has in brackets, such as a unit.
        indent: The width of the spaces and the bullet before it, or None if it does not start its line.
        alone: Nothing follows it on its line.
    """

    start: int
    end: int
    name: str
    note: str
    kind: Section | Role
    indent: int | None
    alone: bool


def find_labels(text: str) -> Iterator[Label]:
    """Yield the labels of a text that has no markup. One with no colon must be a well-known name, or in capitals."""
    for match in _LABEL.finditer(text):
        name, indent = match["name"], None if match["indent"] is None else len(match["indent"])
        kind = kind_of(name.lower())
        if not match["colon"]:
            short = name.count(" ") < _MAX_WORDS_WITHOUT_COLON
            known = kind is Role.ORGAN or (isinstance(kind, Section) and short) or (kind in FIELDS and match["dash"])
            title = short and not match["dash"] and (name.isupper() or "#" in match[0] or name[-1].isdigit())
            if (
                indent is None
                or not name[0].isupper()
                or not (known or (title and not re.match(r"(?i)se|im|sl", name)))
            ):
                continue
        alone = bool(_LINE_ENDS.match(text, match.end()))
        yield Label(match.start("name"), match.end(), name, (match["note"] or "").lower(), kind, indent, alone)


@lru_cache(maxsize=2**12)
def kind_of(name: str) -> Section | Role:
    """Tell what a lower-case label opens."""
    words = WORD.findall(name)
    sites = sites_and_sides(words)[0]
    for kind, pattern in _PATTERNS.items():
        if pattern.fullmatch(name.rstrip(" #")) and not (sites and kind is Section.FINDINGS):
            return kind
    if _DETAIL_WORDS.issuperset(words) or NAMES_LESION.search(re.sub(r"\bnodes\b", "", name)):
        return Role.DETAIL
    if sites and all(word in _ORGAN_WORDS or any(sites_and_sides([word])) for word in words):
        return Role.ORGAN
    return Role.UNKNOWN
