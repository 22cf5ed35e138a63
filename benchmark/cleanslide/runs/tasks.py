"""Each stage's work, as a task."""

from abc import abstractmethod
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from functools import cache as once
from math import prod
from typing import Any, Self

import numpy as np

from cleanslide.boards.artifact.overlay import draw_overlay
from cleanslide.cache.digests import code_digest, digest
from cleanslide.cache.store import Cache, Draft, Entry, stamps_of
from cleanslide.counts.judging import Judgement
from cleanslide.detection import calls
from cleanslide.detection.detector import Detector
from cleanslide.detection.fitting import Fit
from cleanslide.detection.tiles import TileStore
from cleanslide.maps.scoring import score_slides
from cleanslide.phantom.cohort import AnyRecipe
from cleanslide.pools.layout import Layout
from cleanslide.pools.looks import look_at_patches
from cleanslide.pools.stain import measure_stain
from cleanslide.protocol import Level
from cleanslide.runs.plan import Context, Task
from cleanslide.slides.card import Card
from cleanslide.slides.dataset import open_row
from cleanslide.slides.reader import Corner
from cleanslide.slides.slide_list import Row
from cleanslide.tissue.entropy import entropy_size

OVERLAY_FILE = "overlay.png"


@dataclass(frozen=True)
class EntryTask(Task):
    """Makes one entry of the cache."""

    entry: Entry

    @property
    def key(self) -> str:
        return self.entry.key

    def done(self) -> bool:
        return self.entry.done

    def run(self, context: Context) -> Iterator[float]:
        self.entry.ensure(lambda draft: self.make(draft, context))
        yield 1

    @abstractmethod
    def make(self, draft: Draft, context: Context) -> None: ...


@dataclass(frozen=True)
class Generate(EntryTask):
    stage = "Generating slides"
    recipe: AnyRecipe

    def make(self, draft: Draft, context: Context) -> None:
        self.recipe.write(draft.path)

    @property
    def memory_mb(self) -> float:
        return self.recipe.width_px * self.recipe.height_px * 100e-6


@dataclass(frozen=True)
class OpenSlide(EntryTask):
    """Leaves a slide's digest and truth in the cache."""

    stage = "Opening slides"
    row: Row
    card: Card
    level: Level

    @classmethod
    def of(cls, row: Row, card: Card, level: Level, cache: Cache) -> Self:
        files = [path for path in (*row.files(), row.grandqc) if path and path.is_file()]
        inputs = cls.stage, code_digest("."), stamps_of(files), row.mpp, card.model_dump(mode="json"), level
        return cls(cache.entry("slides", *inputs), row, card, level)

    def make(self, draft: Draft, context: Context) -> None:
        slide, _, _ = open_row(self.row, self.card, self.level, context.cache)
        context.cache.content_digest(slide.files())


@dataclass(frozen=True)
class Probe(EntryTask):
    stage = "Checking detectors"
    detector: Detector

    def make(self, draft: Draft, context: Context) -> None:
        draft.facts.update(asdict(calls.probe(self.detector, context.settings)))


@dataclass(frozen=True)
class SizeUp(EntryTask):
    stage = "Sizing encoders"
    detector: Detector

    def make(self, draft: Draft, context: Context) -> None:
        with calls.constructed(self.detector, context.settings) as process:
            for name, encoder in self.detector.encoders.items():
                glass = np.full((1, encoder.tile, encoder.tile, 3), 243, np.uint8)
                draft.facts[name] = calls.encode(process, name, glass).nbytes


@dataclass(frozen=True)
class FindTissue(EntryTask):
    stage = "Finding tissue"
    layout: Layout

    def make(self, draft: Draft, context: Context) -> None:
        self.layout.make(draft)

    @property
    def memory_mb(self) -> float:
        return prod(entropy_size(self.layout.slide.pixels.slide)) * 40e-6 + super().memory_mb


@dataclass(frozen=True)
class MeasurePool(EntryTask):
    stage = "Measuring pools"
    layout: Layout

    def make(self, draft: Draft, context: Context) -> None:
        look_at_patches(self.layout, draft)


@dataclass(frozen=True)
class MeasureStain(EntryTask):
    stage = "Measuring stain"
    layout: Layout

    def make(self, draft: Draft, context: Context) -> None:
        measure_stain(self.layout, draft)


@dataclass(frozen=True)
class Encode(Task):
    """Several slides share one start of the detector, which may take long to load its weights."""

    stage = "Encoding tiles"
    detector: Detector
    wanted: tuple[tuple[TileStore, list[Corner]], ...]

    @property
    def drives(self) -> Detector:
        return self.detector

    @property
    def key(self) -> str:
        return digest([(store.folder.name, corners) for store, corners in self.wanted])

    def done(self) -> bool:
        return not any(store.missing(corners) for store, corners in self.wanted)

    def run(self, context: Context) -> Iterator[float]:
        with ExitStack() as running:
            process = once(lambda: running.enter_context(calls.constructed(self.detector, context.settings)))
            for number, (store, corners) in enumerate(self.wanted):
                for share in store.fill(corners, process):
                    yield (number + share) / len(self.wanted)


@dataclass(frozen=True)
class FitModel(EntryTask):
    stage = "Fitting"
    fit: Fit[Any]

    @property
    def drives(self) -> Detector:
        return self.fit.detector

    def make(self, draft: Draft, context: Context) -> None:
        self.fit.save(draft, context.settings, context.cache)


@dataclass(frozen=True)
class Score(Task):
    stage = "Scoring"
    fit: Fit
    layouts: tuple[Layout, ...]
    entries: tuple[Entry, ...]
    apart: bool = False

    @property
    def drives(self) -> Detector:
        return self.fit.detector

    @property
    def key(self) -> str:
        return digest([entry.key for entry in self.entries])

    def done(self) -> bool:
        return all(entry.done for entry in self.entries)

    def run(self, context: Context) -> Iterator[float]:
        return score_slides(self.fit, self.layouts, context.settings, context.cache, self.apart)


@dataclass(frozen=True)
class Count(EntryTask):
    stage = "Counting"
    judgement: Judgement

    def make(self, draft: Draft, context: Context) -> None:
        self.judgement.make(draft)

    @property
    def memory_mb(self) -> float:
        return max(prod(each.layout.slide.pixels.slide.grid) for each in self.judgement.maps) * 50e-6


@dataclass(frozen=True)
class DrawOverlay(EntryTask):
    stage = "Drawing overlays"
    layout: Layout
    arms: tuple[tuple[str, Judgement], ...]
    dataset_label: str

    def make(self, draft: Draft, context: Context) -> None:
        flags = ((arm, judgement.flags(self.layout.slide.name)) for arm, judgement in self.arms)
        draw_overlay(self.layout, flags, self.dataset_label, draft.path / OVERLAY_FILE)
