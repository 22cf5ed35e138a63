"""Runs the tissue methods on a slide, and keeps their masks on the cell grid."""

from dataclasses import dataclass
from math import prod

import cv2
import numpy as np

from cleanslide.cache.store import ArrayRecord, Entry
from cleanslide.data.constants import THUMBNAIL_PX, TissueMethod
from cleanslide.data.slides.grid import nearest
from cleanslide.data.slides.reader import Pixels
from cleanslide.data.slides.slide import Slide
from cleanslide.data.tissue.colour import (
    BRIGHTNESS_PX,
    brightness_mask,
    clear_share,
    mean_stain,
    saturation_masks,
    standing_out,
    teal_ink,
    without_noise,
)
from cleanslide.data.tissue.entropy import entropy_mask, entropy_size
from cleanslide.errors import BadInput

_PICTURE_PX = 640


@dataclass(frozen=True)
class TissueMasks(ArrayRecord):
    FILE = "masks.npz"

    saturated: np.ndarray
    saturated_or_dark: np.ndarray
    entropy: np.ndarray
    brightness: np.ndarray
    teal: np.ndarray
    thumbnail: np.ndarray
    appearance: np.ndarray  # The mean stain and the clear-space fraction of the entropy tissue, if there is any.

    def by_method(self) -> dict[TissueMethod, np.ndarray]:
        """Returns the mask of each method that needs only the slide's pixels."""
        return {"saturation": self.saturated, "entropy": self.entropy, "brightness": self.brightness}

    @staticmethod
    def read_appearance(entry: Entry) -> tuple[list[float], float] | None:
        with np.load(entry.path / TissueMasks.FILE) as arrays:
            values = arrays["appearance"].tolist()
        return (values[:3], values[3]) if values else None


def find_tissue(pixels: Pixels) -> TissueMasks:
    slide = pixels.slide
    overview = _overview(pixels)
    colour = _by_colour(slide, overview)
    entropy = entropy_mask(reduced := cv2.resize(overview, entropy_size(slide), interpolation=cv2.INTER_AREA))
    sample = reduced[::2, ::2][entropy[::2, ::2] > 0]
    stain = [*mean, clear_share(sample)] if (mean := mean_stain(sample)) else []
    entropy = without_noise(nearest(entropy, slide, slide.bounds), colour.visible, _scanned_cells(slide))
    cells = np.maximum(np.round(np.multiply(slide.scanned[2:], slide.grid[::-1]) / slide.levels[0]), 1).astype(int)
    teal = teal_ink(cv2.resize(overview, cells.tolist(), interpolation=cv2.INTER_AREA))
    thumbnail = cv2.resize(colour.thumbnail, fitted_size(slide, _PICTURE_PX), interpolation=cv2.INTER_AREA)
    dark = brightness_mask(cv2.resize(overview, fitted_size(slide, BRIGHTNESS_PX), interpolation=cv2.INTER_AREA))
    dark, teal = (nearest(mask, slide, slide.bounds) for mask in (dark, teal))
    return TissueMasks(colour.saturated, colour.saturated_or_dark, entropy, dark, teal, thumbnail, np.array(stain))


@dataclass(frozen=True)
class ColourMasks:
    """The masks that depend on colour alone, and so are quick to find."""

    thumbnail: np.ndarray
    visible: np.ndarray
    saturated: np.ndarray
    saturated_or_dark: np.ndarray


def colour_masks(pixels: Pixels) -> ColourMasks:
    return _by_colour(pixels.slide, _overview(pixels))


def _overview(pixels: Pixels) -> np.ndarray:
    """Reads only the scan bounds. The flat background around them would outvote the glass in Otsu's method."""
    slide = pixels.slide
    return pixels.overview(max(fitted_size(slide, THUMBNAIL_PX), entropy_size(slide)), slide.bounds)


def _by_colour(slide: Slide, overview: np.ndarray) -> ColourMasks:
    thumbnail = cv2.resize(overview, fitted_size(slide, THUMBNAIL_PX), interpolation=cv2.INTER_AREA)
    red, *others = cv2.split(thumbnail)
    if thumbnail.max() < 64 or (np.ptp(red) > 64 and all(np.array_equal(red, each) for each in others)):
        raise BadInput(f"{slide.path}: is greyscale or nearly black. Export it as bright-field RGB, 8 bits a channel.")
    visible, *masks = (
        nearest(mask, slide, slide.bounds) for mask in (standing_out(thumbnail), *saturation_masks(thumbnail))
    )
    return ColourMasks(thumbnail, visible, *(without_noise(mask, visible, _scanned_cells(slide)) for mask in masks))


def _scanned_cells(slide: Slide) -> float:
    return prod(slide.grid) * prod(slide.scanned[2:]) / prod(slide.levels[0])


def fitted_size(slide: Slide, longest_px: int) -> tuple[int, int]:
    width, height = slide.scanned[2:]
    scale = min(1, longest_px / max(width, height))
    return max(1, round(width * scale)), max(1, round(height * scale))
