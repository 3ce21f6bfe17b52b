"""Tiny language models of several kinds, and examples for them."""

import torch
import transformers as hf

from medvlm_num import apply_rned
from tests.medvlm_num import tiny_vlms as tiny

KINDS = ("llama", "gpt2", "gemma2", "mamba")  # Rotary; learnt positions; scaled rows and capped logits; no attention.
EXAMPLES = [
    {"prompt": "Halve 41.5", "answer": "20.75 mm"},
    {"prompt": "And what of 3, or 250?", "answer": "So 1.5 or 99"},
]


def language_model(kind="llama"):
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "vocab_size": len(tiny.CONTROL) + 256}
    sizes |= {"bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0, "tie_word_embeddings": True}
    if kind != "mamba":
        sizes |= {"num_attention_heads": 2, "num_key_value_heads": 2, "head_dim": 16, "intermediate_size": 48}
    torch.manual_seed(0)
    return hf.AutoModelForCausalLM.from_config(hf.AutoConfig.for_model(kind, initializer_range=0.1, **sizes)).eval()


def tokenizer(family=None):
    found = hf.AutoTokenizer.from_pretrained(tiny.folder(family or "smolvlm"))
    found.chat_template = found.chat_template if family else None
    return found


def wrapped(model, family=None, **options):
    return apply_rned(model, tokenizer(family), **{"low": 0, "high": 100} | options)


def train(rned, examples, steps, rate=1e-2):
    optimizer = torch.optim.AdamW([p for p in rned.parameters() if p.requires_grad], rate, (0.9, 0.95))
    batch = rned.collate(examples)
    for step in range(steps):
        optimizer.param_groups[0]["lr"] = rate * (1 - step / steps)
        rned(**batch).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    return rned


def loss(rned, examples=EXAMPLES):
    with torch.no_grad():
        return rned(**rned.collate(examples)).loss.item()
