"""Otsu's threshold. It equals scikit-image's, which with SciPy would add 200 MB to the install."""

import numpy as np


def otsu_of_histogram(counts: np.ndarray, centres: np.ndarray) -> np.float64:
    """Returns the centre of the last bin of the lower class. The first and last bins must not be empty."""
    counts = counts.astype(np.float32)  # The paper's code rounds so, and that decides near ties.
    moments = counts * centres
    below, sum_below = np.cumsum(counts)[:-1], np.cumsum(moments)[:-1]
    above, sum_above = np.cumsum(counts[:0:-1])[::-1], np.cumsum(moments[:0:-1])[::-1]
    return centres[np.argmax(below * above * (sum_below / below - sum_above / above) ** 2)]


def otsu(image: np.ndarray) -> np.float64:
    """An 8-bit image has one bin for each value, and any other has 256 bins."""
    least, most = image.min(), image.max()
    if least == most:
        return least
    if image.dtype == np.uint8:
        return otsu_of_histogram(np.bincount(image.ravel())[least:], np.arange(int(least), int(most) + 1))
    counts, edges = np.histogram(image, 256)
    return otsu_of_histogram(counts, (edges[:-1] + edges[1:]) / 2)
