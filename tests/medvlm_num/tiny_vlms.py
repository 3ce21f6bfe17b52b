"""Each family of pretrained VLM, built tiny from its config and saved as a hub model is, and its stock inputs."""

import atexit
import functools
import json
import shutil
import tempfile
from pathlib import Path

import numpy as np
import torch
import transformers as hf
from PIL import Image
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from medvlm_num.model.prompt import Prompt
from medvlm_num.model.vlm import NumberVLM
from medvlm_num.settings import Settings

FAMILIES = ("smolvlm", "idefics3", "qwen2_5_vl", "qwen3_vl", "internvl", "lfm2_vl", "llava")
PX, TOKENS = 24, 9
MEAN, STD = [0.4, 0.5, 0.6], [0.2, 0.3, 0.25]
CONTROL = [
    *("<pad>", "<start>", "<end>", "<image>", "<video>", "<|vision_start|>", "<|vision_end|>", "<img>", "</img>"),
    *("<fake_token_around_image>", "<global-img>", "<|image_start|>", "<|image_end|>"),
]
_TEMPLATE = (
    "{% for m in messages %}<start>{{ m.role }}:{% for c in m.content %}{% if c.type == 'image' %}IMAGE"
    "{% else %} {{ c.text }}{% endif %}{% endfor %}<end>\n{% endfor %}"
    "{% if add_generation_prompt %}<start>assistant:{% endif %}"
)
_IDEFICS = "<fake_token_around_image><global-img>{}<fake_token_around_image>"
_QWEN = "<|vision_start|>{}<|vision_end|>"
_FRAMES = {"smolvlm": _IDEFICS, "idefics3": _IDEFICS, "qwen2_5_vl": _QWEN, "qwen3_vl": _QWEN, "llava": "{}"}
_FRAMES |= {"internvl": "<img>{}</img>", "lfm2_vl": "<|image_start|>{}<|image_end|>"}
_WORDS = ["measure", "the", "lesion", "at", "in", "field", "size", "box", "how", "wide", "is", "it", "?", "mm"]


def _tokenizer():
    vocabulary = {token: index for index, token in enumerate([*CONTROL, *sorted(pre_tokenizers.ByteLevel.alphabet())])}
    tokenizer = Tokenizer(models.BPE(vocabulary, []))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    tokenizer.add_special_tokens(CONTROL)
    return hf.PreTrainedTokenizerFast(tokenizer_object=tokenizer, pad_token="<pad>", eos_token="<end>")


def _config(family):
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 2}
    text = sizes | {"vocab_size": len(CONTROL) + 256, "num_key_value_heads": 1, "initializer_range": 0.2}
    text |= {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
    vision, common = sizes | {"patch_size": 4, "initializer_range": 0.2}, {"image_token_id": 3}
    if family in ("smolvlm", "idefics3"):  # One has a tied head, and the other not.
        vision |= {"image_size": PX}
        common |= {"scale_factor": 2, "pad_token_id": 0, "tie_word_embeddings": family == "idefics3"}
        text |= {"model_type": "llama"}
    elif family == "internvl":
        vision |= {"image_size": [PX, PX], "patch_size": [4, 4], "hidden_dropout_prob": 0.1}
        text |= {"model_type": "qwen2"}
    elif family == "llava":  # Its projector reads the last layer but one.
        vision |= {"model_type": "clip_vision_model", "image_size": PX, "patch_size": 8, "num_hidden_layers": 3}
        text |= {"model_type": "llama"}
        common = {"image_token_index": 3}
    elif family == "lfm2_vl":
        vision |= {"model_type": "siglip2_vision_model", "num_patches": 16, "vision_use_head": False}
        text |= {"model_type": "lfm2", "num_hidden_layers": 3, "layer_types": ["conv", "full_attention", "conv"]}
        common |= {"projector_hidden_size": 32}
    else:
        vision = {"hidden_size": 32, "intermediate_size": 48, "depth": 2, "num_heads": 2, "patch_size": 4}
        vision |= {"out_hidden_size": 32, "initializer_range": 0.2}
        text |= {"rope_parameters": {"rope_type": "default", "rope_theta": 100.0, "mrope_section": [2, 3, 3]}}
        common |= {"video_token_id": 4, "vision_start_token_id": 5, "vision_end_token_id": 6}
        if family == "qwen3_vl":
            vision |= {"deepstack_visual_indexes": [0, 1], "num_position_embeddings": 16}
            text |= {"head_dim": 16, "num_hidden_layers": 3}
        else:  # Windows smaller than the image make the tower reorder its patches.
            vision |= {"window_size": 16, "fullatt_block_indexes": [1]}
    return hf.AutoConfig.for_model(family, text_config=text, vision_config=vision, **common)


@functools.cache
def folder(family):
    """Return the folder of a tiny stock model. Do not change it."""
    path = Path(tempfile.mkdtemp(prefix=f"tiny-{family}-"))
    atexit.register(shutil.rmtree, path)
    torch.manual_seed(0)
    hf.AutoModelForImageTextToText.from_config(_config(family)).save_pretrained(path)
    _tokenizer().save_pretrained(path)
    image = _QWEN.format("<image>") if "qwen" in family else "<image>"
    (path / "chat_template.jinja").write_text(_TEMPLATE.replace("IMAGE", image))
    (path / "preprocessor_config.json").write_text(json.dumps({"image_mean": MEAN, "image_std": STD}))
    return str(path)


def stock(family):
    return hf.AutoModelForImageTextToText.from_pretrained(folder(family)).eval()


def backbone_options(family, **options):
    if family == "compact":
        return {"name": "compact", "words": _WORDS, "channels": [4, 4, 4], "width": 32, "layers": 2, "heads": 2}
    return {"name": "pretrained", "source": folder(family), "image_px": PX, **options}


def build(family, *, options=(), **settings):
    # A low gain makes an untrained model's distributions smooth, so that rounding cannot move their quantiles far.
    described = Settings().updated({"backbone": backbone_options(family, **dict(options)), "codec": {"gain": 0.1}})
    described = described.updated(settings)
    torch.manual_seed(0)
    return NumberVLM(described).eval()


def slices(count, seed=0, size=PX):
    """Random slices whose values are those of 8-bit pictures."""
    return (np.random.default_rng(seed).integers(0, 256, (count, 4, size, size)) / 127.5 - 1).astype(np.float32)


def examples():
    """Prompts that differ in length, in their number of slices and in size."""
    return [
        Prompt(slices(2), "measure the lesion at [NUM] [NUM]", (12.5, 40), 0.7, 2.0, "size [NUM] box [NUM]", (8, 30)),
        Prompt(slices(1, 1, 16), "how wide is it?", (), 1.5, 1.0, "[NUM] mm", (21.25,)),
        Prompt(slices(3, 2), "measure in field [NUM]", (56,), 0.5, 5.0, "the size is [NUM]", (3.5,)),
    ]


def stock_inputs(family, prompts):
    """Return what the stock processor would make of prompts: left-padded text, and pixels by its image processor."""
    texts = [
        f"<start>user:{_FRAMES[family].format('<image>' * TOKENS) * len(p.images)} {p.text}<end>\n<start>assistant:"
        for p in prompts
    ]
    encoded = _tokenizer()(texts, padding=True, padding_side="left", return_tensors="pt")
    inputs = {key: encoded[key] for key in ("input_ids", "attention_mask")}
    nested = [
        [Image.fromarray(np.uint8(np.rint((image[:3] + 1) * 127.5)).transpose(1, 2, 0)) for image in p.images]
        for p in prompts
    ]
    flat, plain = [image for row in nested for image in row], {"image_mean": MEAN, "image_std": STD, "do_resize": False}
    if family in ("smolvlm", "idefics3"):
        processor = hf.SmolVLMImageProcessorPil(do_image_splitting=False, max_image_size={"longest_edge": PX}, **plain)
        return inputs | dict(processor(nested, return_tensors="pt"))
    if "qwen" in family:
        inputs["mm_token_type_ids"] = (inputs["input_ids"] == 3).long()
        return inputs | dict(hf.Qwen2VLImageProcessorPil(patch_size=4, **plain)(flat, return_tensors="pt"))
    pixels = hf.GotOcr2ImageProcessorPil(**plain)(flat, return_tensors="pt")["pixel_values"]
    if family in ("internvl", "llava"):
        return inputs | {"pixel_values": pixels}
    # LFM2-VL's processor needs torchvision. It lists patches by row, with channels last, and pads the list.
    corners = [(y, x) for y in range(0, PX, 4) for x in range(0, PX, 4)]
    patches = torch.stack([pixels[:, :, y : y + 4, x : x + 4].permute(0, 2, 3, 1).flatten(1) for y, x in corners], 1)
    return inputs | {
        "pixel_values": torch.nn.functional.pad(patches, (0, 0, 0, 12)),
        "pixel_attention_mask": (torch.arange(len(corners) + 12) < len(corners)).int().expand(len(flat), -1),
        "spatial_shapes": torch.full((len(flat), 2), PX // 4),
    }


def logits(model, prompts, *, with_answers=False):
    """Return a model's logits [batch, length, vocabulary], and the mask."""
    batch = model.batch(prompts, with_answers=with_answers)
    given = model.decoder_input(batch, prompts, batch.values)
    hidden = model.backbone.decode(given.embeddings, given.positions, batch.mask, None, given.embedded)
    return model.backbone.logits(hidden), batch.mask


def nudge(model, size=0.05):
    """Move everything that trains, as training would, and make `[NUM]` a common answer."""
    generator = torch.Generator().manual_seed(1)
    with torch.no_grad():
        for weight in model.parameters():
            if weight.requires_grad:
                weight.add_(size * torch.randn(weight.shape, generator=generator).to(weight.device))
        if model.backbone.origin:
            batch = model.batch(prompts := examples())
            given = model.decoder_input(batch, prompts, batch.values)
            hidden = model.backbone.decode(given.embeddings, given.positions, batch.mask, None, given.embedded)
            model.backbone.num_out.copy_(hidden[:, -1].mean(0) / 2)
    return model
