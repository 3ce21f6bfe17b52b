"""Put a request into words, by the rules in `phrasing.txt`.

A rule is a `[name]` and its lines of choices, which are parted by `|`. Within a choice `(a|b|)` is one of these, and
`<name>` one of that rule's. `$nth` and `$n` are the number of the image asked about, `$oth` and `$o` that of another,
and `$cth` and `$c` a crop's among the crops. `@` is a phrase that depends on the question.
"""

from __future__ import annotations

import random
import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from numpy.random import Generator

from medvlm_num.tasks.grounding import wording
from medvlm_num.tasks.grounding.wording import CARDINALS, ORDINALS, Understood

NAMED, LABEL_START, LABEL_END = "\x01", "\x02", "\x03"
_INNERMOST = re.compile(r"\(([^()]*\|[^()]*)\)")
_LITERAL = {"(x1,y1),(x2,y2)": "\x04", "(<it>)": "\x05<it>\x06"}  # Brackets that offer no choice.
_MARKED = wording.VIEW, wording.MATCH
_UNNAMED_SHARE, _TAGGED_SHARE = 0.4, 0.5


@dataclass(frozen=True)
class Worded:
    """A question. In `marked`, control characters stand before the word that names the image, and round the label."""

    marked: str
    after_source: bool = False

    @property
    def text(self) -> str:
        """As it is asked."""
        return re.sub(f"[{NAMED}{LABEL_START}{LABEL_END}]", "", self.marked)


@cache
def _rules() -> dict[str, list[str]]:
    rules: dict[str, list[str]] = {}
    for line in Path(__file__).with_suffix(".txt").read_text(encoding="utf-8").splitlines():
        if header := re.fullmatch(r"\[(\w+)\]", line):
            choices = rules[header[1]] = []
        elif line and not line.startswith("#"):
            for literal, kept in _LITERAL.items():
                line = line.replace(literal, kept)
            depth, start = 0, 0
            for at, letter in enumerate(f"{line}|"):
                depth += (letter == "(") - (letter == ")")
                if letter == "|" and not depth:
                    choices.append(line[start:at].strip())
                    start = at + 1
    return rules


def _expanded(text: str, chance: random.Random) -> str:
    while (chosen := _INNERMOST.sub(lambda group: chance.choice(group[1].split("|")), text)) != text:
        text = chosen
    return re.sub(r"<(\w+)>", lambda rule: _expanded(chance.choice(_rules()[rule[1]]), chance), text)


def _numbers(letter: str, image: int, is_last: bool, mark: str, chance: random.Random) -> dict[str, str]:
    short = f"{image + 1}{('st', 'nd', 'rd')[image] if image < 3 else 'th'}"
    ordinal = chance.choice([ORDINALS[image]] * 6 + [short] + ["last", "final"] * is_last)
    cardinal = chance.choice([str(image + 1)] * 8 + [CARDINALS[image]] * 2 + ["ABCDEFGHIJ"[image]] * (0 < image < 6))
    return {f"${letter}th": mark + ordinal, f"${letter}": mark + cardinal}


def worded(request: Understood, count: int, rng: Generator) -> Worded:
    """Word a request about `count` images in one of many ways."""
    chance, kind = random.Random(int(rng.integers(2**62))), request.kind
    image = request.reference if kind == wording.PATCH else request.target or 0
    unnamed = count == 2 and image == 1 and chance.random() < _UNNAMED_SHARE / (2.5 if kind in _MARKED else 1)
    if kind == wording.DIFFERENCE:
        rule, phrase = kind if image == 1 and chance.random() < 0.5 else f"{kind}_named", ""
    elif kind == wording.LABEL:
        rule, phrase = (kind, "<among>") if request.target is None else (f"{kind}_named", "<in> <target>")
    else:
        rule, phrase = (f"{kind}_plain", "<the_crop>") if unnamed else (kind, "<that_crop>")
    text = _expanded(_expanded(f"<{rule}>", chance).replace("@", phrase), chance)
    is_pair = kind in (wording.DIFFERENCE, wording.CUTOUT)
    other = request.reference if is_pair else chance.choice([n for n in range(count) if n != image] or [0])
    fills = {"$count": chance.choice((CARDINALS[count - 1], str(count))), "$box": _box(request.box, chance)}
    fills["$tagged"] = "<|object_ref_start|>lesion<|object_ref_end|>"
    fills |= _numbers("n", image, image == count - 1, NAMED, chance) | _numbers("o", other, False, "", chance)
    fills |= _numbers("c", max(image - 1, 0), image == count - 1, NAMED, chance)
    after_source = bool(re.search(r"\$c(th)?\b", text))
    text = re.sub(r"\$(?!label)[a-z]+", lambda name: fills[name[0]], text)
    text = re.sub(r" (?=[.,;:?!])|^[ ,]+", "", " ".join(text.split()))
    text = re.sub(r"(^|[.?!] )([a-z])", lambda start: start[1] + start[2].upper(), text)
    text = text.replace("\x04", "(x1,y1),(x2,y2)").replace("\x05", "(").replace("\x06", ")")
    return Worded(text.replace("$label", _label(request.label, chance)), after_source)


def _box(box: wording.Box | None, chance: random.Random) -> str:
    if box is None:
        return ""
    forms = wording.box_text(box), "({:g},{:g}),({:g},{:g})".format(*box), "[{:g}, {:g}, {:g}, {:g}]".format(*box)
    return chance.choices(forms, (4, 1, 1))[0]


def _label(label: str, chance: random.Random) -> str:
    forms = label, label.title().replace(" ", ""), label.replace(" ", "_"), label.capitalize()
    spelt = chance.choices(forms, (6, 2, 1, 1))[0]
    if chance.random() < _TAGGED_SHARE:
        return f"<|object_ref_start|>{spelt}<|object_ref_end|>"
    quote = chance.choice(("", "", "", "", '"', "'"))
    return f"{quote}{LABEL_START}{spelt}{LABEL_END}{quote}"
