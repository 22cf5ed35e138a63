"""One of timm's models, from uint8 patches to pooled features."""

from pathlib import Path
from typing import Any, Self

import timm
import torch
from torch import nn
from torch.nn import functional

_TUNED_BLOCKS = 3


class Pretrained(nn.Module):
    mean: torch.Tensor
    deviation: torch.Tensor

    def __init__(self, architecture: str, weights: Path, layout: dict[str, Any], input_px: int | None) -> None:
        super().__init__()
        self.model = timm.create_model(architecture, num_classes=0, **layout).requires_grad_(False)
        state = timm.models.load_state_dict(str(weights))
        own, config = self.model.state_dict(), self.model.pretrained_cfg
        classifier = config.get("classifier") or ()
        # Only the classifier that the weights were trained with may be left over.
        self.model.load_state_dict({k: v for k, v in state.items() if k in own or not k.startswith(classifier)})
        self.input_px = input_px or config["input_size"][-1]
        self.width = getattr(self.model, "head_hidden_size", self.model.num_features)
        for name, key in (("mean", "mean"), ("deviation", "std")):
            self.register_buffer(name, 255 * torch.tensor(config[key]).view(3, 1, 1), persistent=False)

    def tune_the_end(self) -> Self:
        """MobileNetV2's last blocks, and its last convolution."""
        blocks = [block for stage in self.model.blocks for block in stage]
        for part in (*blocks[-_TUNED_BLOCKS:], self.model.conv_head, self.model.bn2):
            part.requires_grad_(True)
        return self

    def train(self, mode: bool = True) -> Self:
        """Batch norm keeps the statistics that it came with."""
        return super().train(False)

    def forward(self, patches: torch.Tensor) -> torch.Tensor:
        images = (patches.permute(0, 3, 1, 2) - self.mean) / self.deviation
        if images.shape[-1] != self.input_px:
            images = functional.interpolate(images, self.input_px, mode="bilinear", antialias=True)
        return self.model(images)
