"""Sections whose true tissue is known, at 4 µm a pixel, and the things that hide it or look like it."""

import cv2
import numpy as np

SIDE = 900
EOSIN, HAEMATOXYLIN, DAB = np.float32([[0.07, 0.55, 0.2], [0.5, 0.6, 0.22], [0.3, 0.55, 0.8]])
INKS = {"black": [1.4, 1.4, 1.3], "blue": [0.9, 0.6, 0.15], "green": [0.6, 0.2, 0.35], "red": [0.08, 0.8, 0.7]}


def mottle(rng, grain=1.0):
    noise = cv2.GaussianBlur(rng.normal(size=(SIDE, SIDE)).astype(np.float32), (0, 0), grain)
    return np.clip(1 + 0.3 * noise / noise.std(), 0, None)[..., None]


def drawn(draw, *arguments):
    return draw(np.zeros((SIDE, SIDE), np.uint8), *arguments) > 0


def fat(rng):
    """Cells of about 90 µm, with walls that are thinner than a pixel."""
    seeds = np.ones((SIDE, SIDE), np.uint8)
    seeds[tuple(rng.integers(SIDE, size=(2, SIDE**2 // 500)))] = 0
    cells = cv2.distanceTransformWithLabels(seeds, cv2.DIST_L2, 5)[1]
    walls = (cells != np.roll(cells, 1, 0)) | (cells != np.roll(cells, 1, 1))
    return walls[..., None] * 0.15 * EOSIN * mottle(rng)


def section(kind, rng):
    """Returns optical densities, and the true tissue."""
    tissue, left = drawn(cv2.ellipse, (450, 450), (330, 250), 20, 0, 360, 1, -1), np.arange(SIDE)[:, None] < 400
    dense = (EOSIN + 0.4 * HAEMATOXYLIN) * mottle(rng)
    density = {
        "fat": lambda: np.where(left, dense, fat(rng)),
        "pale": lambda: 0.1 * dense,
        "ihc": lambda: np.where(left, DAB, 0.1 * HAEMATOXYLIN) * mottle(rng),
    }.get(kind, lambda: dense)()
    if kind == "needle":
        tissue = drawn(cv2.line, (0, 150), (SIDE, 420), 1, 130) | drawn(cv2.line, (100, 500), (800, 760), 1, 130)
    if kind == "tma":
        tissue = np.any(
            [drawn(cv2.circle, (x, y), 75, 1, -1) for x in range(150, 800, 200) for y in (250, 450, 650)], 0
        )
    return density * tissue[..., None], tissue


PEN = drawn(cv2.line, (40, 860), (800, 60), 1, 90)


def stroke(colour, rng, line=PEN):
    return cv2.GaussianBlur(np.float32(line), (0, 0), 3)[..., None] * np.float32(INKS[colour]) * mottle(rng, 4) ** 0.3


def scanned(density, rng, glass=(243, 242, 243)):
    return np.uint8(np.clip(glass * 10.0**-density + rng.normal(0.5, 0.7, density.shape), 0, 255))
