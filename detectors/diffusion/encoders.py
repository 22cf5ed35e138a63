"""The frozen networks: the autoencoder, and the embedder whose statistics make the conditioning noise."""

from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from tiling import tiles_of

_EMBEDDER_PX = 224
_IMAGENET_MEAN, _IMAGENET_SD = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], np.float32)


class Autoencoder:
    def __init__(self, folder: Any, tuner: Any, precision: str) -> None:
        from diffusers import AutoencoderKL

        self.model, report = AutoencoderKL.from_pretrained(folder, use_safetensors=True, output_loading_info=True)
        if report["missing_keys"]:
            raise ValueError(f"{folder}: lacks the weights {sorted(report['missing_keys'])[:3]}")
        self.model.eval().requires_grad_(False).to(tuner.device).to(memory_format=torch.channels_last)
        self.tuner, self.precision = tuner, precision

    @cached_property
    def tuned(self) -> Any:
        def trial() -> np.ndarray:
            (posterior,) = self.posteriors(self.tuner.sample[None])
            return posterior.reshape(-1, posterior[0, 0].size).T

        return self.tuner.tune("autoencoder", [self.model.encoder], trial, self.precision, compiled=True)

    @torch.no_grad()
    def posteriors(self, tiles: np.ndarray) -> np.ndarray:
        images = (self.tuner.upload(tile)[None].permute(0, 3, 1, 2) / 127.5 - 1 for tile in tiles)
        posteriors = (self.model.encode(image).latent_dist for image in images)
        return torch.stack([torch.cat([each.mean, each.std]) for each in posteriors]).cpu().numpy()

    def __call__(self, tiles: np.ndarray) -> np.ndarray:
        return self.tuned(lambda: self.posteriors(tiles))


class Embedder:
    def __init__(self, weights: Path | None, layout: dict[str, Any], tuner: Any, precision: str) -> None:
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
        self.model, self.tuner = model.eval().to(tuner.device, torch.float32), tuner
        self.mean, self.deviation = tuner.upload(_IMAGENET_MEAN), tuner.upload(_IMAGENET_SD)
        self.batch = 32 if tuner.device.type == "cuda" else 1  # Always full: kernels round differently for each size.
        sample = tiles_of(tuner.sample, 256).reshape(-1, 256, 256, 3)
        self.tuned = tuner.tune("embedder", model.blocks, lambda: self.embeddings(sample), precision, compiled=True)

    @torch.no_grad()
    def embeddings(self, tiles: np.ndarray) -> np.ndarray:
        size, found = (_EMBEDDER_PX, _EMBEDDER_PX), []
        for start in range(0, len(tiles), self.batch):
            part = tiles[start : start + self.batch]
            small = [np.asarray(Image.fromarray(tile).resize(size, Image.Resampling.BILINEAR)) for tile in part]
            images = self.tuner.upload(np.resize(small, (self.batch, *size, 3)))
            found.append(self.model(((images / 255 - self.mean) / self.deviation).permute(0, 3, 1, 2)))
        return torch.cat(found)[: len(tiles)].cpu().numpy()

    def __call__(self, tiles: np.ndarray) -> np.ndarray:
        return self.tuned(lambda: self.embeddings(tiles))
