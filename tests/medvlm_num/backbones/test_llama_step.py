import pytest
import torch
from transformers import DynamicCache, LlamaConfig, LlamaModel

from medvlm_num.backbones.llama_step import llama_step


@pytest.mark.parametrize(("width", "heads"), [(32, 1), (48, 4)])
@torch.inference_mode()
def test_steps_give_what_the_stock_model_gives(width, heads):
    torch.manual_seed(width)
    sizes = {"hidden_size": width, "intermediate_size": 40, "num_hidden_layers": 2, "num_attention_heads": heads}
    decoder, cache = LlamaModel(LlamaConfig(vocab_size=4, **sizes)).eval(), DynamicCache()
    for parameter in decoder.parameters():
        parameter.normal_(std=0.3)
    embeddings, positions = torch.randn(2, 9, width), (4 * torch.rand(2, 9)).cumsum(1)
    bias = torch.full((1, 1, 9, 9), -1e9).triu(1)
    steps = [
        llama_step(decoder, embeddings[:, a:b], positions[:, a:b], [bias[..., a:b, :b]] * 2, cache)
        for a, b in ((0, 5), (5, 6), (6, 9))
    ]
    stock = decoder(inputs_embeds=embeddings, position_ids=positions, attention_mask=bias).last_hidden_state
    torch.testing.assert_close(torch.cat(steps, 1), stock)
