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


def is_blank(thumbnail: np.ndarray) -> bool:
    """Pale, with hardly a pixel that stands out. Otsu's method would split such a slide's noise into two halves."""
    glass = np.median(thumbnail[::4, ::4], axis=(0, 1))
    plain = cv2.inRange(thumbnail, glass - 20, glass + 20)
    return bool(glass.min() > 180 and np.count_nonzero(plain) > 0.999 * plain.size)
