"""The frozen networks: the autoencoder, and the embedder whose statistics make the conditioning noise."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from device import DEVICE
from PIL import Image

_EMBEDDER_PX = 224
_IMAGENET_MEAN, _IMAGENET_SD = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], np.float32)


class Autoencoder:
    def __init__(self, folder: Any) -> None:
        from diffusers import AutoencoderKL

        self.model, report = AutoencoderKL.from_pretrained(folder, use_safetensors=True, output_loading_info=True)
        if report["missing_keys"]:
            raise ValueError(f"{folder}: lacks the weights {sorted(report['missing_keys'])[:3]}")
        self.model.to(DEVICE).eval()

    @torch.inference_mode()
    def __call__(self, tiles: np.ndarray) -> np.ndarray:
        images = (torch.tensor(tile).to(DEVICE).permute(2, 0, 1)[None] / 127.5 - 1 for tile in tiles)
        posteriors = (self.model.encode(image).latent_dist for image in images)
        return np.stack([torch.cat([each.mean, each.std]).cpu().numpy() for each in posteriors])


class Embedder:
    def __init__(self, weights: Path | None, layout: dict[str, Any]) -> None:
        import timm

        with torch.device("meta"):
            model = timm.create_model(
                **layout,
                num_classes=0,
                dynamic_img_size=True,
                mlp_layer=timm.layers.SwiGLUPacked,
                act_layer=torch.nn.SiLU,
            )
        model.load_state_dict(torch.load(str(weights), "cpu", weights_only=True), assign=True)
        self.model = model.eval().to(DEVICE, torch.float32)
        self.batch = 16 if DEVICE.type == "cuda" else 1  # Always full, since kernels round differently for each size.

    @torch.inference_mode()
    def __call__(self, tiles: np.ndarray) -> np.ndarray:
        size = _EMBEDDER_PX, _EMBEDDER_PX
        small = np.stack([np.asarray(Image.fromarray(tile).resize(size, Image.Resampling.BILINEAR)) for tile in tiles])
        small = np.resize(small, (len(tiles) + -len(tiles) % self.batch, *size, 3))
        images = torch.from_numpy((small / np.float32(255) - _IMAGENET_MEAN) / _IMAGENET_SD).permute(0, 3, 1, 2)
        return torch.cat([self.model(part.to(DEVICE)).cpu() for part in images.split(self.batch)])[: len(tiles)].numpy()
