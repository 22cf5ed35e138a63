"""The tissue methods, which find the tissue on a slide, and the colour rules for ink and clear space."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import prod

import cv2
import numpy as np
from PIL import Image

from cleanslide.cache.store import ArrayRecord, Entry
from cleanslide.data.constants import (
    CLEAR_SPACE_OD,
    ENTROPY_MAX_PIXELS,
    ENTROPY_MPP,
    TEAL_HUE_DEGREES,
    TEAL_MAX_VALUE,
    TEAL_MIN_SATURATION,
    THUMBNAIL_PX,
    TissueMethod,
)
from cleanslide.data.otsu import otsu
from cleanslide.data.robust_tissue import glass_colour, robust_mask
from cleanslide.data.slides.grid import nearest
from cleanslide.data.slides.reader import Pixels
from cleanslide.data.slides.slide import Slide
from cleanslide.errors import BadInput

_MIN_SHAPE, _MIN_HOLE = 1e-3, 1e-5  # Shares of the image.
_PICTURE_PX = 640
_USUAL_GLASS = 245  # The brightness of glass for which the paper's bar for clear space is meant.
_CLEAR_SPACE_UM = 136  # Tissue is clear-space tissue where a square of this side is half clear.


def saturation_masks(thumbnail: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the saturated tissue, for pools, and the saturated or dark tissue, for windows and regions."""
    _, saturation, value = map(np.asarray, Image.fromarray(thumbnail).convert("HSV").split())
    saturated = saturation > otsu(saturation)
    return saturated, saturated | (value < otsu(value))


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


def clear_pixels(pixels: np.ndarray, glass: np.ndarray | None = None) -> np.ndarray:
    """Finds what is as pale as the slide's own `glass` or, if that is not given, under the paper's fixed bar."""
    dimming = 0 if glass is None else float(np.log10(_USUAL_GLASS / glass).sum())
    red, green, blue = np.moveaxis(cv2.LUT(pixels, DENSITY).reshape(pixels.shape), -1, 0)
    return red + green + blue < CLEAR_SPACE_OD + dimming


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


def entropy_size(slide: Slide) -> tuple[int, int]:
    """Returns the size to work at. It is fixed, whereas LazySlide's choice depends on how much memory is free."""
    width, height = slide.scanned[2:]
    scale = min(1, slide.mpp / ENTROPY_MPP, math.sqrt(ENTROPY_MAX_PIXELS / (width * height)))
    return max(1, round(width * scale)), max(1, round(height * scale))


def entropy_mask(image: np.ndarray) -> np.ndarray:
    """The steps and defaults of `find_tissues(method="entropy")`, on an image that is already in memory.

    The inversion check is off: it turns a tightly cropped image inside out.
    """
    from cleanslide.data.local_entropy import textured

    closed = cv2.morphologyEx(textured(image), cv2.MORPH_CLOSE, np.ones((7, 7), np.uint8), iterations=3)
    rings, links = cv2.findContours(closed, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_NONE)
    shapes = defaultdict(list)  # Each outline, with its holes.
    for index, ring in enumerate(rings):
        outline = links[0, index, 3]
        if cv2.contourArea(ring) > int(closed.size * (_MIN_SHAPE if outline < 0 else _MIN_HOLE)):
            shapes[index if outline < 0 else outline].append((outline < 0, ring))
    mask = np.zeros(closed.shape, np.uint8)
    for shape in shapes.values():
        if any(is_outline for is_outline, _ in shape):
            cv2.fillPoly(mask, [ring for _, ring in shape], 1)
    return mask > 0


@dataclass(frozen=True)
class TissueMasks(ArrayRecord):
    FILE = "masks.npz"

    saturated: np.ndarray
    saturated_or_dark: np.ndarray
    entropy: np.ndarray
    brightness: np.ndarray
    robust: np.ndarray
    clear: np.ndarray  # The part of the robust tissue that is mostly clear space, as fat and alveoli are.
    teal: np.ndarray
    thumbnail: np.ndarray
    glass: np.ndarray
    appearance: np.ndarray  # The mean stain and the clear-space fraction of the robust tissue, if there is any.

    def by_method(self) -> dict[TissueMethod, np.ndarray]:
        """Returns the mask of each method that needs only the slide's pixels."""
        return {
            "saturation": self.saturated,
            "entropy": self.entropy,
            "brightness": self.brightness,
            "robust": self.robust,
        }

    @staticmethod
    def read_appearance(entry: Entry) -> tuple[list[float], float] | None:
        with np.load(entry.path / TissueMasks.FILE) as arrays:
            values = arrays["appearance"].tolist()
        return (values[:3], values[3]) if values else None


class Overview:
    """A slide's scan bounds at low power. The flat background around them would outvote the glass."""

    def __init__(self, pixels: Pixels) -> None:
        self.slide = slide = pixels.slide
        self._image = pixels.overview(max(fitted_size(slide, THUMBNAIL_PX), entropy_size(slide)), slide.bounds)
        self.thumbnail, self.reduced = self.at(fitted_size(slide, THUMBNAIL_PX)), self.at(entropy_size(slide))
        self.mpp = slide.mpp * slide.scanned[2] / self.reduced.shape[1]  # Of `reduced`.
        red, *others = cv2.split(self.thumbnail)
        if self.thumbnail.max() < 64 or (np.ptp(red) > 64 and all(np.array_equal(red, each) for each in others)):
            raise BadInput(
                f"{slide.path}: is greyscale or nearly black. Export it as bright-field RGB, 8 bits a channel."
            )
        self.glass = glass_colour(self.reduced, self.mpp)

    def at(self, size: Sequence[int]) -> np.ndarray:
        return cv2.resize(self._image, size, interpolation=cv2.INTER_AREA)

    def on_cells(self, mask: np.ndarray) -> np.ndarray:
        return nearest(mask, self.slide, self.slide.bounds)

    def robust(self) -> np.ndarray:
        return robust_mask(self.reduced, self.mpp, self.glass)


def find_tissue(pixels: Pixels) -> TissueMasks:
    slide, overview = pixels.slide, Overview(pixels)
    visible = overview.on_cells(standing_out(overview.thumbnail))
    saturated, saturated_or_dark, entropy = (
        without_noise(overview.on_cells(mask), visible, _scanned_cells(slide))
        for mask in (*saturation_masks(overview.thumbnail), entropy_mask(overview.reduced))
    )
    cells = np.maximum(np.round(np.multiply(slide.scanned[2:], slide.grid[::-1]) / slide.levels[0]), 1).astype(int)
    clear, appearance = _clear_space(overview, robust := overview.robust())
    return TissueMasks(
        saturated=saturated,
        saturated_or_dark=saturated_or_dark,
        entropy=entropy,
        brightness=overview.on_cells(brightness_mask(overview.at(fitted_size(slide, BRIGHTNESS_PX)))),
        robust=overview.on_cells(robust),
        clear=overview.on_cells(clear),
        teal=overview.on_cells(teal_ink(overview.at(cells.tolist()))),
        thumbnail=cv2.resize(overview.thumbnail, fitted_size(slide, _PICTURE_PX), interpolation=cv2.INTER_AREA),
        glass=overview.glass,
        appearance=np.array(appearance),
    )


def _clear_space(overview: Overview, tissue: np.ndarray) -> tuple[np.ndarray, list[float]]:
    """Returns the clear-space part of the tissue, and the tissue's mean stain followed by its clear-space fraction."""
    sample = cv2.resize(overview.reduced, tissue.shape[::-1], interpolation=cv2.INTER_NEAREST)
    clear = clear_pixels(sample, overview.glass) & tissue
    side = round(_CLEAR_SPACE_UM / overview.mpp * len(tissue) / len(overview.reduced)) | 1
    surplus = cv2.boxFilter(2 * clear.astype(np.int16) - tissue, -1, (side, side), normalize=False)
    stain = mean_stain(sample[tissue])
    return tissue & (surplus >= 0), [*stain, clear.sum() / tissue.sum()] if stain else []


def _scanned_cells(slide: Slide) -> float:
    return prod(slide.grid) * prod(slide.scanned[2:]) / prod(slide.levels[0])


def fitted_size(slide: Slide, longest_px: int) -> tuple[int, int]:
    width, height = slide.scanned[2:]
    scale = min(1, longest_px / max(width, height))
    return max(1, round(width * scale)), max(1, round(height * scale))
