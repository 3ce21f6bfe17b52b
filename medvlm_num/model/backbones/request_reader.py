"""The network that reads a grounding question: what kind it is, which image it asks about, and for which label."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from medvlm_num.questions import QuestionReader
from medvlm_num.questions.words import PAD, START

KIND_COUNT, FACTS = 6, 15
_WORDS_DOUBT, _FACTS_DOUBT = 0.02, 0.06  # Clear words overrule the pictures, and unfamiliar ones yield to them.
_GROUPS = 2  # In training, texts of like length are padded together.


@dataclass(frozen=True)
class Utterance:
    """A question's words and `FACTS` plain figures about its pictures. For training, what it means.

    Attributes:
        may_name: Per word, whether it could be the number of the image that is asked about.
        named: The word that is, or -1.
        after_source: Whether that number counts crops, and so leaves out their source.
        in_label: Per word, whether it is part of the label.
    """

    words: Sequence[str]
    facts: np.ndarray
    may_name: Sequence[bool]
    kind: int = 0
    named: int = -1
    after_source: bool = False
    in_label: Sequence[bool] = ()


class RequestReader(QuestionReader):
    """The measuring model's reader with other heads.

    Args:
        vectors: The state of the word vectors. They never change, so a checkpoint does not hold a second copy.
    """

    def __init__(self, vectors: Mapping[str, Tensor]) -> None:
        super().__init__()
        del self.cutoff
        for name, value in vectors.items():
            self.words.register_buffer(name, value.to(self.words.get_buffer(name).dtype, copy=True), persistent=False)
        width = self.narrow.out_features
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 + KIND_COUNT))
        self.facts_head = nn.Sequential(nn.Linear(FACTS, 32), nn.GELU(), nn.Linear(32, KIND_COUNT))

    def scores(self, readings: Sequence[Utterance]) -> tuple[Tensor, Tensor]:
        """Return logits of the kinds [count, 2, kinds], and [count, 1 + words, 3] for the start and for each word.

        The words and the pictures each judge the kind alone, and their logits add up.
        A word's three are for naming the image, for counting after the source, and for being in the label. The start
        names the image if no word does.
        """
        distinct = sorted({word for reading in readings for word in reading.words})
        pieces = dict(zip(distinct, self.words.ids_of_each(distinct), strict=True))
        rows = [[[START], *(pieces[word] or [START] for word in reading.words)] for reading in readings]
        ids = np.full((len(rows), max(sum(map(len, row)) for row in rows)), PAD)
        firsts = np.zeros((len(rows), max(map(len, rows))), int)
        barred = np.ones(firsts.shape, bool)
        for place, (row, reading) in enumerate(zip(rows, readings, strict=True)):
            ends = np.cumsum([len(word) for word in row])
            ids[place, : ends[-1]], firsts[place, 1 : len(row)] = np.concatenate(row), ends[:-1]
            barred[place, : len(row)] = ~np.array([True, *reading.may_name])
        arrays = ids, firsts, barred, np.stack([reading.facts for reading in readings])
        tokens, starts, closed, facts = (torch.from_numpy(array).to(self.narrow.weight.device) for array in arrays)
        logits = self.head(self._encode(tokens)).float()
        by_words = logits[..., 3:].masked_fill((tokens == PAD)[..., None], -torch.inf).logsumexp(1)
        kinds = torch.stack([by_words, self.facts_head(facts).float()], 1)
        words = logits[..., :3].gather(1, starts[..., None].expand(-1, -1, 3))
        return kinds.float(), torch.cat([words[..., :1].masked_fill(closed[..., None], -1e4), words[..., 1:]], 2)

    def reading_loss(self, readings: Sequence[Utterance]) -> Tensor:
        """Return the mean loss."""
        ordered, size = sorted(readings, key=lambda reading: len(reading.words)), -(-len(readings) // _GROUPS)
        return torch.stack([self._loss(ordered[at : at + size]) for at in range(0, len(ordered), size)]).sum() / len(
            ordered
        )

    def _loss(self, readings: Sequence[Utterance]) -> Tensor:
        kinds, words = self.scores(readings)
        kind, named, after = kinds.new_tensor([(r.kind, r.named + 1, r.after_source) for r in readings]).T
        length = words.shape[1] - 1
        tags = kinds.new_tensor([[*r.in_label, *[-1] * (length - len(r.in_label))] for r in readings])
        in_label = functional.binary_cross_entropy_with_logits(words[:, 1:, 2], tags.clamp(min=0), reduction="none")
        counted = words[torch.arange(len(readings)), named.long(), 1]
        return (
            functional.cross_entropy(kinds[:, 0], kind.long(), reduction="sum", label_smoothing=_WORDS_DOUBT)
            + functional.cross_entropy(kinds[:, 1], kind.long(), reduction="sum", label_smoothing=_FACTS_DOUBT)
            + functional.cross_entropy(words[..., 0], named.long(), reduction="sum")
            + functional.binary_cross_entropy_with_logits(counted, after, reduction="sum")
            + 0.5 * (in_label * (tags >= 0)).sum()
        )
