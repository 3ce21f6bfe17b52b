"""The tokenizer and the frozen word embeddings of all-MiniLM-L6-v2, packed small enough to ship."""

from __future__ import annotations

import re
import string
from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path

import torch
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers
from torch import Tensor, nn
from torch.nn import functional

SOURCE = "sentence-transformers/all-MiniLM-L6-v2"
WIDTH = 384
SPECIAL = ("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]")
PAD, UNKNOWN, START, END, MASK = range(len(SPECIAL))

# Other scripts and long numbers are left out. These are the count and the spelling's length of what remains.
_KEPT = re.compile(r"\[(?:PAD|UNK|CLS|SEP|MASK)\]|(?:##)?(?:[a-z]+|[0-9]{1,2})|[!-~]")
_TOKENS, _SPELLING_BYTES = 26722, 206474
# Six levels put three values in a byte. The step, in standard deviations, is the best for normal values.
_LEVELS, _PER_BYTE, _STEP = 6, 3, 0.733
_PLACES = _LEVELS ** torch.arange(_PER_BYTE)
_UNPACKED = torch.arange(_LEVELS**_PER_BYTE)[:, None] // _PLACES % _LEVELS - (_LEVELS - 1) / 2


def _spelling(tokens: Sequence[str]) -> Tensor:
    return torch.frombuffer(bytearray("\n".join(tokens).ljust(_SPELLING_BYTES).encode()), dtype=torch.uint8)


@lru_cache(maxsize=2)
def _vocabulary(spelling: bytes) -> dict[str, int]:
    return {token: i for i, token in enumerate(spelling.decode().split())}


@lru_cache(maxsize=2)
def _tokenizer(spelling: bytes) -> Tokenizer:
    tokenizer = Tokenizer(models.WordPiece(_vocabulary(spelling), unk_token=SPECIAL[UNKNOWN]))
    tokenizer.normalizer = normalizers.BertNormalizer()
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    return tokenizer


class WordVectors(nn.Module):
    """Turns text into WordPiece tokens, and tokens into vectors. It has no parameters.

    The state dict holds the vocabulary too. A new instance spells words out in letters, which have random vectors,
    until it loads a state or `start_pretrained` is called.
    """

    width = WIDTH
    spelling: Tensor
    codes: Tensor
    scales: Tensor
    spreads: Tensor
    centre: Tensor

    def __init__(self) -> None:
        super().__init__()
        letters = string.ascii_lowercase + string.digits
        tokens = [*SPECIAL, *letters, *string.punctuation, *(f"##{letter}" for letter in letters)]
        self.register_buffer("spelling", _spelling(tokens))
        self.register_buffer("codes", torch.zeros(_TOKENS, WIDTH // _PER_BYTE, dtype=torch.uint8))
        self.codes[: len(tokens)].random_(len(_UNPACKED), generator=torch.Generator().manual_seed(0))
        self.register_buffer("scales", torch.ones(_TOKENS))
        self.register_buffer("spreads", torch.full((WIDTH,), 0.04))
        self.register_buffer("centre", torch.zeros(WIDTH))
        self.register_buffer("unpacked", _UNPACKED.clone(), persistent=False)

    @property
    def vocabulary(self) -> Mapping[str, int]:
        """Each token's id."""
        return _vocabulary(self.spelling.cpu().numpy().tobytes())

    def ids(self, text: str) -> list[int]:
        """Return a text's tokens, without marks for its start and end."""
        return self.ids_of_each([text])[0]

    def ids_of_each(self, texts: Sequence[str]) -> list[list[int]]:
        """Return the tokens of several texts."""
        tokenizer = _tokenizer(self.spelling.cpu().numpy().tobytes())
        return [tokenizer.encode(text.encode(errors="replace").decode()).ids for text in texts]

    def forward(self, ids: Tensor) -> Tensor:
        """Return the vectors [..., width] of tokens [...]."""
        levels = functional.embedding(self.codes[ids].long(), self.get_buffer("unpacked")).flatten(-2)
        return levels * self.scales[ids, None] * self.spreads + self.centre

    def bag(self, texts: Sequence[str]) -> Tensor:
        """Return each text's mean vector [count, width], centred and of length 1. A text with no tokens gives zeros."""
        rows = self.ids_of_each(texts)
        ids = torch.tensor([token for row in rows for token in row], dtype=torch.long, device=self.codes.device)
        owners = ids.new_tensor([place for place, row in enumerate(rows) for _ in row])
        sums = self.centre.new_zeros(len(rows), WIDTH).index_add_(0, owners, self(ids) - self.centre)
        return functional.normalize(sums, dim=1)

    @torch.no_grad()
    def start_pretrained(self) -> None:
        """Take the vocabulary and the embeddings, from the model hub or its cache."""
        from huggingface_hub import hf_hub_download
        from safetensors.torch import load_file

        tokens = Path(hf_hub_download(SOURCE, "vocab.txt")).read_text(encoding="utf-8").split("\n")
        kept = [i for i, token in enumerate(tokens) if _KEPT.fullmatch(token)]
        vectors = load_file(hf_hub_download(SOURCE, "model.safetensors"))["embeddings.word_embeddings.weight"][kept]
        self.spelling.copy_(_spelling([tokens[i] for i in kept]))
        # Rounded here, so that saving in half precision changes nothing.
        centre, spreads = vectors.mean(0).half(), vectors.std(0).half()
        standard = (vectors - centre) / spreads
        scales = (_STEP * standard.square().mean(1).sqrt()).half()
        levels = (standard / scales[:, None] + _LEVELS / 2).floor().clamp(0, _LEVELS - 1)
        self.codes.copy_((levels.unflatten(1, (-1, _PER_BYTE)) * _PLACES).sum(2))
        for buffer, values in ((self.centre, centre), (self.spreads, spreads), (self.scales, scales)):
            buffer.copy_(values)
