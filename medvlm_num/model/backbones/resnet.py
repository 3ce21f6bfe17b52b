"""The first three stages of ResNet-18, which the bundled model's encoders start from."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn import functional

SOURCE = "timm/resnet18.a1_in1k"
WIDTHS = (64, 64, 128, 256)  # Of the features at a half, a quarter, an eighth and a sixteenth of the image's size.


def _conv(inputs: int, outputs: int, kernel: int, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, kernel, stride, padding=kernel // 2)


def new_conv(inputs: int, outputs: int, kernel: int = 3, *, stride: int = 1, gain: float = 1.0) -> nn.Conv2d:
    """Return a convolution to add to a ResNet, with He's initial weights times `gain`."""
    conv = nn.Conv2d(inputs, outputs, kernel, stride, padding=(kernel - 1) // 2)
    nn.init.normal_(conv.weight, std=gain * (2 / (inputs * kernel**2)) ** 0.5)
    nn.init.zeros_(conv.bias)  # type: ignore[arg-type]
    return conv


class _Block(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.conv1, self.conv2 = _conv(inputs, outputs, 3, stride), _conv(outputs, outputs, 3)
        self.downsample = _conv(inputs, outputs, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return self.conv2(self.conv1(x).relu_()).add_(self.downsample(x)).relu_()


class ResNet(nn.Module):
    """Its batch norms are folded into the convolutions, so a slice's features do not depend on its batch.

    Call `stem`, then each of `stages`, or the whole for all four features.

    Args:
        channels: Of the input. The first three take the pretrained colours' place.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.conv1 = _conv(channels, WIDTHS[0], 7, 2)
        pairs = zip(WIDTHS, WIDTHS[1:], strict=False)
        self.stages = nn.ModuleList(nn.Sequential(_Block(a, b), _Block(b, b)) for a, b in pairs)

    def stem(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Return the features at half the size, and the first stage's input."""
        half = self.conv1(images.contiguous(memory_format=torch.channels_last)).relu_()
        return half, functional.max_pool2d(half, 3, 2, 1)

    def forward(self, images: Tensor) -> list[Tensor]:
        """Return features of each of `WIDTHS` for images [count, channels, height, width] in about [-2, 2]."""
        half, x = self.stem(images)
        return [half, *(x := stage(x) for stage in self.stages)]

    @torch.no_grad()
    def start_pretrained(self) -> None:
        """Take the ImageNet weights, from the model hub or its cache."""
        from huggingface_hub import hf_hub_download
        from safetensors.torch import load_file

        saved = load_file(hf_hub_download(SOURCE, "model.safetensors"))
        for name, conv in self.named_modules():
            if not isinstance(conv, nn.Conv2d):
                continue
            for stage in range(len(self.stages)):
                name = name.replace(f"stages.{stage}", f"layer{stage + 1}")
            kernel, norm = (f"{name}.0", f"{name}.1") if "downsample" in name else (name, name.replace("conv", "bn"))
            gain = saved[f"{norm}.weight"] / (saved[f"{norm}.running_var"] + 1e-5).sqrt()
            weight = saved[f"{kernel}.weight"] * gain[:, None, None, None]
            conv.weight.zero_()[:, : weight.shape[1]] = weight
            conv.bias.copy_(saved[f"{norm}.bias"] - saved[f"{norm}.running_mean"] * gain)  # type: ignore[union-attr]
