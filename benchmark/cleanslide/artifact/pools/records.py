"""Reads the files that a pool's rule names, and describes the pool and its stain for a result."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import cv2
import numpy as np

from cleanslide.artifact.cohort import TEST_FOLD, Cohort
from cleanslide.artifact.pools.ink_list import read_ink_list
from cleanslide.artifact.pools.layout import Layout, cells_of
from cleanslide.artifact.pools.patch_stats import read_patch_stats
from cleanslide.artifact.pools.pool import Pool, PoolSpec, build_pool, subsampled
from cleanslide.artifact.protocol import PoolRule
from cleanslide.artifact.result import PoolRecord, PoolSize, StainRecord
from cleanslide.artifact.study import ArtifactStudy
from cleanslide.cache.digests import digest
from cleanslide.cache.store import Draft
from cleanslide.data.constants import TISSUE_METHODS
from cleanslide.data.datasets.listing import Listing
from cleanslide.data.slides.grid import nearest
from cleanslide.data.tissue import entropy_size, mean_stain
from cleanslide.errors import BadInput
from cleanslide.userfiles import StrictModel, expand_home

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
    found = layout.tissue_masks().by_method()["entropy" if layout.protocol == "paper" else "robust"]
    draft.facts["slide"] = mean_stain(cells[truth.tissue() if truth.content[1] else found])
    patches = sorted({patch for method in TISSUE_METHODS for patch in layout.patches(method)})
    draft.facts["patches"] = {str(patch): mean_stain(cells[cells_of(patch)]) for patch in patches}


class StainReference(StrictModel):
    """The mean and covariance of the stain of a pool's patches."""

    mean: list[float]
    covariance: list[list[float]]

    @classmethod
    def of(cls, pool: Pool, training: Mapping[str, Layout]) -> "StainReference | None":
        """Returns None if the pool is too small or too uniform to measure against."""
        chosen = subsampled([share.clean for share in pool.shares], REFERENCE_PATCHES, seed=0)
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


def ink_file(rule: PoolRule, study: ArtifactStudy, listing: Listing) -> Path | None:
    if rule.ink in ("keep", "colour"):
        return None
    return listing.ink_list if rule.ink == "remove" else study.folder / expand_home(rule.ink)


def read_pool_spec(pool: str, study: ArtifactStudy, cohort: Cohort) -> PoolSpec:
    rule, pooled = study.pool_rules[pool], cohort.pooled
    path = ink_file(rule, study, pooled.listing)
    return PoolSpec(
        rule,
        read_ink_list(path, pooled.listing, pooled.dataset) if path else None,
        read_pool_spec(rule.size_of, study, cohort) if rule.size_of else None,
    )


def check_masks(pool: str, study: ArtifactStudy, listing: Listing) -> None:
    """Refuses a pool that needs masks which the slide list lacks."""
    rule, rows = study.pool_rules[pool], [row for row in listing.rows if row.labelled or listing.card.generator]
    if rule.size_of:
        check_masks(rule.size_of, study, listing)
    needs = f"{listing.path}: the pool '{pool}' needs"
    if rule.tissue == "given" and not listing.card.generator:
        if lacking := [row.slide.name for row in rows if not row.tissue]:
            raise BadInput(f"{needs} a mask in the column 'tissue' for {', '.join(lacking)}.")
    elif rule.tissue == "grandqc":
        named = [row.grandqc for row in rows if row.grandqc]
        if not named:
            raise BadInput(f"{needs} GrandQC's masks, in a column 'grandqc'.")
        if absent := [path for path in named if not path.is_file() and not listing.card.generator]:
            fetch = " `cleanslide fetch` gets them." if listing.card.downloads else ""
            raise BadInput(f"{needs} {len(absent)} masks that are not there, such as {absent[0]}.{fetch}")


def pool_record(name: str, spec: PoolSpec, pools: Mapping[str, Pool], cohort: Cohort) -> PoolRecord:
    rule, layouts = spec.rule, cohort.pooled.layouts

    def size(pool: Pool) -> PoolSize:
        clean = [share for share in pool.shares if share.clean]
        clear = sum(sum(map(read_patch_stats(layouts[each.slide.name].stats).clear, each.clean)) for each in clean)
        annotated = sum(share.annotated for share in pool.shares)
        clear_space = round(clear / max(1, pool.size - annotated), 10)
        return PoolSize(patches=pool.size, clear_space=clear_space, inked=pool.inked, annotated=annotated)

    return PoolRecord(
        name=name,
        tissue=rule.tissue,
        balance=rule.balance,
        ink=spec.ink if pools else None,
        size_of=rule.size_of,
        inputs=_inputs(spec, cohort) if pools else None,
        dataset=cohort.fit_on.dataset_record if cohort.fit_on else None,
        folds={fold: size(pool) for fold, pool in pools.items()},
        whole=size(build_pool(spec, [*layouts.values()])) if pools else None,
    )


def stain_record(pools: Mapping[str, Pool], cohort: Cohort) -> StainRecord | None:
    if not cohort.fit_on or not pools:
        return None
    training = cohort.fit_on.layouts
    found = stain_distances(pools[TEST_FOLD], training, [*cohort.layouts.values()], [*training.values()])
    return StainRecord(slides=found[0], training=found[1]) if found else None


def _inputs(spec: PoolSpec, cohort: Cohort) -> str | None:
    found: list[object] = [spec.ink_list.digest] if spec.ink_list else []
    if spec.rule.tissue == "grandqc":
        found.append([slide.grandqc and slide.grandqc.content for slide in cohort.pooled.dataset.slides])
    if other := spec.size_of:
        found.append([spec.rule.seed, other.rule.tissue, other.ink, _inputs(other, cohort)])
    return digest(found) if found else None


def pool_notes(spec: PoolSpec, pools: Mapping[str, Pool], cohort: Cohort) -> Iterator[str]:
    if not pools:
        return
    layouts = [each for each in cohort.pooled.layouts.values() if not each.slide.control]
    if cohort.fit_on:
        yield from (f"In {cohort.fit_on.dataset.name}: {note}" for note in cohort.fit_on.notes())
    if spec.ink == "colour":
        yield (
            "Ink was kept out of the pool by a colour rule, not by a reviewed list. The rule misses red ink. "
            f"Patches left out: {build_pool(spec, layouts).inked}."
        )
    # A list says nothing about patches that were not on its contact sheets.
    elif spec.ink and (
        left := sum(sum(map(read_patch_stats(each.stats).inky, spec.patches(each))) for each in layouts)
    ):
        yield f"The reviewed list lacks {left} of the pool's patches that look inked by their colour."
    if spec.rule.tissue == "grandqc" and cohort.pooled.listing.card.generator:
        yield "GrandQC was not run: each generated section's true outline stands in for its mask."
    if spec.rule.tissue == "grandqc" and (bare := [each.slide.name for each in layouts if not each.slide.grandqc]):
        yield f"These slides have no GrandQC mask, and were pooled by the entropy method: {', '.join(bare)}."
    if other := spec.size_of:
        short = [fold for fold, pool in pools.items() if pool.size < build_pool(other, cohort.training(fold)).size]
        if short:
            yield f"The pool is smaller than '{spec.rule.size_of}', and was not cut, in fold {', '.join(short)}."
