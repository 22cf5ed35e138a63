"""The tumour track's work, as tasks."""

import time
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache as once
from typing import Any

import numpy as np

from cleanslide.boards.tumor.picture import draw_patches
from cleanslide.cache.digests import digest
from cleanslide.cache.store import Draft, Entry
from cleanslide.detection import calls
from cleanslide.detection.cost import cost_of
from cleanslide.detection.detector import Detector
from cleanslide.detection.fitting import Fit
from cleanslide.errors import TaskFailed
from cleanslide.metrics.tumor_measures import SCORED
from cleanslide.patches.extraction import Extraction, content_of
from cleanslide.patches.serving import Lessons, encode_lots, score_lots
from cleanslide.patches.sketch import Sketch
from cleanslide.patches.store import Lot
from cleanslide.runs.plan import Context, Task
from cleanslide.runs.tasks import OVERLAY_FILE, EntryTask


@dataclass(frozen=True)
class Extract(EntryTask):
    stage = "Extracting patches"
    extraction: Extraction

    def make(self, draft: Draft, context: Context) -> None:
        path = self.extraction.member.row.slide
        if content_of(path, context.cache) != self.extraction.content:
            raise TaskFailed(f"{path}: changed after the run began. Run the command again.")
        self.extraction.make(path, draft, context.cache)

    @property
    def disk_bytes(self) -> int:
        return self.extraction.most_bytes


@dataclass(frozen=True)
class EncodeLots(Task):
    """Many slides share one start of the classifier."""

    stage = "Encoding patches"
    detector: Detector
    wanted: tuple[tuple[str, Lot, Entry], ...]  # With the encoder's name.

    @property
    def drives(self) -> Detector:
        return self.detector

    @property
    def key(self) -> str:
        return digest([entry.key for *_, entry in self.wanted])

    def done(self) -> bool:
        return all(entry.done for *_, entry in self.wanted)

    def run(self, context: Context) -> Iterator[float]:
        with ExitStack() as running:
            process = once(lambda: running.enter_context(calls.constructed(self.detector, context.settings)))
            for encoder in sorted({name for name, *_ in self.wanted}):
                encode_lots(process, encoder, {lot: entry for name, lot, entry in self.wanted if name == encoder})
        yield 1


@dataclass(frozen=True)
class Classify(EntryTask):
    stage = "Scoring"
    fit: Fit[Lessons]
    validation: tuple[Lot, ...]
    test: tuple[Lot, ...]

    @property
    def drives(self) -> Detector:
        return self.fit.detector

    def make(self, draft: Draft, context: Context) -> None:
        with self.fit.ready(context.settings, context.cache) as (process, costs):
            began = time.perf_counter()
            scores: dict[str, Any] = {
                split: score_lots(process, getattr(self, split), self.fit.seed, context.cache) for split in SCORED
            }
            np.savez(draft.path / "scores.npz", **scores)
            draft.facts["costs"] = [*costs, cost_of(process, "score", time.perf_counter() - began)]

    def scores(self, split: str) -> dict[Lot, np.ndarray]:
        lots = getattr(self, split)
        with np.load(self.entry.path / "scores.npz") as arrays:
            return dict(zip(lots, np.split(arrays[split], np.cumsum([lot.count for lot in lots])[:-1]), strict=True))


@dataclass(frozen=True)
class DrawPatches(EntryTask):
    stage = "Drawing overlays"
    extracted: Entry
    title: str

    def make(self, draft: Draft, context: Context) -> None:
        draw_patches(Sketch.load(self.extracted.path), self.title, draft.path / OVERLAY_FILE)
