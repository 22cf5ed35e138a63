"""The threshold rule twice: as the protocol words it, and as the package computes it."""

import numpy as np
from scipy import ndimage

from cleanslide.artifact.maps.curves import SortedValues
from cleanslide.artifact.maps.threshold import flags


def protocol_flags(maps, regions):
    """The protocol's four steps, as written."""
    low, high = np.percentile(
        np.concatenate([m[r] for m, r in zip(maps, regions, strict=True)]).astype(float), [65, 75]
    )
    for scores, region in zip(maps, regions, strict=True):
        clipped = ndimage.gaussian_filter(np.where(region, scores.astype(float), low), 2).clip(low, high)
        if not region.any() or np.ptp(clipped[region]) < 1e-9 * (high - low):
            yield np.zeros_like(region)
            continue
        square = np.ones((5, 5))
        flagged = (clipped > otsu(clipped[region])) & region
        yield ndimage.binary_opening(ndimage.binary_closing(flagged, square), square) & region


def our_flags(maps, regions, folder):
    ranked = SortedValues(folder)
    for scores, region in zip(maps, regions, strict=True):
        ranked.add(scores[region])
    return [flags(scores, region, *ranked.percentiles([65, 75])) for scores, region in zip(maps, regions, strict=True)]


def otsu(values):
    counts, edges = np.histogram(values, 256)
    centres = (edges[:-1] + edges[1:]) / 2

    def between_classes(split):
        below, above = counts[:split].sum(), counts[split:].sum()
        gap = counts[:split] @ centres[:split] / below - counts[split:] @ centres[split:] / above
        return below * above * gap**2

    return centres[max(np.flatnonzero(counts[:-1]) + 1, key=between_classes) - 1]
