"""Lays artifacts over a section, in optical density. No pixel outside an artifact's mask is changed."""

from collections.abc import Callable

import cv2
import numpy as np

from cleanslide.phantom.fields import blur, depth, ramp, smooth_noise

# Optical density in R, G and B of green, blue and black marker.
_INKS = np.array([[1.05, 0.22, 0.34], [0.95, 0.62, 0.12], [0.85, 0.85, 0.80]], np.float32)
_BOX_PX = 1400

_Change = tuple[np.ndarray, np.ndarray]  # The new optical density, and how far each pixel takes it on, from 0 to 1.


def add_artifact(
    rng: np.random.Generator, density: np.ndarray, tissue: np.ndarray, kind: str, centre: np.ndarray
) -> np.ndarray:
    """Changes `density` in place around `centre` (x, y), and returns the mask of the pixels that it changed."""
    left, top = np.clip(centre - _BOX_PX // 2, 0, np.array(tissue.shape[::-1]) - _BOX_PX)
    box = np.s_[top : top + _BOX_PX, left : left + _BOX_PX]
    changed, weight = KINDS[kind](rng, density[box], tissue[box])
    density[box] += (changed - density[box]) * weight[..., None]
    mask = np.zeros(tissue.shape, bool)
    mask[box] = weight > 0
    return mask


def _blob(rng: np.random.Generator, radius_px: float, roughness: float) -> np.ndarray:
    y, x = np.indices((_BOX_PX, _BOX_PX), np.float32) - _BOX_PX / 2
    stretch = rng.uniform(0.85, 1.18)
    return np.hypot(x * stretch, y / stretch) / radius_px + smooth_noise(rng, x.shape, 330) * roughness < 1


def _stroke(rng: np.random.Generator, length_px: float, bend: float) -> np.ndarray:
    """Each pixel's distance from a gently curved line through the box's centre."""
    heading = (
        rng.uniform(0, np.pi) + np.linspace(-1, 1, 60) * rng.uniform(-bend, bend) + np.cumsum(rng.normal(0, 0.03, 60))
    )
    points = np.cumsum(np.stack([np.cos(heading), np.sin(heading)], axis=1) * length_px / 60, axis=0)
    away = np.ones((_BOX_PX, _BOX_PX), np.uint8)
    cv2.polylines(away, [(points - points.mean(axis=0) + _BOX_PX / 2).astype(np.int32)], False, 0)
    return depth(away)


def _focus(rng: np.random.Generator, density: np.ndarray, tissue: np.ndarray) -> _Change:
    area = _blob(rng, rng.uniform(430, 560), 0.09)
    return blur(density, rng.uniform(3, 7)), ramp(depth(area), 0, 14) * tissue


def _fold(rng: np.random.Generator, density: np.ndarray, tissue: np.ndarray) -> _Change:
    """The section lies three deep along a tapering band, and its upper layers are out of the focal plane."""
    distance = _stroke(rng, rng.uniform(950, 1200), 0.4)
    taper = ramp(depth(_blob(rng, 600, 0)), 0, 260)
    half_width = (rng.uniform(55, 85) + smooth_noise(rng, tissue.shape, 160) * 10) * taper
    layers = [np.roll(density, rng.integers(25, 70, 2) * sign, axis=(0, 1)) for sign in (1, -1)]
    creases = 1 + 0.2 * np.sin(distance / 5 + smooth_noise(rng, tissue.shape, 120) * 2)
    upper = (blur(layers[0] + layers[1], 1.6) * 0.8 + density[tissue].mean(axis=0) * 0.5) * creases[..., None]
    return density + upper, ramp(half_width - distance, 0, 3) * tissue


def _pen(rng: np.random.Generator, density: np.ndarray, tissue: np.ndarray) -> _Change:
    """Marker on the coverslip: streaked along the stroke, and darker where it dried at the edges."""
    distance = _stroke(rng, rng.uniform(750, 980), 0.9)
    inside = rng.uniform(115, 160) + smooth_noise(rng, tissue.shape, 60) * 5 - distance
    load = 0.85 + smooth_noise(rng, tissue.shape, 230) * 0.13 + np.sin(distance / 7) * 0.05 + ramp(inside, 26, 6) * 0.2
    return density + load[..., None] * _INKS[rng.integers(len(_INKS))], ramp(inside, 0, 9)


def _bubble(rng: np.random.Generator, density: np.ndarray, tissue: np.ndarray) -> _Change:
    """Air under the coverslip: a dark refracting rim around greyer, softer tissue."""
    inside = depth(_blob(rng, rng.uniform(280, 400), 0.03))
    rim = np.exp(-(((inside - 9) / 6) ** 2)) * 0.85 + np.exp(-(((inside - 27) / 5) ** 2)) * 0.12
    soft = blur(density, 1.5)
    return soft * 0.6 + soft.mean(axis=2, keepdims=True) * 0.4 + (rim + 0.04)[..., None], ramp(inside, 0, 3)


KINDS: dict[str, Callable[[np.random.Generator, np.ndarray, np.ndarray], _Change]] = {
    "focus": _focus,
    "fold": _fold,
    "pen": _pen,
    "bubble": _bubble,
}
