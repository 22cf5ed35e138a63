"""The small networks, and the heads that go on a pretrained backbone. Each gives one logit a patch."""

from collections.abc import Iterable

import torch
from torch import nn


class ChannelNorm(nn.LayerNorm):
    def forward(self, maps: torch.Tensor) -> torch.Tensor:
        return super().forward(maps.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


class Dropout(nn.Dropout):
    """On a CPU, drawing uniform numbers is several times as fast as PyTorch's own Bernoulli draw."""

    def forward(self, maps: torch.Tensor) -> torch.Tensor:
        if not self.training or maps.is_cuda:
            return super().forward(maps)
        return maps * torch.rand_like(maps).ge_(self.p).div_(1 - self.p)


class Attention(nn.Conv2d):
    def forward(self, maps: torch.Tensor) -> torch.Tensor:
        return maps * super().forward(maps).sigmoid()


class Scaled(nn.Module):
    """uint8 (n, size, size, 3) to (n, 3, size, size) from 0 to 1, with the channels last in memory."""

    def forward(self, patches: torch.Tensor) -> torch.Tensor:
        return patches.permute(0, 3, 1, 2) / 255


class Standardised(nn.Module):
    mean: torch.Tensor
    deviation: torch.Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("deviation", torch.ones(width))

    def measure(self, batches: Iterable[torch.Tensor]) -> None:
        count, total, squares = sum(
            (torch.stack([torch.ones_like(x), x, x * x]).sum(1) for x in map(torch.Tensor.double, batches)),
            torch.zeros(3, 1),
        )
        self.mean.copy_(mean := total / count)
        self.deviation.copy_((squares / count - mean**2).clamp(min=0).sqrt() + 1e-4)

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        return (features - self.mean) / self.deviation


# The kernel's side, and each layer's channels, stride and dropout.
_SUBTLE = 3, ((32, 1, 0.2), (64, 2, 0.3), (128, 2, 0.3), (256, 2, 0.4))
SMALL = {"subtle": _SUBTLE, "attention": _SUBTLE, "simple": (5, ((16, 2, 0.3), (32, 2, 0.3), (64, 2, 0.3)))}


def head(width: int) -> nn.Sequential:
    return nn.Sequential(Dropout(0.5), nn.Linear(width, 1))


def probe(width: int) -> nn.Sequential:
    nn.init.zeros_((linear := nn.Linear(width, 1)).weight)
    return nn.Sequential(Standardised(width), linear)


def small(name: str) -> nn.Sequential:
    (side, layers), width = SMALL[name], 3
    parts: list[nn.Module] = [Scaled()]
    for channels, stride, dropout in layers:
        parts += [nn.Conv2d(width, channels, side, stride, side // 2), ChannelNorm(channels, 1e-3)]
        parts += [nn.ReLU(inplace=True), Dropout(dropout)]
        width = channels
    parts += [Attention(width, 1, 1)] if name == "attention" else []
    return nn.Sequential(*parts, nn.AdaptiveAvgPool2d(1), nn.Flatten(), head(width))
