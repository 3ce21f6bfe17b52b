"""Tokens as LLaVA 1.5 has them: SentencePiece's spaces, and a template with neither a start nor an end."""

import string

import pytest
import transformers as hf

from medvlm_num.model.backbones.chat import Chat
from medvlm_num.text import join_numbers

TEMPLATE = (
    "{% for m in messages %}{{ m.role | upper }}: {% for c in m.content %}"
    "{{ '<image>\\n' if c.type == 'image' else c.text + ' ' }}{% endfor %}{% endfor %}"
    "{% if add_generation_prompt %}ASSISTANT:{% endif %}"
)


@pytest.fixture(scope="module")
def chat():
    words = ["<unk>", "<s>", "</s>", "▁", *string.printable.replace(" ", "")]
    tokenizer = hf.LlamaTokenizer(vocab={word: n for n, word in enumerate(words)}, merges=[], add_bos_token=True)
    tokenizer.add_tokens(["<image>"], special_tokens=True)
    return Chat(tokenizer, TEMPLATE, "<image>", "<image>" * 2, 999)


def test_a_dialogue_has_the_stock_tokens_from_start_to_end(chat):
    ours = [*chat.prompt_ids("Why?", 1), *chat.answer_ids("So."), chat.end_id]
    assert ours == chat.tokenizer.encode("USER: <image><image>\nWhy? ASSISTANT: So.</s>")
    assert ours[0] == chat.tokenizer.bos_token_id


@pytest.mark.parametrize("text", ["It is [NUM] mm.", "[NUM] x [NUM], or [NUM].", "0 of them"])
def test_spaces_after_a_number_are_kept_and_none_is_added(chat, text):
    assert chat.answer_text(chat.answer_ids(text)) == text


def test_a_model_that_spells_out_the_token_states_no_number(chat):
    assert join_numbers(chat.answer_text(chat.tokenizer.encode("a [NUM]")), []) == "a [NUM]"
