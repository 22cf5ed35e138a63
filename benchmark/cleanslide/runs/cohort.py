"""A data set under a protocol, with the place of each slide's layout and the cohort that its pools come from."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from cleanslide.cache.digests import digest
from cleanslide.cache.store import Cache
from cleanslide.metrics.envelope import DatasetRecord, ProtocolRecord
from cleanslide.pools.layout import Layout
from cleanslide.protocol import TISSUE_METHODS, WINDOW_PX, Protocol
from cleanslide.slides.dataset import Dataset, check_apart
from cleanslide.slides.listing import Listing

TEST_FOLD = "test"


@dataclass(frozen=True)
class Cohort:
    listing: Listing
    dataset: Dataset
    protocol: Protocol
    layouts: Mapping[str, Layout]
    fit_on: "Cohort | None" = None

    @classmethod
    def of(cls, listing: Listing, dataset: Dataset, protocol: Protocol, cache: Cache) -> "Cohort":
        protocol = protocol.model_copy(update={"level": listing.card.level or protocol.level})
        return cls(listing, dataset, protocol, {slide.name: Layout.of(slide, cache) for slide in dataset.slides})

    @property
    def pooled(self) -> "Cohort":
        """Where the pools come from."""
        return self.fit_on or self

    def training(self, fold: str) -> list[Layout]:
        return [layout for layout in self.pooled.layouts.values() if self.fit_on or layout.slide.fold != fold]

    def held_out(self, fold: str) -> list[Layout]:
        return [layout for layout in self.layouts.values() if layout.slide.fold == fold]

    def testing(self, test: "Cohort", cache: Cache) -> "Cohort":
        """`test` as one fold, to be scored by a fit on this cohort's whole pool."""
        check_apart(self.dataset, test.dataset)
        return replace(Cohort.of(test.listing, test.dataset.as_one_fold(TEST_FOLD), test.protocol, cache), fit_on=self)

    @property
    def dataset_record(self) -> DatasetRecord:
        dataset, drawn_from = self.dataset, self.listing.card.drawn_from
        return DatasetRecord(name=dataset.name, digest=dataset.digest, origin=dataset.origin, drawn_from=drawn_from)

    @property
    def protocol_record(self) -> ProtocolRecord:
        described = self.protocol.describe({slide.name: slide.fold for slide in self.dataset.slides})
        if self.fit_on:
            described["fit_on"] = {"digest": self.fit_on.dataset.digest, "level": self.fit_on.protocol.level}
        return ProtocolRecord(digest=digest(described), **described)

    @property
    def terms(self) -> tuple[str, str]:
        return self.dataset.digest, self.protocol_record.digest

    def notes(self) -> Iterator[str]:
        yield from self.dataset.notes
        unscored = {name: layout for name, layout in self.layouts.items() if not layout.windows}
        pale = [name for name, layout in unscored.items() if any(map(layout.patches, TISSUE_METHODS))]
        if blank := [name for name in unscored if name not in pale]:
            yield f"No tissue, or too little, so in no pool or metric: {', '.join(blank)}."
        if pale:
            yield f"No window has enough saturation tissue to be scored, so in pools only: {', '.join(pale)}."
        narrow = [
            name
            for name, each in self.layouts.items()
            if each.windows and min(each.slide.pixels.slide.size_px) < WINDOW_PX
        ]
        if narrow:
            yield f"Narrower than a window at 10x, so padded with white and in no pool: {', '.join(narrow)}."


Cohorts = Mapping[str | None, Cohort]  # By an arm's `test_on`. The study's own is under None.
