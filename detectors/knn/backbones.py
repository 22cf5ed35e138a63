"""The frozen networks that turn a tile into 4 x 4 unit vectors."""

from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
from PIL import Image
from safetensors.torch import load_file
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


class Backbone:
    def __init__(self, architecture: str, weights: Path) -> None:
        if architecture not in ARCHITECTURES:
            raise ValueError(f"architecture is '{architecture}', and must be one of {', '.join(ARCHITECTURES)}")
        self.device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        torch.backends.cudnn.allow_tf32 = False  # Its default would round a GPU's convolutions below float32.
        # Kernels round differently for each batch size, so the network only ever sees one.
        self.batch = 16 if self.device.type == "cuda" else 4
        with torch.device("meta"):
            model = timm.create_model(**ARCHITECTURES[architecture])
        state = (
            load_file(weights) if weights.suffix == ".safetensors" else torch.load(weights, "cpu", weights_only=True)
        )
        model.load_state_dict(state, assign=True)
        self.model = model.eval().to(self.device, torch.float32, memory_format=torch.channels_last)
        self.is_resnet = architecture == "resnet18"

    def feature_maps(self, images: torch.Tensor) -> torch.Tensor:
        if self.is_resnet:
            # Index 0 is the stem, so 3 is the third stage.
            return self.model.forward_intermediates(images, indices=[3], stop_early=True, intermediates_only=True)[0]
        tokens = self.model.forward_features(images)[:, self.model.num_prefix_tokens :]
        return tokens.unflatten(1, (16, 16)).permute(0, 3, 1, 2)

    @torch.inference_mode()
    def __call__(self, tiles: np.ndarray) -> np.ndarray:
        vectors = []
        for start in range(0, len(tiles), self.batch):
            images = np.zeros((self.batch, INPUT_PX, INPUT_PX, 3), np.float32)
            for image, tile in zip(images, tiles[start:], strict=False):
                image[:] = np.asarray(Image.fromarray(tile).resize((INPUT_PX, INPUT_PX), Image.Resampling.BILINEAR))
            normalised = torch.from_numpy((images / 255 - IMAGENET_MEAN) / IMAGENET_SD).to(self.device)
            pooled = functional.adaptive_avg_pool2d(self.feature_maps(normalised.permute(0, 3, 1, 2)), 4)
            vectors.append(functional.normalize(pooled, dim=1).permute(0, 2, 3, 1).cpu())
        return torch.cat(vectors)[: len(tiles)].numpy()
