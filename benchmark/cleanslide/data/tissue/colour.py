"""The rules that find tissue, ink and clear space by colour alone."""

from collections.abc import Callable

import cv2
import numpy as np
from PIL import Image

from cleanslide.data.constants import CLEAR_SPACE_OD, TEAL_HUE_DEGREES, TEAL_MAX_VALUE, TEAL_MIN_SATURATION


def saturation_masks(thumbnail: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the saturated tissue, for pools, and the saturated or dark tissue, for windows and regions."""
    from skimage.filters import threshold_otsu

    _, saturation, value = map(np.asarray, Image.fromarray(thumbnail).convert("HSV").split())
    saturated = saturation > threshold_otsu(saturation)
    return saturated, saturated | (value < threshold_otsu(value))


def teal_ink(image: np.ndarray) -> np.ndarray:
    hue, saturation, value = cv2.split(cv2.cvtColor(image / np.float32(255), cv2.COLOR_RGB2HSV))
    low, high = TEAL_HUE_DEGREES
    return (hue >= low) & (hue <= high) & (saturation >= TEAL_MIN_SATURATION) & (value <= TEAL_MAX_VALUE)


def marker_ink(image: np.ndarray) -> np.ndarray:
    """Finds green, blue and black marker at about 4 µm a pixel. Red marker looks like eosin, and is not found.

    Both stains let through at least as much red as green, and neither is grey or black over more than a few nuclei.
    """
    red, green, blue = cv2.split(image.astype(np.int16))
    lightest, darkest = np.maximum(np.maximum(red, green), blue), np.minimum(np.minimum(red, green), blue)
    inky = (green - red > 10 + green // 10) | (red < 35) | ((lightest < 130) & (lightest - darkest < 20))
    return cv2.morphologyEx(inky.astype(np.uint8), cv2.MORPH_OPEN, np.ones((5, 5), np.uint8)) > 0


def standing_out(thumbnail: np.ndarray) -> np.ndarray:
    """Returns the pixels near any that differ from the glass. Unless the slide is mostly pale, that is all."""
    glass = np.median(thumbnail[::4, ::4], axis=(0, 1))
    if glass.min() <= 180:
        return np.ones(thumbnail.shape[:2], bool)
    return cv2.erode(cv2.inRange(thumbnail, glass - 20, glass + 20), np.ones((3, 3), np.uint8)) == 0


def without_noise(tissue: np.ndarray, visible: np.ndarray, scanned_cells: float) -> np.ndarray:
    """Removes noise from a mask. Otsu's method always finds two classes, even on a slide that is nearly bare."""
    is_noise = visible.sum() < 0.05 * scanned_cells and tissue.sum() > 10 * visible.sum()
    return tissue & visible if is_noise else tissue


DENSITY = -np.log10(np.maximum(np.arange(256), 1) / 255).astype(np.float32)


def clear_share(pixels: np.ndarray) -> float:
    """Returns the share of pixels whose optical density, summed over R, G and B, is that of glass."""
    return float((DENSITY[pixels].sum(axis=-1) < CLEAR_SPACE_OD).mean())


def mean_stain(pixels: np.ndarray) -> list[float] | None:
    """Returns the mean optical density in R, G and B of the pixels that are not clear."""
    density = DENSITY[pixels.reshape(-1, 3)]
    stained = density[density.sum(axis=1) >= CLEAR_SPACE_OD]
    return stained.mean(axis=0, dtype=float).tolist() if len(stained) else None


BRIGHTNESS_PX = 512
_GREY_BELOW = 180
_SPECK_PX, _MARGIN_PX, _BLOB_PX, _MAX_ASPECT = 100, 5, 500, 5


def brightness_mask(thumbnail: np.ndarray) -> np.ndarray:
    """The tumour track's tissue method. It keeps the dark blobs of a thumbnail that do not touch its border."""
    rows, columns = thumbnail.shape[:2]
    mask = cv2.cvtColor(thumbnail, cv2.COLOR_RGB2GRAY) < _GREY_BELOW
    mask = _objects(mask, 4, lambda x, y, w, h, area: area >= _SPECK_PX)
    mask = _objects(mask, 8, lambda x, y, w, h, area: (x > 0) & (y > 0) & (x + w < columns) & (y + h < rows))
    mask = ~_objects(~mask, 4, lambda x, y, w, h, area: area >= _SPECK_PX)
    mask[:_MARGIN_PX] = mask[-_MARGIN_PX:] = mask[:, :_MARGIN_PX] = mask[:, -_MARGIN_PX:] = False
    return _objects(
        mask, 8, lambda x, y, w, h, area: (area >= _BLOB_PX) & (w <= _MAX_ASPECT * h) & (h <= _MAX_ASPECT * w)
    )


def _objects(mask: np.ndarray, connectivity: int, keep: Callable[..., np.ndarray]) -> np.ndarray:
    _, labels, boxes, _ = cv2.connectedComponentsWithStats(mask.astype(np.uint8), connectivity=connectivity)
    return keep(*boxes.T)[np.asarray(labels, int)] & mask
