from itertools import repeat

import pytest
import torch
from transformers import LlamaConfig, LlamaModel

from medvlm_num.model.backbones.decoder import Decoder, causal_bias


@pytest.mark.parametrize(("width", "heads"), [(32, 1), (48, 4)])
@torch.no_grad()
def test_it_is_llama_whole_and_in_cached_steps(width, heads):
    torch.manual_seed(width)
    sizes = {"hidden_size": width, "intermediate_size": 3 * width, "num_hidden_layers": 2, "num_attention_heads": heads}
    llama, decoder, cache = LlamaModel(LlamaConfig(vocab_size=4, **sizes)).eval(), Decoder(4, width, 2, heads), {}
    for parameter in llama.parameters():
        parameter.normal_(std=0.3)
    decoder.load_state_dict(llama.state_dict())
    # A saved optimizer knows its parameters by their order.
    assert list(dict(decoder.named_parameters())) == list(dict(llama.named_parameters()))
    x, positions, mask = torch.randn(2, 9, width), (4 * torch.rand(2, 9)).cumsum(1), torch.ones(2, 9, dtype=bool)
    bias = torch.full((1, 1, 9, 9), -1e9).triu(1)
    stock = llama(inputs_embeds=x, position_ids=positions, attention_mask=bias).last_hidden_state
    torch.testing.assert_close(decoder(x, positions, repeat(causal_bias(mask, 9))), stock)
    steps = [
        decoder(x[:, a:b], positions[:, a:b], repeat(causal_bias(mask[:, :b], b - a)), cache)
        for a, b in ((0, 5), (5, 6), (6, 9))
    ]
    torch.testing.assert_close(torch.cat(steps, 1), stock)
