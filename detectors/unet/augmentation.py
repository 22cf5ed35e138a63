"""Makes a crop look as if another lab had stained it, and another scanner had imaged and compressed it."""

import io

import numpy as np
from PIL import Image, ImageFilter

# The optical density of haematoxylin and eosin in R, G and B, and the direction that is left.
_STAINS = np.array([[0.65, 0.70, 0.29], [0.07, 0.99, 0.11], [-0.34, -0.08, 0.94]], np.float32)
_UNMIXED = np.linalg.inv(_STAINS)
_GLASS = 245
_DENSITY = -np.log((np.arange(256, dtype=np.float32) + 1) / _GLASS)


def restained(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    amounts = np.exp(rng.normal(0, 0.2) + rng.normal(0, [0.15, 0.2, 0.15]))
    stains = _STAINS + rng.normal(0, 0.04, (3, 3))
    density = _DENSITY[pixels] @ (_UNMIXED * amounts @ stains).astype(np.float32)
    return (_GLASS * np.exp(-density) - 0.5).clip(0, 255).astype(np.uint8)


def rescanned(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The softening stays under that of the faintest injected blur."""
    white, gamma = rng.uniform(0.92, 1.04) * np.exp(rng.normal(0, 0.015, (3, 1))), np.exp(rng.normal(0, 0.12))
    curves = (white * 255 * np.linspace(0, 1, 256) ** gamma).clip(0, 255).round().astype(int)
    image = Image.fromarray(pixels).point(curves.ravel().tolist())
    if rng.random() < 0.5:
        side = rng.uniform(-0.12, 0.06)
        line = np.array([side, 1 - 2 * side, side])
        image = image.filter(ImageFilter.Kernel((3, 3), np.outer(line, line).ravel().tolist()))
    if rng.random() < 0.5:
        image.save(file := io.BytesIO(), "JPEG", quality=int(rng.integers(60, 96)), subsampling=int(rng.choice([0, 2])))
        image = Image.open(file)
    return np.asarray(image)
