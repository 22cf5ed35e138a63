"""Random fields and shapes from which tissue and artifacts are drawn. One pixel is one micrometre."""

import cv2
import numpy as np

ImageShape = tuple[int, int]  # Rows and columns.
Scatter = tuple[np.ndarray, np.ndarray]


def smooth_noise(rng: np.random.Generator, shape: ImageShape, scale_px: float) -> np.ndarray:
    """Noise of about unit deviation, whose features are about `scale_px` across."""
    coarse = rng.standard_normal((int(shape[0] / scale_px) + 3, int(shape[1] / scale_px) + 3), np.float32)
    return cv2.resize(coarse, shape[::-1], interpolation=cv2.INTER_CUBIC)


def blur(image: np.ndarray, sigma_px: float) -> np.ndarray:
    return cv2.GaussianBlur(image, (0, 0), sigma_px)


def depth(mask: np.ndarray) -> np.ndarray:
    """Each pixel's distance to the nearest one outside the mask."""
    return cv2.distanceTransform(mask.astype(np.uint8), cv2.DIST_L2, 5)


def scatter(rng: np.random.Generator, chance: np.ndarray, per_mm2: float) -> Scatter:
    """Returns random points (x, y), thinned by `chance`, and rows of uniform numbers for each point's traits.

    Everything is drawn before thinning. Otherwise a point that rounding keeps on one processor and drops on another
    would shift every later draw, and give another slide.
    """
    dice = rng.random((8, int(chance.size * per_mm2 / 1e6)))
    points = (dice[:2].T * chance.shape[::-1]).astype(int)
    kept = dice[2] < chance[points[:, 1], points[:, 0]]
    return points[kept], dice[3:, kept]


def mosaic(
    rng: np.random.Generator, shape: ImageShape, size_px: float, warp_px: float, rounding_px: float
) -> np.ndarray:
    """Packed, rounded cells of about `size_px`: each pixel's distance to the nearest wall."""
    half = (shape[0] + 1) // 2, (shape[1] + 1) // 2  # Walls are found at half scale, four times as fast.
    rows, columns = np.mgrid[0 : half[0] : size_px * 0.43, 0 : half[1] : size_px / 2]
    columns[::2] += size_px / 4
    centres = np.stack([rows, columns]) + rng.normal(0, size_px / 11, (2, *rows.shape))
    y, x = centres[:, rng.random(rows.shape) < 0.9].astype(int)
    seeds = np.ones(half, np.uint8)
    seeds[y.clip(0, half[0] - 1), x.clip(0, half[1] - 1)] = 0
    _, owner = cv2.distanceTransformWithLabels(seeds, cv2.DIST_L2, 5, labelType=cv2.DIST_LABEL_PIXEL)
    inside = np.ones(half, bool)
    inside[1:, 1:] = (owner[1:, 1:] == owner[:-1, 1:]) & (owner[1:, 1:] == owner[1:, :-1])
    # Opening rounds a cell's corners, and leaves the small triangles where three cells meet.
    radius = rounding_px / 2
    distance = depth(inside)
    distance = np.where(distance > radius, distance, np.maximum(radius + 1 - depth(distance <= radius), 0))
    y, x = np.indices(half, np.float32)
    y, x = (axis + smooth_noise(rng, half, size_px / 4) * (warp_px / 2) for axis in (y, x))
    distance = cv2.remap(distance, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)
    return cv2.resize(blur(distance, 0.5) * 2, shape[::-1], interpolation=cv2.INTER_LINEAR)


def draw_ellipses(
    canvas: np.ndarray, centres: np.ndarray, axes: np.ndarray, angles: np.ndarray, shades: np.ndarray
) -> None:
    """Filled and anti-aliased, on a uint8 canvas. `axes` are the two radii, and `angles` are in radians."""
    turn = np.linspace(0, 2 * np.pi, 10, endpoint=False)
    outline = (axes[:, :1] * np.cos(turn) + 1j * axes[:, 1:] * np.sin(turn)) * np.exp(1j * angles)[:, None]
    corners = ((np.stack([outline.real, outline.imag], axis=-1) + centres[:, None]) * 16).astype(np.int32)
    for polygon, shade in zip(corners, shades.astype(int).tolist(), strict=True):
        cv2.fillConvexPoly(canvas, polygon, shade, cv2.LINE_AA, 4)
