"""Seeded questions with what they ask, drawn from the rules in the folder `grammar`.

A rule is a `[name]` and its lines. A line holds choices parted by `|`, which are equally likely unless the line
starts with a weight such as `3*`, which they share. Within a choice:

- `(a|b|)` is one of these, and `<name>` is one of that rule's choices;
- `<*.noun>` is the `noun` of the question's quantity, and `<+.noun>` that of a further one;
- `{liver, volume}` adds labels, also beside a rule's name, and `{no}` makes the question one to decline;
- `<~name>` adds no labels, and `<word>` is any word of the vocabulary.
"""

from __future__ import annotations

import random
import re
import string
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from itertools import accumulate
from pathlib import Path

from torch.utils.data import Dataset

from medvlm_num.questions.images import IMAGE_MARK, SERIES_MARK
from medvlm_num.questions.spelling import plain_words
from medvlm_num.questions.words import WordVectors

_DECLINE = "no"
# Each quantity's name in the grammar, its label, how often it is asked, and whether it is taken on one image.
_QUANTITIES = {
    "volume": ("volume", 5, False),
    "length": ("length", 4, False),
    "span": ("span", 4, False),
    "density": ("mean density", 4, True),
    "box": ("box", 2, False),
    "width": ("width", 4, True),
    "depth": ("depth", 4, True),
    "area": ("area", 3, True),
    "long": ("long axis", 2, True),
    "short": ("short axis", 2, True),
    "diameter": ("diameter", 4, True),
    "size": ("size", 4, True),
}
_QUANTITY_DRAWS = [name for name, (_, weight, _) in _QUANTITIES.items() for _ in range(weight)]
_SLIP_SHARE, _TERSE_SHARE, _UNPUNCTUATED_SHARE, _ASIDE_SHARE, _NONSENSE_SHARE = 0.08, 0.1, 0.2, 0.08, 0.1
_SMALL_WORDS = ("the", "is", "of", "a", "me", "does")
_ASIDES = ("actually", "just", "roughly", "please", "exactly", "really", "um", "like", "also", "again", "maybe", "then")

_Choice = list["str | list[_Choice]"]


@dataclass(frozen=True)
class Wording:
    """A question's plain words, and the `LABELS` that it asks for. One to decline has none."""

    words: tuple[str, ...]
    labels: frozenset[str]


@dataclass
class _Rule:
    labels: str
    choices: list[_Choice] = field(default_factory=list)
    weights: list[float] = field(default_factory=list)


def _choices(pieces: Iterator[str]) -> list[_Choice]:
    choices: list[_Choice] = [[]]
    for piece in pieces:
        if piece == ")":
            break
        if piece == "|":
            choices.append([])
        else:
            choices[-1].append(_choices(pieces) if piece == "(" else piece)
    return choices


@cache
def _rules() -> dict[str, _Rule]:
    rules: dict[str, _Rule] = {}
    for path in sorted(Path(__file__).with_name("grammar").glob("*.txt")):
        for line in path.read_text(encoding="utf-8").splitlines():
            if header := re.fullmatch(r"\[(.+)\] ?(.*)", line):
                rule = rules[header[1]] = _Rule(header[2])
            elif line and not line.startswith("#"):
                weight, _, body = line.partition("*") if re.match(r"\d+\*", line) else ("", "", line)
                choices = _choices(iter(re.findall(r"[(|)]|<[^>]+>|\{[^}]+\}|[^(|)<{]+", body)))
                rule.choices += [_stripped(choice) for choice in choices]
                rule.weights += [int(weight or len(choices)) / len(choices)] * len(choices)
    for rule in rules.values():
        rule.weights = list(accumulate(rule.weights))
    return rules


def _stripped(choice: _Choice) -> _Choice:
    if choice and isinstance(choice[0], str):
        choice[0] = choice[0].lstrip()
    if choice and isinstance(choice[-1], str):
        choice[-1] = choice[-1].rstrip()
    return choice


class _Draw:
    """One expansion of the grammar, with the labels that it has met."""

    def __init__(self, chance: random.Random, vocabulary: list[str]) -> None:
        self.chance, self.vocabulary = chance, vocabulary
        self.quantity = chance.choice(_QUANTITY_DRAWS)
        self.labels: list[str] = []

    def rule(self, name: str) -> str:
        if name.startswith("~"):
            count = len(self.labels)
            text = self.rule(name[1:])
            del self.labels[count:]
            return text
        if name == "word":
            if self.vocabulary and self.chance.random() > _NONSENSE_SHARE:
                return self.chance.choice(self.vocabulary)
            return "".join(self.chance.choices(string.ascii_lowercase, k=self.chance.randint(3, 9)))
        if name == "*.place":
            name = "planar.place" if _QUANTITIES[self.quantity][2] else "solid.place"
        elif name[0] in "*+":
            quantity = self.quantity if name[0] == "*" else self.chance.choice(_QUANTITY_DRAWS)
            self.labels.append(_QUANTITIES[quantity][0])
            name = quantity + name[1:]
        rule = _rules()[name]
        return self._text([rule.labels, *self.chance.choices(rule.choices, cum_weights=rule.weights)[0]])

    def _text(self, choice: _Choice) -> str:
        text = ""
        for piece in choice:
            if isinstance(piece, list):
                text += self._text(self.chance.choice(piece))
            elif piece.startswith("<"):
                text += self.rule(piece[1:-1])
            elif piece.startswith("{"):
                self.labels += piece[1:-1].split(", ")
            else:
                text += piece
        return text


def _mistyped(word: str, chance: random.Random) -> str:
    at, letter = chance.randrange(1, len(word)), chance.choice(string.ascii_lowercase)
    head, tail = word[:at], word[at:]
    return head + chance.choice([tail[1:], tail[0] + tail, tail[1:2] + tail[0] + tail[2:], letter + tail[1:]])


def _roughened(words: list[str], chance: random.Random) -> list[str]:
    if chance.random() < _TERSE_SHARE:
        words = [word for word in words if word not in _SMALL_WORDS or chance.random() < 0.4]
    if chance.random() < _UNPUNCTUATED_SHARE:
        words = [word for word in words if word not in ",."]
    if chance.random() < _ASIDE_SHARE:
        words.insert(chance.randint(0, len(words)), chance.choice(_ASIDES))
    if chance.random() < _SLIP_SHARE and (long := [at for at, word in enumerate(words) if len(word) > 3]):
        at = chance.choice(long)
        words[at] = _mistyped(words[at], chance)
    return words


class Wordings(Dataset[Wording]):
    """Example i depends on the seed, the vocabulary and i alone. About half are to be declined.

    Args:
        words: Its vocabulary supplies things that nobody measures.
    """

    def __init__(self, words: WordVectors, count: int, seed: int = 0) -> None:
        self.count, self.seed = count, seed
        grammar = Path(__file__).with_name("grammar")
        used = {word for path in grammar.glob("*.txt") for word in re.findall("[a-z]+", path.read_text("utf-8"))}
        self.vocabulary = [word for word in words.vocabulary if word.isalpha() and len(word) > 2 and word not in used]

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> Wording:
        if not 0 <= index < self.count:
            raise IndexError(index)
        chance = random.Random(f"{self.seed} {index}")
        while True:
            draw = _Draw(chance, self.vocabulary)
            text = draw.rule("question").replace("image 1", IMAGE_MARK).replace("series 1", SERIES_MARK)
            # With a single fault, a refusal differs from a good question only in what matters.
            if draw.labels.count(_DECLINE) <= 1:
                break
        labels = set(draw.labels)
        # No scan shows how tall or long a patient is.
        if _DECLINE in labels or ("body" in labels and labels & {"length", "span"}):
            labels = set()
        return Wording(tuple(_roughened(plain_words(text), chance)), frozenset(labels))
