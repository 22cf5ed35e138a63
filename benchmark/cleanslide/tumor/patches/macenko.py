"""Stain normalisation after Macenko et al., ISBI 2009."""

from dataclasses import dataclass

import cv2
import numpy as np

_LIGHT = 240
_DENSITY = -np.log((np.arange(256) + 1) / _LIGHT).astype(np.float32)
_STAINED_UP_TO = int(np.count_nonzero(_DENSITY >= 0.15)) - 1  # The lightest grey level, in every channel.
_MIN_STAINED_SHARE = 0.05  # With less, the stains and their 99th percentiles would be those of noise.
_MIN_ANGLE = 0.02  # Radians. Two stains that lie closer are one.
_MIN_STRENGTH = 0.05


@dataclass(frozen=True)
class Stains:
    vectors: tuple[tuple[float, ...], ...]  # The optical density of haematoxylin and of eosin, in R, G and B.
    strengths: tuple[float, ...]  # The 99th percentile of each one's concentration.


CUSTOMARY = Stains(((0.5626, 0.7201, 0.4062), (0.2159, 0.8012, 0.5581)), (1.9705, 1.0308))


def stains_of(patch: np.ndarray) -> Stains | None:
    """Returns None for a patch that is blank or has only one colour."""
    found = _separated(patch)
    return found and Stains(tuple(map(tuple, found[0].round(4).tolist())), tuple(found[2].round(4).tolist()))


def normalised(patch: np.ndarray, reference: Stains) -> np.ndarray | None:
    if not (found := _separated(patch)):
        return None
    _, amounts, strengths = found
    mixing = np.array(reference.vectors) * (reference.strengths / strengths)[:, None]
    light = amounts.T @ -mixing.astype(np.float32)
    np.exp(np.minimum(light, np.float32(np.log(255.5 / _LIGHT)), out=light), out=light)
    light *= _LIGHT
    return light.astype(np.uint8).reshape(patch.shape)


def _separated(patch: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
    """Returns the two stains' vectors, each pixel's amount of them, and their strengths."""
    density = cv2.LUT(np.ascontiguousarray(patch.reshape(-1, 3).T), _DENSITY)
    stained = density.compress(density.min(axis=0) >= _DENSITY[_STAINED_UP_TO], axis=1)
    if stained.shape[1] < _MIN_STAINED_SHARE * density.shape[1]:
        return None
    centred = stained - stained.mean(axis=1, keepdims=True)
    plane = np.linalg.eigh(np.einsum("in,jn->ij", centred, centred))[1][:, 1:].T
    minor, major = plane @ stained
    angles = _percentiles(np.arctan2(major, minor), 1, 99)
    if abs(np.sin(angles[1] - angles[0])) < _MIN_ANGLE:
        return None
    vectors = np.stack([np.cos(angles), np.sin(angles)], axis=1) @ plane
    vectors = vectors[np.argsort(-vectors[:, 0])]  # Haematoxylin takes out more red.
    amounts = np.linalg.solve(vectors @ vectors.T, vectors).astype(np.float32) @ density
    strengths = np.concatenate([_percentiles(each, 99) for each in amounts])
    return (vectors, amounts, strengths) if strengths.min() >= _MIN_STRENGTH else None


def _percentiles(values: np.ndarray, *levels: float) -> np.ndarray:
    """Returns the same as `numpy.percentile`, but faster, because sorting is vectorised and selecting is not."""
    ordered = np.sort(values)
    below, onward = np.divmod(np.array(levels) / 100 * (len(values) - 1), 1)
    low, high = (ordered.take(below.astype(int) + step, mode="clip") for step in (0, 1))
    return low + (high - low) * onward
