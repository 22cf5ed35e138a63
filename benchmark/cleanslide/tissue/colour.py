"""The rules that go by colour alone."""

import cv2
import numpy as np
from PIL import Image

from cleanslide.protocol import TEAL_HUE_DEGREES, TEAL_MAX_VALUE, TEAL_MIN_SATURATION


def saturation_masks(thumbnail: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Saturated tissue, for pools; and saturated or dark tissue, for windows and the scored region."""
    from skimage.filters import threshold_otsu

    _, saturation, value = map(np.asarray, Image.fromarray(thumbnail).convert("HSV").split())
    saturated = saturation > threshold_otsu(saturation)
    return saturated, saturated | (value < threshold_otsu(value))


def teal_ink(image: np.ndarray) -> np.ndarray:
    hue, saturation, value = cv2.split(cv2.cvtColor(image / np.float32(255), cv2.COLOR_RGB2HSV))
    low, high = TEAL_HUE_DEGREES
    return (hue >= low) & (hue <= high) & (saturation >= TEAL_MIN_SATURATION) & (value <= TEAL_MAX_VALUE)


def marker_ink(image: np.ndarray) -> np.ndarray:
    """Green, blue and black marker, at about 4 µm a pixel. Red marker looks like eosin, and is not found.

    Both stains let through at least as much red as green, and neither is grey or black over more than a few nuclei.
    """
    red, green, blue = cv2.split(image.astype(np.int16))
    lightest, darkest = np.maximum(np.maximum(red, green), blue), np.minimum(np.minimum(red, green), blue)
    inky = (green - red > 10 + green // 10) | (red < 35) | ((lightest < 130) & (lightest - darkest < 20))
    return cv2.morphologyEx(inky.astype(np.uint8), cv2.MORPH_OPEN, np.ones((5, 5), np.uint8)) > 0


def standing_out(thumbnail: np.ndarray) -> np.ndarray:
    """What lies near any pixel that differs from the glass. Everything, unless the slide is mostly pale."""
    glass = np.median(thumbnail[::4, ::4], axis=(0, 1))
    if glass.min() <= 180:
        return np.ones(thumbnail.shape[:2], bool)
    return cv2.erode(cv2.inRange(thumbnail, glass - 20, glass + 20), np.ones((3, 3), np.uint8)) == 0


def without_noise(tissue: np.ndarray, visible: np.ndarray, scanned_cells: float) -> np.ndarray:
    """Otsu's method always finds two classes. On a slide that is nearly bare, they are two halves of the noise."""
    is_noise = visible.sum() < 0.05 * scanned_cells and tissue.sum() > 10 * visible.sum()
    return tissue & visible if is_noise else tissue
