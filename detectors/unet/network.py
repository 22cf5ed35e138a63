"""The network: five scales, with an answer for each square of 4 x 4 pixels."""

from itertools import pairwise

import torch
from torch import nn

WIDTHS = (32, 48, 64, 64)  # At 1/4, 1/8, 1/16 and 1/32 of the image's side.


def layer(before: int, after: int, size: int = 3, stride: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(before, after, size, stride, (size - 1) // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(after), nn.ReLU(inplace=True))


class UNet(nn.Module):
    def __init__(self, outputs: int) -> None:
        super().__init__()
        self.stem = layer(3, 16, 4, 2)
        self.down = nn.ModuleList(
            nn.Sequential(layer(before, after, 4, 2), layer(after, after)) for before, after in pairwise((16, *WIDTHS))
        )
        self.narrow = nn.ModuleList(layer(coarse, fine, 1) for fine, coarse in pairwise(WIDTHS))
        self.up = nn.ModuleList(layer(width, width) for width in WIDTHS[:-1])
        self.head = nn.Conv2d(WIDTHS[0], outputs, 1)

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        """RGB from 0 to 255, (n, 3, h, w), to logits. In optical density, layers of tissue add up."""
        found, scales = self.stem(-torch.log((pixels + 12) / 200)), []
        for down in self.down:
            scales.append(found := down(found))
        for index in reversed(range(len(self.up))):
            coarse = nn.functional.interpolate(self.narrow[index](found), scale_factor=2.0)
            found = self.up[index](scales[index] + coarse)
        return self.head(found)
