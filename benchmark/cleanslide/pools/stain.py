"""How far slides' stain lies from a pool's: a Mahalanobis distance between mean optical densities."""

from collections.abc import Mapping, Sequence

import cv2
import numpy as np

from cleanslide.cache.store import Draft
from cleanslide.pools.boxes import cells_of
from cleanslide.pools.layout import Layout
from cleanslide.pools.pool import Pool, subsampled
from cleanslide.protocol import TISSUE_METHODS
from cleanslide.slides.grid import nearest
from cleanslide.tissue.density import mean_stain
from cleanslide.tissue.entropy import entropy_size
from cleanslide.tissue.survey import Survey
from cleanslide.userfiles import Strict

REFERENCE_PATCHES = 300
_MIN_PATCHES = 10


def measure_stain(layout: Layout, draft: Draft) -> None:
    """The slide's and each patch's mean over what is not white. One picture serves both, so that they compare."""
    slide, truth = layout.slide.pixels.slide, layout.slide.truth
    overview = layout.slide.pixels.overview(entropy_size(slide), slide.bounds)
    cells = np.dstack([nearest(channel, slide, slide.bounds) for channel in cv2.split(overview)])

    scanned = np.zeros(slide.grid, bool)
    scanned[slide.scanned_cells] = True
    cells[~scanned] = 255
    draft.facts["slide"] = mean_stain(
        cells[truth.tissue() if truth.content[1] else Survey.load(layout.survey.path).entropy]
    )
    patches = sorted({patch for method in TISSUE_METHODS for patch in layout.patches(method)})
    draft.facts["patches"] = {str(patch): mean_stain(cells[cells_of(patch)]) for patch in patches}


class StainReference(Strict):
    """Of a pool's patches."""

    mean: list[float]
    covariance: list[list[float]]

    @classmethod
    def of(cls, pool: Pool, training: Mapping[str, Layout]) -> "StainReference | None":
        """None if the pool is too small or too even to measure by."""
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
    """For each cohort, by slide. Empty if there is no reference."""
    if not (reference := StainReference.of(pool, training)):
        return []
    return [
        {layout.slide.name: reference.distance(mean) for layout in layouts if (mean := layout.stain.facts["slide"])}
        for layouts in cohorts
    ]
