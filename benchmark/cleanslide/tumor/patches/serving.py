"""Serves stored patches to a classifier: labelled ones to fit on, and unlabelled ones to score."""

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from math import prod
from typing import Any, ClassVar

import numpy as np

from cleanslide.cache.digests import digest, seed_from
from cleanslide.cache.store import Cache, Entry
from cleanslide.execution.plan import TaskContext
from cleanslide.execution.tasks import ScoreTask
from cleanslide.runtime import calls
from cleanslide.runtime.batches import permutation
from cleanslide.runtime.calls import Cost, finish_stage
from cleanslide.runtime.detector import SCORE, Detector
from cleanslide.runtime.features import SHARD_PIXELS, FeatureRequest, FeatureStore, read_features
from cleanslide.runtime.fitting import Fit, serve_items
from cleanslide.runtime.manifest import Use
from cleanslide.runtime.process import Arrays, Message, Process, Settings
from cleanslide.runtime.worker.pool import PIXELS
from cleanslide.tumor.metrics import Scored
from cleanslide.tumor.patches.extraction import pixels_file
from cleanslide.tumor.protocol import NORMAL

BATCH = 32  # This is fixed, since kernels round differently for each batch size.


@dataclass(frozen=True)
class PatchSet:
    """The patches of one class that one slide gives. They are the first `count` that were extracted."""

    stage: ClassVar[str] = "Encoding patches"
    sets_per_task: ClassVar[int] = 48
    mixed: ClassVar[bool] = True
    slide: str
    slide_identity: str
    kind: int
    count: int
    side_px: int
    entry: Entry

    @property
    def key(self) -> str:
        return digest(self.entry.key, self.kind, self.count)

    @property
    def identity(self) -> str:
        return f"{self.slide_identity} {self.kind}"

    @property
    def groups_per_shard(self) -> int:
        return BATCH * max(1, SHARD_PIXELS // self.side_px**2 // BATCH)

    def batch_size(self, settings: Settings) -> int:
        return BATCH

    def group(self, ids: np.ndarray) -> list[list[int]]:
        return ids[:, None].tolist()

    def read(self, image_id: int) -> np.ndarray:
        """The file is not mapped, since mapped pages would pile up in the reader."""
        shape = self.side_px, self.side_px, 3
        file = pixels_file(self.entry.path, self.kind)
        return np.fromfile(file, np.uint8, prod(shape), offset=image_id * prod(shape)).reshape(shape)


def patch_features(detector: Detector, use: Use, sets: Iterable[PatchSet], cache: Cache) -> list[FeatureRequest]:
    return [
        (FeatureStore.of(detector, name, each, cache), np.arange(each.count))
        for each in sets
        for name in detector.encoders_for(use)
    ]


class _Shuffled:
    """Sets of patches as a classifier meets them, in an order that its seed alone does not reveal."""

    def __init__(self, detector: Detector, use: Use, sets: Sequence[PatchSet], seed: int, cache: Cache) -> None:
        self._sets, self._starts = sets, np.cumsum([0, *(each.count for each in sets)])
        # For each position, this is the patch's index when the sets are laid end to end.
        self.order = permutation(int(self._starts[-1]), seed, [(each.slide_identity, each.kind) for each in sets])
        self._stores = {
            name: {each: FeatureStore.of(detector, name, each, cache) for each in sets}
            for name in detector.encoders_for(use)
        }

    def labels(self) -> np.ndarray:
        return np.repeat([int(each.kind != NORMAL) for each in self._sets], np.diff(self._starts))[self.order]

    def places(self, positions: Sequence[int] | slice) -> list[tuple[PatchSet, int]]:
        flat = self.order[positions]
        owners = np.searchsorted(self._starts, flat, side="right") - 1
        return [(self._sets[owner], int(row)) for owner, row in zip(owners, flat - self._starts[owners], strict=True)]

    def read(self, positions: Sequence[int] | slice) -> Arrays:
        """Returns pixels or, if the classifier has encoders, their features."""
        places = self.places(positions)
        features = {name: read_features([(by[each], row) for each, row in places]) for name, by in self._stores.items()}
        return features or {PIXELS: np.stack([each.read(row) for each, row in places])}


@dataclass(frozen=True)
class TrainValSets:
    train: tuple[PatchSet, ...]
    validation: tuple[PatchSet, ...]
    classes = None

    @property
    def key(self) -> str:
        return digest(*([each.key for each in sets] for sets in (self.train, self.validation)))

    def features(self, detector: Detector, cache: Cache) -> list[FeatureRequest]:
        return patch_features(detector, "fit", self.train + self.validation, cache)

    def server(self, process: Process, seed: int, cache: Cache) -> "_TrainValServer":
        sets = {"train": self.train, "validation": self.validation}
        return _TrainValServer(
            process, {name: _Shuffled(process.detector, "fit", x, seed, cache) for name, x in sets.items()}
        )


@dataclass(frozen=True)
class _TrainValServer:
    process: Process
    patches: dict[str, _Shuffled]

    def sets(self) -> dict[str, tuple[str, np.ndarray]]:
        return {name: ("labels", each.labels()) for name, each in self.patches.items()}

    def answer(self, request: dict[str, Any]) -> Message:
        if not (patches := self.patches.get(str(request.get("tiles")))):
            raise self.process.failure("asked for patches that are not for training or validation")
        return serve_items(self.process, request, len(patches.order), 2 * BATCH, patches.read)


def score_patches(
    process: Process, sets: Sequence[PatchSet], seed: int, cache: Cache, alone: bool = False
) -> np.ndarray:
    """Returns the sets' scores, laid end to end. With `alone`, patches go one at a time and in reverse order."""
    patches = _Shuffled(process.detector, "score", sets, seed, cache)
    scores = np.empty(len(patches.order))
    for start in reversed(range(len(scores))) if alone else range(0, len(scores), BATCH):
        part = slice(start, start + (1 if alone else BATCH))
        seeds = [seed_from(seed, each.slide_identity, each.kind, row) for each, row in patches.places(part)]
        scores[patches.order[part]] = calls.classify(process, patches.read(part), seeds)
    return scores


@dataclass(frozen=True)
class Classify(ScoreTask):
    sets: Mapping[Scored, tuple[PatchSet, ...]]
    entry: Entry

    @classmethod
    def of(cls, fit: Fit, sets: Mapping[Scored, tuple[PatchSet, ...]], cache: Cache) -> "Classify":
        return cls(
            fit,
            sets,
            cache.entry("maps", fit.scoring_key, {split: [each.key for each in sets[split]] for split in sets}),
        )

    @property
    def key(self) -> str:
        return self.entry.key

    def done(self) -> bool:
        return self.entry.done

    def features(self, cache: Cache) -> list[FeatureRequest]:
        return patch_features(self.fit.detector, "score", chain(*self.sets.values()), cache)

    def run(self, context: TaskContext) -> Iterator[float]:
        cache = context.cache
        with self.entry.writing() as draft:
            if draft:
                with self.fit.ready(context.settings, cache) as (process, fit_cost):
                    began = time.perf_counter()
                    for split, sets in self.sets.items():
                        np.save(draft.path / f"{split}.npy", score_patches(process, sets, self.fit.seed, cache))
                    scoring = finish_stage(process, SCORE, began)
                stores = {store.folder: store for store, _ in (*self.fit.features(cache), *self.features(cache))}
                draft.facts["cost"] = Cost.total(
                    [*(each.cost() for each in stores.values()), fit_cost, scoring]
                ).model_dump()
        yield 1

    def scores(self, split: Scored) -> dict[PatchSet, np.ndarray]:
        sets, scores = self.sets[split], np.load(self.entry.path / f"{split}.npy")
        return dict(zip(sets, np.split(scores, np.cumsum([each.count for each in sets])[:-1]), strict=True))
