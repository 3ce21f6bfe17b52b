"""The network that reads what a question asks, or that it is one to decline."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from medvlm_num.questions.images import normalised, references
from medvlm_num.questions.intent import LABELS, NAMED, PLACEHOLDER, QUANTITIES, STRUCTURES, Intent
from medvlm_num.questions.spelling import mended, plain_words
from medvlm_num.questions.wordings import Wording
from medvlm_num.questions.words import PAD, START, WordVectors

MAX_TOKENS = 96  # A longer text is declined.
_WIDTH, _HEADS, _LAYERS, _KERNEL = 128, 4, 3, 5
_VECTOR_GAIN = 20.0  # Brings the vectors' values to about 1.
_NOISE = 0.25  # In training, so that a word stands for its near neighbours too.
_TRAINING_GROUPS = 3  # Examples of like length are padded together.


class _Layer(nn.Module):
    """A convolution joins neighbouring words, and attention joins those far apart."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(3))
        self.taps = nn.Conv2d(width, width, (1, _KERNEL), padding=(0, _KERNEL // 2), groups=width)
        self.attend, self.merge = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.feed = nn.Sequential(nn.Linear(width, 2 * width), nn.GELU(), nn.Linear(2 * width, width))

    def forward(self, x: Tensor, real: Tensor, bias: Tensor) -> Tensor:
        words = (self.norms[0](x) * real[..., None])[:, None].permute(0, 3, 1, 2)  # Channels last, the fast way.
        x = x + self.taps(words).permute(0, 2, 3, 1).squeeze(1)
        query, key, value = self.attend(self.norms[1](x)).unflatten(2, (3, _HEADS, -1)).permute(2, 0, 3, 1, 4)
        x = x + self.merge(functional.scaled_dot_product_attention(query, key, value, bias).transpose(1, 2).flatten(2))
        return x + self.feed(self.norms[2](x))


def _with_placeholders(text: str, served: Mapping[str, str]) -> tuple[str, list[str]]:
    """Swap the names that the network has not learnt for the placeholder, and return them too."""
    found: list[str] = []

    def swap(match: re.Match[str]) -> str:
        if (words := normalised(match[0])) in STRUCTURES:
            return match[0]
        found.append(served[words])
        return f" {PLACEHOLDER} "

    text = text.replace(PLACEHOLDER, " ")
    if not served.keys() - STRUCTURES:
        return text, found
    # The longest name wins, so that a user's "aorta" leaves "abdominal aorta" alone.
    names = "|".join(name.replace(" ", r"(?:['’]s)?[-_ ,./()]+") for name in sorted(served, key=len, reverse=True))
    return re.sub(rf"(?<![^\W_])(?:{names})(?![^\W_])", swap, text), found


class QuestionReader(nn.Module):
    """Reads a question into an `Intent`.

    It has learnt the many ways to name each of `STRUCTURES`. Any other name is found in the question as it is spelt
    and read as a placeholder, so a user's own structure needs no training here.

    Attributes:
        cutoff: The least confidence at which a question is answered.
    """

    cutoff: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.words = WordVectors()
        self.narrow = nn.Linear(self.words.width, _WIDTH)
        self.layers = nn.ModuleList(_Layer(_WIDTH) for _ in range(_LAYERS))
        self.head = nn.Sequential(nn.LayerNorm(_WIDTH), nn.Linear(_WIDTH, 1 + len(LABELS)))
        nn.init.constant_(self.head.get_parameter("1.bias"), -4.0)
        self.register_buffer("cutoff", torch.tensor(0.5))

    def _tokens(self, questions: Sequence[Sequence[str]]) -> list[list[int]]:
        vocabulary = self.words.vocabulary
        texts = [" ".join(mended(word, vocabulary) for word in words) for words in questions]
        return [[START, *row] for row in self.words.ids_of_each(texts)]

    def _encode(self, ids: Tensor) -> Tensor:
        real, places = ids != PAD, torch.arange(ids.shape[1], device=ids.device)
        # Half of the heads favour the words before, and half those after; of each, one looks near and one far.
        ahead = places[None] - places[:, None]
        slopes = torch.tensor([[0.25, 2.0], [2.0, 0.25], [0.0, 0.5], [0.5, 0.0]], device=ids.device)
        bias = -torch.einsum("hs,sqk->hqk", slopes, torch.stack([-ahead, ahead]).relu().float())
        bias = bias.masked_fill(~real[:, None, None], -torch.inf)
        distinct, back = ids.unique(return_inverse=True)
        vectors = _VECTOR_GAIN * (self.words(distinct) - self.words.centre)
        if self.training:
            vectors = vectors + _NOISE * torch.randn_like(vectors)
        x = functional.embedding(back, self.narrow(vectors))
        for layer in self.layers:
            x = layer(x, real, bias)
        return x

    def forward(self, rows: Sequence[Sequence[int]]) -> Tensor:
        """Return logits [count, 1 + labels] for rows of tokens: for declining, then for each of `LABELS`."""
        length = max(map(len, rows))
        ids = torch.tensor([[*row, *[PAD] * (length - len(row))] for row in rows], device=self.cutoff.device)
        # Each token gives its evidence, and one is enough: "wall" declines a question whatever else it says.
        return self.head(self._encode(ids)).float().masked_fill((ids == PAD)[..., None], -torch.inf).logsumexp(1)

    def loss(self, examples: Sequence[Wording]) -> Tensor:
        """Return the mean loss of examples from `Wordings`."""
        rows = self._tokens([example.words for example in examples])
        order = sorted(range(len(rows)), key=lambda place: len(rows[place]))
        size = -(-len(order) // _TRAINING_GROUPS)
        groups = [order[start : start + size] for start in range(0, len(order), size)]
        logits = torch.cat([self([rows[place] for place in group]) for group in groups])
        asked = [examples[place].labels for place in order]
        targets = logits.new_tensor([[not labels, *(label in labels for label in LABELS)] for labels in asked])
        losses = functional.binary_cross_entropy_with_logits(logits, targets, reduction="none")
        return (losses[:, 0] + losses[:, 1:].sum(1) * (1 - targets[:, 0])).mean()

    @torch.no_grad()
    def guess(self, text: str, structures: Sequence[str] = STRUCTURES) -> tuple[Intent | None, float]:
        """Return the likeliest intent, whatever the cut-off, and the confidence that it is what was asked."""
        marked = references(text)
        served = {words: name for name in structures if (words := normalised(name))}
        swapped, named = _with_placeholders(marked.text, served)
        (row,) = self._tokens([plain_words(swapped)])
        if len(row) > MAX_TOKENS or marked.unclear:
            return None, 0.0
        logits = self([row])[0]
        labels = [label for label, chosen in zip(LABELS, (logits[1:] > 0).tolist(), strict=True) if chosen]
        confidence = float(torch.sigmoid(-logits[0]) * torch.sigmoid(logits[1:].abs()).prod())
        learnt = [label for label in labels if label in STRUCTURES]
        quantities = tuple(label for label in labels if label in QUANTITIES)
        if not (quantities and (learnt or named) and served.keys() >= {*learnt} and (NAMED in labels) == bool(named)):
            return None, 0.0
        return Intent(tuple(dict.fromkeys([*(served[name] for name in learnt), *named])), quantities), confidence

    def read(self, text: str, structures: Sequence[str] = STRUCTURES) -> Intent | None:
        """Return what a question asks, or None to decline it. `named_slice` gives the image that it names.

        Args:
            structures: The names that the model measures. A question about anything else is declined.

        Raises:
            InputError: If it is longer than `MAX_QUESTION_CHARS`.
        """
        intent, confidence = self.guess(text, structures)
        return intent if confidence >= self.cutoff else None
