"""Runs the tissue methods on a slide, and keeps their masks on the cell grid."""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from cleanslide.cache.digests import code_digest
from cleanslide.cache.store import Cache, Entry
from cleanslide.errors import BadInput
from cleanslide.protocol import THUMBNAIL_PX
from cleanslide.slides.grid import nearest
from cleanslide.slides.reader import Pixels
from cleanslide.slides.slide import Slide
from cleanslide.tissue.colour import saturation_masks, standing_out, teal_ink, without_noise
from cleanslide.tissue.entropy import entropy_mask, entropy_size

_FILE = "survey.npz"


@dataclass(frozen=True)
class Survey:
    saturated: np.ndarray
    saturated_or_dark: np.ndarray
    entropy: np.ndarray
    teal: np.ndarray

    @classmethod
    def load(cls, entry: Entry) -> "Survey":
        with np.load(entry.path / _FILE) as arrays:
            return cls(**arrays)

    def save(self, folder: Path) -> None:
        np.savez_compressed(folder / _FILE, **vars(self))


def survey_entry(pixels: Pixels, cache: Cache) -> Entry:
    code = code_digest("tissue", "slides/grid.py", libraries=("lazyslide", "scikit-image"))
    return cache.entry("tissue", code, pixels.key)


def survey_slide(pixels: Pixels) -> Survey:
    slide = pixels.slide
    sizes = [fitted_size(slide, THUMBNAIL_PX), entropy_size(slide), slide.grid[::-1]]
    overview = pixels.overview(max(sizes[:2]))
    thumbnail, textured, cells = (cv2.resize(overview, size, interpolation=cv2.INTER_AREA) for size in sizes)
    if thumbnail.max() < 64 or (np.ptp(thumbnail) > 64 and not np.ptp(thumbnail, axis=2).any()):
        raise BadInput(f"{slide.path}: is greyscale or nearly black. Export it as bright-field RGB, 8 bits a channel.")
    teal, visible = teal_ink(cells), nearest(standing_out(thumbnail), slide)
    masks = (*saturation_masks(thumbnail), entropy_mask(textured))
    saturated, saturated_or_dark, entropy = (without_noise(nearest(mask, slide), visible) for mask in masks)
    return Survey(saturated, saturated_or_dark, entropy, teal)


def fitted_size(slide: Slide, longest_px: int) -> tuple[int, int]:
    width, height = slide.levels[0]
    scale = min(1, longest_px / max(width, height))
    return max(1, round(width * scale)), max(1, round(height * scale))
