"""A cohort is a data set under a protocol, with each slide's layout. A dry run gets stand-ins for both."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np

from cleanslide.artifact.pools.layout import Layout, pool_patches, scoring_windows
from cleanslide.artifact.pools.pool import PoolSpec
from cleanslide.artifact.protocol import ProtocolOptions
from cleanslide.artifact.result import ArtifactProtocolRecord
from cleanslide.cache.digests import digest
from cleanslide.cache.store import Cache, HashedFiles
from cleanslide.data.annotations.truth import Truth
from cleanslide.data.constants import MPP, TISSUE_METHODS, WINDOW_PX, TissueMethod
from cleanslide.data.datasets.dataset import Dataset, LabelledSlide, check_apart, open_dataset
from cleanslide.data.datasets.listing import Listing
from cleanslide.data.phantom.recipes import read_recipes
from cleanslide.data.slides.reader import Corner, Pixels
from cleanslide.data.slides.slide import Slide
from cleanslide.errors import Problems
from cleanslide.execution.context import RunContext
from cleanslide.execution.slides import generated, open_in_parallel
from cleanslide.results.base import DatasetRecord

TEST_FOLD = "test"


@dataclass(frozen=True)
class Cohort:
    listing: Listing
    dataset: Dataset
    protocol: ProtocolOptions
    layouts: Mapping[str, Layout]
    fit_on: "Cohort | None" = None

    @classmethod
    def of(cls, listing: Listing, dataset: Dataset, protocol: ProtocolOptions, cache: Cache) -> "Cohort":
        protocol = protocol.model_copy(update={"level": listing.card.level or protocol.level})
        layouts = {slide.name: Layout.of(slide, cache, protocol.name) for slide in dataset.slides}
        return cls(listing, dataset, protocol, layouts)

    @property
    def pooled(self) -> "Cohort":
        """The cohort that the pools come from."""
        return self.fit_on or self

    def training(self, fold: str) -> list[Layout]:
        return [layout for layout in self.pooled.layouts.values() if self.fit_on or layout.slide.fold != fold]

    def held_out(self, fold: str) -> list[Layout]:
        return [layout for layout in self.layouts.values() if layout.slide.fold == fold]

    def testing(self, test: "Cohort", cache: Cache) -> "Cohort":
        """Returns `test` as a single fold, which is scored by one fit on this cohort's whole pool."""
        check_apart(self.dataset, test.dataset)
        return replace(Cohort.of(test.listing, test.dataset.as_one_fold(TEST_FOLD), test.protocol, cache), fit_on=self)

    @property
    def dataset_record(self) -> DatasetRecord:
        dataset, stated = self.dataset, self.listing.card.model_dump(include={"drawn_from", "model_labelled"})
        return DatasetRecord(name=dataset.name, digest=dataset.digest, origin=dataset.origin, **stated)

    @property
    def protocol_record(self) -> ArtifactProtocolRecord:
        described = self.protocol.describe({slide.name: slide.fold for slide in self.dataset.slides})
        if self.protocol.name == "standard" and (types := self.listing.card.ranked_types):
            described["ranked_types"] = sorted({*types})
        if self.fit_on:
            described["fit_on"] = {"digest": self.fit_on.dataset.digest, "level": self.fit_on.protocol.level}
        return ArtifactProtocolRecord(name=self.protocol.name, digest=digest(described), **described)

    @property
    def comparison_key(self) -> tuple[str, str]:
        return self.dataset.digest, self.protocol_record.digest

    def notes(self) -> Iterator[str]:
        yield from self.dataset.notes
        known = {name for slide in self.dataset.slides for name in slide.truth.classes}
        if absent := [name for name in self.listing.card.ranked_types or () if name not in known]:
            yield f"The card's ranked_types names types that no slide has: {', '.join(absent)}."
        unscored = {name: layout for name, layout in self.layouts.items() if not layout.windows}
        pale = [name for name, layout in unscored.items() if any(map(layout.patches, TISSUE_METHODS))]
        if blank := [name for name in unscored if name not in pale]:
            yield f"These slides have too little tissue, and are in no pool or metric: {', '.join(blank)}."
        if pale:
            method = "saturation" if self.protocol.name == "paper" else "robust"
            yield f"These slides have too little {method} tissue to score, and are only in pools: {', '.join(pale)}."
        scored = {name: each.slide.pixels.slide for name, each in self.layouts.items() if each.windows}
        if narrow := [name for name, slide in scored.items() if min(slide.size_px) < WINDOW_PX]:
            yield f"These slides are narrower than a window, so they are padded and in no pool: {', '.join(narrow)}."


Cohorts = Mapping[str | None, Cohort]  # By an arm's `test_on`. The study's own is under None.


def open_cohort(listing: Listing, protocol: ProtocolOptions, context: RunContext, problems: Problems) -> Cohort:
    listing = generated(listing, context, problems)
    if protocol.name == "paper":
        listing = replace(listing, card=listing.card.with_any_name())
    if not problems.found:
        open_in_parallel(listing, protocol.level, context)
    dataset = open_dataset(listing, context.cache, problems, protocol.level, protocol.folds, protocol.fold_seed)
    return Cohort.of(listing, dataset, protocol, context.cache)


class _GuessedLayout(Layout):
    """Treats the whole slide as clean tissue."""

    @cached_property
    def _corners(self) -> dict[str, tuple[Corner, ...]]:
        tissue = np.ones(self.slide.pixels.slide.grid, bool)
        patches = tuple(pool_patches(tissue, ~tissue))
        return {"windows": tuple(scoring_windows(tissue)), **dict.fromkeys(TISSUE_METHODS, patches)}

    def clean_patches(self, method: TissueMethod, margin_px: float) -> tuple[Corner, ...]:
        return self.patches(method)

    def annotated_patches(self, method: TissueMethod) -> tuple[Corner, ...]:
        return ()


def with_guessed_layouts(cohort: Cohort) -> Cohort:
    layouts = {
        name: each if each.entry.done else _GuessedLayout(*(getattr(each, part.name) for part in fields(each)))
        for name, each in cohort.layouts.items()
    }
    return replace(cohort, layouts=layouts, fit_on=cohort.fit_on and with_guessed_layouts(cohort.fit_on))


def with_ink_kept(spec: PoolSpec) -> PoolSpec:
    """The colour rule cannot be applied, since it needs the patches' pixels."""
    rule = spec.rule.model_copy(update={"ink": "keep"})
    return replace(spec, rule=rule, size_of=spec.size_of and with_ink_kept(spec.size_of))


def ungenerated_cohort(listing: Listing, protocol: ProtocolOptions, cache: Cache) -> Cohort:
    """The sizes of generated slides are known before the slides are made."""
    (listing, recipes), slides = read_recipes(listing, cache), []
    for index, (row, recipe) in enumerate(zip(listing.rows, recipes, strict=True)):
        entry, size = recipe.entry(cache), (recipe.width_px, recipe.height_px)
        header = Slide(row.slide, "generic-tiff", (size,), (1.0,), MPP, 0, size)
        key = digest(entry.key, name := row.slide.stem)
        pixels, fold = Pixels(header, key, entry, HashedFiles((), "", (), cache)), row.fold or f"F{index % 4 + 1}"
        truth = Truth(entry, (None, None), (), False, ())
        slides.append(LabelledSlide(name, row.case or name, fold, key, pixels, truth))
    return Cohort.of(listing, Dataset(listing.name, listing.path, "", "synthetic", tuple(slides), ()), protocol, cache)
