"""Runs the tissue methods on a slide, and keeps their masks on the cell grid."""

from dataclasses import dataclass
from math import prod

import cv2
import numpy as np

from cleanslide.cache.arrays import StoredArrays
from cleanslide.cache.digests import code_digest
from cleanslide.cache.store import Cache, Entry
from cleanslide.errors import BadInput
from cleanslide.protocol import THUMBNAIL_PX
from cleanslide.slides.grid import nearest
from cleanslide.slides.reader import Pixels
from cleanslide.slides.slide import Slide
from cleanslide.tissue.brightness import SIDE_PX, brightness_mask
from cleanslide.tissue.colour import saturation_masks, standing_out, teal_ink, without_noise
from cleanslide.tissue.density import clear_share, mean_stain
from cleanslide.tissue.entropy import entropy_mask, entropy_size

_PICTURE_PX = 640


@dataclass(frozen=True)
class Survey(StoredArrays):
    FILE = "survey.npz"

    saturated: np.ndarray
    saturated_or_dark: np.ndarray
    entropy: np.ndarray
    brightness: np.ndarray
    teal: np.ndarray
    thumbnail: np.ndarray  # For pictures.
    look: np.ndarray  # Of the entropy method's tissue: the mean stain, and the clear share. Empty if it has none.

    @staticmethod
    def look_in(entry: Entry) -> tuple[list[float], float] | None:
        with np.load(entry.path / Survey.FILE) as arrays:
            look = arrays["look"].tolist()
        return (look[:3], look[3]) if look else None


def survey_entry(pixels: Pixels, cache: Cache) -> Entry:
    code = code_digest("tissue", "slides/grid.py", libraries=("scikit-image",))
    return cache.entry("tissue", code, pixels.key)


def survey_slide(pixels: Pixels) -> Survey:
    slide = pixels.slide
    overview = _overview(pixels)
    look = _by_colour(slide, overview)
    entropy = entropy_mask(reduced := cv2.resize(overview, entropy_size(slide), interpolation=cv2.INTER_AREA))
    sample = reduced[::2, ::2][entropy[::2, ::2] > 0]
    stain = [*mean, clear_share(sample)] if (mean := mean_stain(sample)) else []
    entropy = without_noise(nearest(entropy, slide, slide.bounds), look.visible, _scanned_cells(slide))
    cells = np.maximum(np.round(np.multiply(slide.scanned[2:], slide.grid[::-1]) / slide.levels[0]), 1).astype(int)
    teal = teal_ink(cv2.resize(overview, cells.tolist(), interpolation=cv2.INTER_AREA))
    thumbnail = cv2.resize(look.thumbnail, fitted_size(slide, _PICTURE_PX), interpolation=cv2.INTER_AREA)
    dark = brightness_mask(cv2.resize(overview, fitted_size(slide, SIDE_PX), interpolation=cv2.INTER_AREA))
    dark, teal = (nearest(mask, slide, slide.bounds) for mask in (dark, teal))
    return Survey(look.saturated, look.saturated_or_dark, entropy, dark, teal, thumbnail, np.array(stain))


@dataclass(frozen=True)
class Glance:
    """The quick half of a survey."""

    thumbnail: np.ndarray
    visible: np.ndarray
    saturated: np.ndarray
    saturated_or_dark: np.ndarray


def glance_at(pixels: Pixels) -> Glance:
    return _by_colour(pixels.slide, _overview(pixels))


def _overview(pixels: Pixels) -> np.ndarray:
    """Of the scan bounds: around them, a flat background would outvote the glass in Otsu's method."""
    slide = pixels.slide
    return pixels.overview(max(fitted_size(slide, THUMBNAIL_PX), entropy_size(slide)), slide.bounds)


def _by_colour(slide: Slide, overview: np.ndarray) -> Glance:
    thumbnail = cv2.resize(overview, fitted_size(slide, THUMBNAIL_PX), interpolation=cv2.INTER_AREA)
    red, *others = cv2.split(thumbnail)
    if thumbnail.max() < 64 or (np.ptp(red) > 64 and all(np.array_equal(red, each) for each in others)):
        raise BadInput(f"{slide.path}: is greyscale or nearly black. Export it as bright-field RGB, 8 bits a channel.")
    visible, *masks = (
        nearest(mask, slide, slide.bounds) for mask in (standing_out(thumbnail), *saturation_masks(thumbnail))
    )
    return Glance(thumbnail, visible, *(without_noise(mask, visible, _scanned_cells(slide)) for mask in masks))


def _scanned_cells(slide: Slide) -> float:
    return prod(slide.grid) * prod(slide.scanned[2:]) / prod(slide.levels[0])


def fitted_size(slide: Slide, longest_px: int) -> tuple[int, int]:
    width, height = slide.scanned[2:]
    scale = min(1, longest_px / max(width, height))
    return max(1, round(width * scale)), max(1, round(height * scale))
