"""The tissue method `robust`. It compares each pixel with the slide's own glass, never with the rest of the slide.

Tissue is what is stained, or what is a faintly stained mesh, as fat is. Ink hides what lies under it, so an inked pixel
goes by the nearest pixels without ink. Densities are optical densities against the glass.
"""

import cv2
import numpy as np

_WORK_MPP = 8.0
_BLOCK_UM = 32
_STAINED, _FAINTLY_STAINED, _MESH_STAINED = 0.02, 0.007, 0.0009  # Differences in density between colour channels.
_MARK = 0.012  # In a mesh, only what is this much denser than the glass says what colour it is.
_WALL_UM, _WALL_LEVELS = 28, 5  # The wall of a fat cell is at most this wide, and at least this much darker.
_GAP_UM, _MESH_UM, _STRAND_UM = 70, 50, 12  # Radii: of gaps that are closed, and of the thinnest mesh and strand.
_HOLE_MM2, _SPECK_MM2 = 0.1, 0.01
_INK_UM, _HALO_UM, _WIDEST_INK_UM = 24, 32, 2000


def glass_colour(image: np.ndarray, mpp: float) -> np.ndarray:
    """Returns the commonest colour that is smooth, bright and nearly neutral. A scan with no glass gets a grey."""
    step = max(2, round(_BLOCK_UM / mpp))
    box = np.ones((step, step), np.uint8)
    green = np.ascontiguousarray(image[..., 1])
    rough = cv2.morphologyEx(green, cv2.MORPH_GRADIENT, box)[::step, ::step].ravel()
    colours = cv2.blur(image, (step, step))[::step, ::step].reshape(-1, 3).astype(int)
    darkest, lightest = colours.min(axis=1), colours.max(axis=1)
    bare = (darkest > 140) & (lightest - darkest < 30)
    if bare.any():
        bare &= rough <= max(6, 2 * np.percentile(rough[bare], 10))
    if bare.sum() < 0.002 * len(bare):
        return np.full(3, max(230.0, np.percentile(lightest, 99.9)))
    # Scanners fill what they skipped with pure white, which is brighter than their glass.
    scanned = bare & (darkest < 254) & (lightest - darkest < 12)
    if scanned.sum() > 0.15 * (darkest < 254).sum() and np.median(rough[scanned]) < 6:
        bare &= darkest < 254
    counts = np.convolve(np.bincount(colours[bare, 1], minlength=256), np.ones(5), "same")
    brightest = np.flatnonzero(counts >= 0.2 * counts.max())[-1]
    level = brightest - 6 + np.argmax(counts[brightest - 6 : brightest + 1])
    return colours[bare & (np.abs(colours[:, 1] - level) <= 3)].mean(axis=0)


def robust_mask(image: np.ndarray, mpp: float, glass: np.ndarray) -> np.ndarray:
    """`image` is RGB at `mpp`, best about 4 µm a pixel. The mask has pixels of 8 µm, or the image's if coarser."""
    scale = min(1.0, mpp / _WORK_MPP)
    size = max(1, round(image.shape[1] * scale)), max(1, round(image.shape[0] * scale))
    walls = cv2.resize(_walls(image, mpp), size, interpolation=cv2.INTER_AREA) > 0
    image, mpp = cv2.resize(image, size, interpolation=cv2.INTER_AREA), mpp / scale
    table = np.log10(glass / np.maximum(np.arange(256), 4)[:, None]).astype(np.float32)
    density = cv2.LUT(image, table[None])

    unscanned = _unscanned(image, mpp, glass)
    green = cv2.extractChannel(density, 1)
    rough = _blurred(np.abs(green - _blurred(green, 1)), 3)
    ink = _ink(density, rough, mpp) & ~unscanned
    hidden = _grown(ink | unscanned, _HALO_UM / mpp)
    density[hidden | (cv2.inRange(image, (254,) * 3, (255,) * 3) > 0)] = 0
    tissue = _visible_tissue(density, walls & ~hidden, hidden, mpp)
    tissue = _under_ink(tissue, hidden & ~unscanned, rough, mpp) & ~unscanned
    # Smoothing spreads a dense section's stain onto the glass beside it.
    tissue &= ~(_grown(~tissue, 16 / mpp) & (green < 0.3 * cv2.dilate(green, np.ones((5, 5), np.uint8))) & ~hidden)
    tissue = ~_at_least(~tissue, _HOLE_MM2, mpp) & ~unscanned
    return _at_least(tissue, _SPECK_MM2, mpp)


def _walls(image: np.ndarray, mpp: float) -> np.ndarray:
    """Finds thin dark lines and dots that stand out from the noise of the scan."""
    side = max(3, round(_WALL_UM / mpp) | 1)
    green = cv2.GaussianBlur(np.ascontiguousarray(image[..., 1]), (3, 3), 0.6)
    depth = cv2.morphologyEx(green, cv2.MORPH_BLACKHAT, np.ones((side, side), np.uint8))
    typical = cv2.blur(depth.astype(np.float32)[::2, ::2], (8, 8))[::4, ::4]
    scanned = typical[typical > 0]
    noise = min(4.0, float(np.percentile(scanned, 10))) if scanned.size > 0.9 * typical.size else 0
    return cv2.threshold(depth, max(_WALL_LEVELS, 3.5 * noise) - 0.5, 255, cv2.THRESH_BINARY)[1]


def _unscanned(image: np.ndarray, mpp: float, glass: np.ndarray) -> np.ndarray:
    """Finds margins: pure black at the border, or flat dark grey at a corner. Unlike pen, they run straight inwards."""
    red, green, blue = cv2.split(image)
    lightest, darkest = np.maximum(np.maximum(red, green), blue), np.minimum(np.minimum(red, green), blue)
    box = np.ones((3, 3), np.uint8)
    flat = (cv2.dilate(lightest, box) - cv2.erode(darkest, box) <= 6) & (lightest < 0.85 * glass.min())
    seeds = lightest <= 2
    seeds[1:-1, 1:-1] = False
    seeds[[0, 0, -1, -1], [0, -1, 0, -1]] = True
    if not (seeds & flat).any():
        return seeds & flat
    flat = _holding(_closed(flat, _INK_UM / mpp), seeds & flat)
    inwards = [np.logical_and.accumulate(flat, axis) for axis in (0, 1)]
    inwards += [np.flip(np.logical_and.accumulate(np.flip(flat, axis), axis), axis) for axis in (0, 1)]
    return _grown(np.logical_or.reduce(inwards), 1)


def _ink(density: np.ndarray, rough: np.ndarray, mpp: float) -> np.ndarray:
    """Finds broad marks of a colour that no mix of haematoxylin, eosin and DAB has, with their fainter edges."""
    smooth = _blurred(density, 8 / mpp)
    red, green, blue = cv2.split(smooth)
    most, least = np.maximum(np.maximum(red, green), blue), np.minimum(np.minimum(red, green), blue)
    cold, grey = red > 1.25 * green + 0.01, most - least < 0.15 * most
    scarlet = (blue > 0.72 * green) & (blue < 1.25 * green) & (red < 0.3 * green)
    strong = (cold & (most > 0.25)) | (grey & (most > 0.2)) | (least > 1.1)
    strong |= (scarlet | (red > 0.95 * green) & (blue < green)) & (most > 0.45) & (rough < 0.05 * green)
    strong = _opened(strong, _INK_UM / mpp)
    if not strong.any():
        return strong
    reach = _distance_to(strong) * mpp
    faint = (reach < 150) & (cold | grey | scarlet | (red > green)) | (reach < 500) & (rough < 0.001 + 0.015 * green)
    return _holding(strong | _opened(faint & (most > 0.015), 8 / mpp), strong)


def _visible_tissue(density: np.ndarray, walls: np.ndarray, hidden: np.ndarray, mpp: float) -> np.ndarray:
    red, green, blue = cv2.split(density)
    # Eosin and DAB take more green than red, and haematoxylin takes more green than blue. Grey and green do neither.
    warm, cold = green - red, np.minimum(green - blue, 3 * green - 2 * red - blue)
    tint, dark = np.maximum(_blurred(warm, 8 / mpp), _blurred(cold, 8 / mpp)), _blurred(green, 8 / mpp)
    stained = (tint > _STAINED) & (tint > 0.12 * dark) & (dark > _STAINED) & ~hidden
    tint, dark = np.maximum(_blurred(warm, 32 / mpp), _blurred(cold, 32 / mpp)), _blurred(green, 32 / mpp)
    flare = 0.12 * _blurred(tint, 250 / mpp)  # The glass beside dense tissue takes on a little of its colour.
    faint = (tint > _FAINTLY_STAINED + flare) & (tint > 0.12 * dark) & (dark > _FAINTLY_STAINED)
    faint &= ~_grown(_opened(stained, _STRAND_UM / mpp), 64 / mpp)  # There it is only the blur of the stain nearby.
    mesh = _closed(stained | walls | faint & ~hidden, _GAP_UM / mpp)
    mesh = ~_at_least(~(mesh | hidden), _HOLE_MM2, mpp)
    mesh = _opened(mesh, _MESH_UM / mpp) & ~hidden
    # Dust, smears and the edge of a coverslip make meshes too, but all but colourless ones.
    solid = _opened(stained, _STRAND_UM / mpp)
    loose, reach = mesh & ~_grown(solid, 24 / mpp), 100 / mpp
    marks = loose & (green > _MARK)
    weight = _blurred(loose.astype(np.float32), reach)
    warm, cold, dark = (_blurred(marks * values, reach) for values in (warm, cold, green))
    tint = np.maximum(warm, cold)
    tinted = mesh & ((weight < 0.02) | (tint > _MESH_STAINED * weight) & (tint > 0.15 * dark))
    tissue = _opened(tinted, _MESH_UM / mpp) | solid
    # The dye that marks a resection margin may cancel the colour of the tissue that it lies in.
    dyed = mesh & (dark > 0.008 * weight) & _grown(_at_least(tissue, _HOLE_MM2, mpp), 400 / mpp)
    return _opened(tinted | dyed, _MESH_UM / mpp) | solid


def _under_ink(tissue: np.ndarray, hidden: np.ndarray, rough: np.ndarray, mpp: float) -> np.ndarray:
    """Adds hidden pixels that are nearer to tissue than to glass, if they lie between tissue or show its texture."""
    if not hidden.any() or hidden.all():
        return tissue
    broad = _at_least(tissue, 4 * _SPECK_MM2, mpp)  # A fleck at the edge of a stroke must not spread under it.
    glass = _opened(~hidden & ~tissue, _MESH_UM / mpp)
    to_tissue = _distance_to(broad)
    nearer = _grown(hidden, _MESH_UM / mpp) & (to_tissue < _distance_to(glass)) & (to_tissue < _WIDEST_INK_UM / mpp)
    weight, around = (_blurred(broad * values, 300 / mpp) for values in (np.float32(1), rough))
    return tissue | nearer & (_between(broad, _WIDEST_INK_UM / mpp) | (rough * weight > 0.35 * around))


def _between(mask: np.ndarray, radius_px: float) -> np.ndarray:
    """Closes wide gaps, at a quarter of the resolution. What lies beyond the border counts as empty."""
    reach = round(radius_px / 4) + 1
    closed = _closed(np.pad(mask[::4, ::4], reach), reach - 1)[reach:-reach, reach:-reach]
    return _grown(closed, 1).repeat(4, 0).repeat(4, 1)[: len(mask), : mask.shape[1]]


def _blurred(values: np.ndarray, sigma_px: float) -> np.ndarray:
    """Two box filters are close enough to a Gaussian, and take the same time at any width."""
    box = (max(1, round(2.45 * sigma_px) | 1),) * 2
    return cv2.blur(cv2.blur(values, box), box)


def _distance_to(mask: np.ndarray) -> np.ndarray:
    return cv2.distanceTransform((~mask).view(np.uint8), cv2.DIST_L2, 5)


def _grown(mask: np.ndarray, radius_px: float) -> np.ndarray:
    if radius_px > 5:
        return _distance_to(mask) <= radius_px
    disk = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * round(radius_px) + 1,) * 2)
    return cv2.dilate(mask.view(np.uint8), disk) > 0


def _opened(mask: np.ndarray, radius_px: float) -> np.ndarray:
    return _grown(~_grown(~mask, radius_px), radius_px)


def _closed(mask: np.ndarray, radius_px: float) -> np.ndarray:
    return ~_opened(~mask, radius_px)


def _at_least(mask: np.ndarray, mm2: float, mpp: float) -> np.ndarray:
    """Keeps the pieces that have at least this area."""
    _, pieces, boxes, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8), connectivity=4)
    return (boxes[:, cv2.CC_STAT_AREA] * (mpp / 1000) ** 2 >= mm2).take(np.asarray(pieces, np.int32)) & mask


def _holding(mask: np.ndarray, seeds: np.ndarray) -> np.ndarray:
    """Keeps the pieces that hold a seed."""
    count, pieces = cv2.connectedComponents(mask.view(np.uint8))
    return (np.bincount(pieces[seeds], minlength=count) > 0).take(np.asarray(pieces, np.int32)) & mask
