"""Measures how far a slide's stain is from a pool's, as a Mahalanobis distance between mean optical densities."""

from collections.abc import Mapping, Sequence

import cv2
import numpy as np

from cleanslide.artifact.pools.boxes import cells_of
from cleanslide.artifact.pools.layout import Layout
from cleanslide.artifact.pools.pool import Pool, subsampled
from cleanslide.cache.store import Draft
from cleanslide.data.constants import TISSUE_METHODS
from cleanslide.data.slides.grid import nearest
from cleanslide.data.tissue.colour import mean_stain
from cleanslide.data.tissue.entropy import entropy_size
from cleanslide.userfiles import StrictModel

REFERENCE_PATCHES = 300
_MIN_PATCHES = 10


def measure_stain(layout: Layout, draft: Draft) -> None:
    """Measures the mean stain of the slide and of each patch. Both come from one picture, so they are comparable."""
    slide, truth = layout.slide.pixels.slide, layout.slide.truth
    overview = layout.slide.pixels.overview(entropy_size(slide), slide.bounds)
    cells = np.dstack([nearest(channel, slide, slide.bounds) for channel in cv2.split(overview)])

    scanned = np.zeros(slide.grid, bool)
    scanned[slide.scanned_cells] = True
    cells[~scanned] = 255
    draft.facts["slide"] = mean_stain(cells[truth.tissue() if truth.content[1] else layout.tissue_masks().entropy])
    patches = sorted({patch for method in TISSUE_METHODS for patch in layout.patches(method)})
    draft.facts["patches"] = {str(patch): mean_stain(cells[cells_of(patch)]) for patch in patches}


class StainReference(StrictModel):
    """The mean and covariance of the stain of a pool's patches."""

    mean: list[float]
    covariance: list[list[float]]

    @classmethod
    def of(cls, pool: Pool, training: Mapping[str, Layout]) -> "StainReference | None":
        """Returns None if the pool is too small or too uniform to measure against."""
        chosen = subsampled([share.patches for share in pool.shares], REFERENCE_PATCHES, seed=0)
        reference: list[list[float]] = []
        for share, patches in zip(pool.shares, chosen, strict=True):
            means = training[share.slide.name].stain.facts["patches"]
            reference += filter(None, (means[str(patch)] for patch in patches))
        if len(reference) < _MIN_PATCHES or np.linalg.matrix_rank(covariance := np.cov(np.transpose(reference))) < 3:
            return None
        return cls(mean=np.mean(reference, axis=0).tolist(), covariance=covariance.tolist())

    def distance(self, mean: Sequence[float]) -> float:
        apart = np.subtract(mean, self.mean)
        return round(float(np.sqrt(apart @ np.linalg.solve(self.covariance, apart))), 6)


def stain_distances(pool: Pool, training: Mapping[str, Layout], *cohorts: Sequence[Layout]) -> list[dict[str, float]]:
    """Returns each cohort's distances by slide, or an empty list if the pool gives no reference."""
    if not (reference := StainReference.of(pool, training)):
        return []
    return [
        {layout.slide.name: reference.distance(mean) for layout in layouts if (mean := layout.stain.facts["slide"])}
        for layouts in cohorts
    ]
