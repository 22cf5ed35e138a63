"""Stands in for the slides and layouts that a dry run does not make."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from cleanslide.artifact.cohort import Cohort
from cleanslide.artifact.pools.boxes import pool_patches, scoring_windows
from cleanslide.artifact.pools.layout import Layout
from cleanslide.artifact.pools.pool import PoolSpec
from cleanslide.artifact.protocol import ProtocolOptions
from cleanslide.cache.store import Cache, HashedFiles
from cleanslide.data.annotations.truth import Truth
from cleanslide.data.constants import MPP, TISSUE_METHODS
from cleanslide.data.datasets.dataset import Dataset, LabelledSlide
from cleanslide.data.datasets.listing import Listing
from cleanslide.data.phantom.recipes import read_recipes
from cleanslide.data.slides.reader import Corner, Pixels
from cleanslide.data.slides.slide import Slide


class _GuessedLayout(Layout):
    """Treats the whole slide as clean tissue."""

    @cached_property
    def _corners(self) -> dict[str, tuple[Corner, ...]]:
        tissue = np.ones(self.slide.pixels.slide.grid, bool)
        patches = tuple(pool_patches(tissue, ~tissue))
        return {"windows": tuple(scoring_windows(tissue)), **dict.fromkeys(TISSUE_METHODS, patches)}


def with_guessed_layouts(cohort: Cohort) -> Cohort:
    layouts = {
        name: each if each.entry.done else _GuessedLayout(each.slide, each.masks, each.entry, each.stats, each.stain)
        for name, each in cohort.layouts.items()
    }
    return replace(cohort, layouts=layouts, fit_on=cohort.fit_on and with_guessed_layouts(cohort.fit_on))


def with_ink_kept(spec: PoolSpec) -> PoolSpec:
    """The colour rule cannot be applied, since it needs the patches' pixels."""
    rule = spec.rule.model_copy(update={"ink": "keep"})
    return PoolSpec(rule, spec.ink_list, spec.size_of and with_ink_kept(spec.size_of))


def ungenerated_cohort(listing: Listing, protocol: ProtocolOptions, cache: Cache) -> Cohort:
    """The sizes of generated slides are known before the slides are made."""
    (listing, recipes), slides = read_recipes(listing, cache), []
    for index, (row, recipe) in enumerate(zip(listing.rows, recipes, strict=True)):
        entry, size = recipe.entry(cache), (recipe.width_px, recipe.height_px)
        header = Slide(row.slide, "generic-tiff", (size,), (1.0,), MPP, 0, size)
        pixels, fold = Pixels(header, entry.key, entry, HashedFiles((), "", (), cache)), row.fold or f"F{index % 4 + 1}"
        truth = Truth(entry, (None, None), (), False, ())
        slides.append(LabelledSlide(recipe.name, row.case or recipe.name, fold, entry.key, pixels, truth))
    return Cohort.of(listing, Dataset(listing.name, listing.path, "", "synthetic", tuple(slides), ()), protocol, cache)
