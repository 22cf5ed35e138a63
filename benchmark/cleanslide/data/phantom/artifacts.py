"""Lays artifacts over a section, in optical density. No pixel outside an artifact's mask is changed."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from cleanslide.data.datasets.card import AIRAQC_COLOURS
from cleanslide.data.phantom.fields import blur, depth, ramp, smooth_noise

# Optical density in R, G and B of green, blue and black marker.
_INKS = np.array([[1.05, 0.22, 0.34], [0.95, 0.62, 0.12], [0.85, 0.85, 0.80]], np.float32)
BOX_PX = 1400

_Change = tuple[np.ndarray, np.ndarray]  # The new optical density, and how far each pixel takes it on, from 0 to 1.


def label_of(kind: str) -> int:
    return 1 + list(AIRAQC_COLOURS).index(kind)


def write_annotation(labels: np.ndarray, path: Path) -> None:
    annotation = Image.fromarray(labels)
    annotation.putpalette([channel for colour in [(0, 0, 0), *AIRAQC_COLOURS.values()] for channel in colour])
    annotation.save(path)


def add_artifact(
    rng: np.random.Generator, density: np.ndarray, tissue: np.ndarray, kind: str, centre: np.ndarray
) -> np.ndarray:
    """Changes `density` in place around `centre` (x, y), and returns the mask of the pixels that it changed."""
    left, top = np.clip(centre - BOX_PX // 2, 0, np.array(tissue.shape[::-1]) - BOX_PX)
    box, mask = np.s_[top : top + BOX_PX, left : left + BOX_PX], np.zeros(tissue.shape, bool)
    density[box], mask[box] = changed_box(rng, density[box], tissue[box], kind, 1)
    return mask


def changed_box(
    rng: np.random.Generator, density: np.ndarray, tissue: np.ndarray, kind: str, strength: float
) -> tuple[np.ndarray, np.ndarray]:
    """Returns a square's new density and the artifact's mask. The shape depends on the size, not the strength."""
    changed, weight = KINDS[kind](_Area(rng, density, tissue), strength)
    return density + (changed - density) * weight[..., None], weight > 0


@dataclass(frozen=True)
class _Area:
    rng: np.random.Generator
    density: np.ndarray
    tissue: np.ndarray

    @property
    def scale(self) -> float:
        return len(self.tissue) / BOX_PX

    def length(self, low_px: float, high_px: float) -> float:
        return self.rng.uniform(low_px, high_px) * self.scale

    def noise(self, scale_px: float) -> np.ndarray:
        return smooth_noise(self.rng, self.tissue.shape, scale_px * self.scale)

    def blob(self, radius_px: float, roughness: float) -> np.ndarray:
        y, x = np.indices(self.tissue.shape, np.float32) - len(self.tissue) / 2
        stretch = self.rng.uniform(0.85, 1.18)
        return np.hypot(x * stretch, y / stretch) / radius_px + self.noise(330) * roughness < 1

    def stroke(self, length_px: float, bend: float) -> np.ndarray:
        """Returns each pixel's distance from a gently curved line through the centre."""
        rng = self.rng
        heading = rng.uniform(0, np.pi) + np.linspace(-1, 1, 60) * rng.uniform(-bend, bend)
        heading += np.cumsum(rng.normal(0, 0.03, 60))
        points = np.cumsum(np.stack([np.cos(heading), np.sin(heading)], axis=1) * length_px / 60, axis=0)
        away = np.ones(self.tissue.shape, np.uint8)
        cv2.polylines(away, [(points - points.mean(axis=0) + len(away) / 2).astype(np.int32)], False, 0)
        return depth(away)


def _focus(box: _Area, strength: float) -> _Change:
    area = box.blob(box.length(430, 560), 0.09)
    return blur(box.density, box.rng.uniform(3, 7) * strength), ramp(depth(area), 0, 14 * box.scale) * box.tissue


def _fold(box: _Area, strength: float) -> _Change:
    """The section lies three deep along a tapering band, and its upper layers are out of the focal plane."""
    distance = box.stroke(box.length(950, 1200), 0.4)
    taper = ramp(depth(box.blob(600 * box.scale, 0)), 0, 260 * box.scale)
    half_width = (box.length(55, 85) + box.noise(160) * (10 * box.scale)) * taper
    layers = [np.roll(box.density, box.rng.integers(25, 70, 2) * sign, axis=(0, 1)) for sign in (1, -1)]
    creases = 1 + 0.2 * np.sin(distance / 5 + box.noise(120) * 2)
    upper = (blur(layers[0] + layers[1], 1.6) * 0.8 + box.density[box.tissue].mean(axis=0) * 0.5) * creases[..., None]
    return box.density + upper * strength, ramp(half_width - distance, 0, 3) * box.tissue


def _pen(box: _Area, strength: float) -> _Change:
    """Marker on the coverslip: streaked along the stroke, and darker where it dried at the edges."""
    distance = box.stroke(box.length(750, 980), 0.9)
    inside = box.length(115, 160) + box.noise(60) * (5 * box.scale) - distance
    load = 0.85 + box.noise(230) * 0.13 + np.sin(distance / 7) * 0.05 + ramp(inside, 26, 6) * 0.2
    ink = _INKS[box.rng.integers(len(_INKS))] * strength
    return box.density + load[..., None] * ink, ramp(inside, 0, 9 * box.scale)


def _bubble(box: _Area, strength: float) -> _Change:
    """Air under the coverslip: a dark refracting rim around greyer, softer tissue."""
    inside = depth(box.blob(box.length(280, 400), 0.03))
    rim = np.exp(-(((inside - 9) / 6) ** 2)) * 0.85 + np.exp(-(((inside - 27) / 5) ** 2)) * 0.12
    soft, grey = blur(box.density, 1.5 * strength), min(1, 0.4 * strength)
    changed = soft * (1 - grey) + soft.mean(axis=2, keepdims=True) * grey + (rim + 0.04)[..., None] * strength
    return changed, ramp(inside, 0, 3)


KINDS: dict[str, Callable[[_Area, float], _Change]] = {
    "focus": _focus,
    "fold": _fold,
    "pen": _pen,
    "bubble": _bubble,
}
