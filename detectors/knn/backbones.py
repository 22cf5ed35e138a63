"""The frozen networks that turn a tile into 4 x 4 unit vectors."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
from PIL import Image
from safetensors.torch import load_file
from torch import nn
from torch.fx.experimental.optimization import fuse
from torch.nn import functional

INPUT_PX = 224
IMAGENET_MEAN = np.array([0.485, 0.456, 0.406], np.float32)
IMAGENET_SD = np.array([0.229, 0.224, 0.225], np.float32)

ARCHITECTURES: dict[str, dict[str, Any]] = {
    "uni2h": {
        "model_name": "vit_giant_patch14_224",
        "img_size": 224,
        "patch_size": 14,
        "depth": 24,
        "num_heads": 24,
        "embed_dim": 1536,
        "init_values": 1e-5,
        "mlp_ratio": 5.33334,
        "num_classes": 0,
        "no_embed_class": True,
        "reg_tokens": 8,
        "dynamic_img_size": True,
        "mlp_layer": timm.layers.SwiGLUPacked,
        "act_layer": torch.nn.SiLU,
    },
    "dinov2": {"model_name": "vit_small_patch14_reg4_dinov2", "num_classes": 0, "dynamic_img_size": True},
    "resnet18": {"model_name": "resnet18"},
}


def tiles_of(window: np.ndarray) -> np.ndarray:
    return window.reshape(4, 256, 4, 256, 3).swapaxes(1, 2).reshape(16, 256, 256, 3)


def resized(tile: np.ndarray) -> np.ndarray:
    return np.asarray(Image.fromarray(tile).resize((INPUT_PX, INPUT_PX), Image.Resampling.BILINEAR))


def resnet_trunk(model: Any) -> nn.Module:
    """The stem and three stages, with each batch norm folded into its convolution."""
    trunk = fuse(nn.Sequential(*list(model.children())[:7]))
    return trunk.requires_grad_(False).to(memory_format=torch.channels_last)


class Backbone:
    def __init__(self, architecture: str, weights: Path, tuner: Any, precision: str) -> None:
        if architecture not in ARCHITECTURES:
            raise ValueError(f"architecture is '{architecture}', and must be one of {', '.join(ARCHITECTURES)}")
        self.tuner, self.is_resnet = tuner, architecture == "resnet18"
        # Kernels round differently for each batch size, so the network only ever sees one.
        self.batch = 64 if tuner.device.type == "cuda" else 4
        self.threads = ThreadPoolExecutor(torch.get_num_threads())
        with torch.device("meta"):
            model = timm.create_model(**ARCHITECTURES[architecture])
        safe = weights.suffix == ".safetensors"
        model.load_state_dict(
            load_file(weights) if safe else torch.load(weights, "cpu", weights_only=True), assign=True
        )
        model = model.eval().to(tuner.device, torch.float32, memory_format=torch.channels_last)
        self.model: Any = nn.Sequential(resnet_trunk(model)) if self.is_resnet else model
        self.mean, self.deviation = tuner.upload(IMAGENET_MEAN), tuner.upload(IMAGENET_SD)
        self.tuned = tuner.tune(
            "backbone",
            [self.model] if self.is_resnet else model.blocks,
            lambda: self.vectors(tiles_of(tuner.sample)).reshape(256, -1),
            precision,
            compiled=architecture == "uni2h",
        )

    def feature_maps(self, images: torch.Tensor) -> torch.Tensor:
        if self.is_resnet:
            return self.model(images)
        tokens = self.model.forward_features(images)[:, self.model.num_prefix_tokens :]
        return tokens.unflatten(1, (16, 16)).permute(0, 3, 1, 2)

    @torch.no_grad()
    def vectors(self, tiles: np.ndarray) -> np.ndarray:
        vectors = []
        for start in range(0, len(tiles), self.batch):
            small = [*self.threads.map(resized, tiles[start : start + self.batch])]
            images = self.tuner.upload(np.stack(small + small[:1] * (self.batch - len(small))))
            normalised = (images / 255 - self.mean) / self.deviation
            pooled = functional.adaptive_avg_pool2d(self.feature_maps(normalised.permute(0, 3, 1, 2)), 4)
            vectors.append(functional.normalize(pooled, dim=1).permute(0, 2, 3, 1))
        return torch.cat(vectors)[: len(tiles)].cpu().numpy()

    def __call__(self, tiles: np.ndarray) -> np.ndarray:
        return self.tuned(lambda: self.vectors(tiles))
