"""The classifier's side of the contract: labelled patches to fit on, and bare ones to score."""

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np

from cleanslide.cache.digests import code_digest, digest, seed_from
from cleanslide.cache.store import Cache, Entry
from cleanslide.detection import calls
from cleanslide.detection.cost import cost_of, share_of
from cleanslide.detection.detector import Detector
from cleanslide.detection.fitting import served
from cleanslide.detection.manifest import Use
from cleanslide.detection.process import Arrays, Message, Process
from cleanslide.detection.worker.pool import PIXELS
from cleanslide.errors import WrongShape
from cleanslide.patches.store import Lot, Shelf, Shuffled

BATCH = 32  # Fixed, since kernels round differently for each batch size.
_OUTPUTS = "outputs.raw"


def serving_digest() -> str:
    return code_digest("patches/serving.py", "patches/store.py")


def encoded_entry(detector: Detector, encoder: str, lot: Lot, cache: Cache) -> Entry:
    return cache.entry("tiles", detector.key, serving_digest(), encoder, lot.key)


def encode_lots(start: Callable[[], Process], encoder: str, entries: Mapping[Lot, Entry]) -> None:
    """Those that are missing, shuffled together: a batch of one slide and class would give its label away."""
    with ExitStack() as writing:
        # Locks are taken in the order of their keys, so that two runs cannot wait for each other.
        ordered = sorted(entries, key=lambda lot: entries[lot].key)
        if not (drafts := {lot: draft for lot in ordered if (draft := writing.enter_context(entries[lot].drafting()))}):
            return
        process, began, patches, forms = start(), time.perf_counter(), Shuffled([*drafts], 0), set()
        files = {lot: writing.enter_context((draft.path / _OUTPUTS).open("wb")) for lot, draft in drafts.items()}
        for places in (patches.places(slice(at, at + BATCH)) for at in range(0, len(patches.order), BATCH)):
            outputs = calls.encode(process, encoder, np.stack([lot.pixels.read(row) for lot, row in places]))
            forms.add((outputs.dtype.str, outputs.shape[1:]))
            for (lot, row), output in zip(places, outputs, strict=True):
                files[lot].seek(row * output.nbytes)
                files[lot].write(output.tobytes())
        if len(forms) > 1:
            raise process.failure(f"returned several shapes or types from encode_{encoder}", WrongShape)
        form, cost = forms.pop(), share_of(cost_of(process, "encode", time.perf_counter() - began), len(drafts))
        for draft in drafts.values():
            draft.facts.update(form=form, cost=cost)


class _Reader:
    """Gives pixels or, where the classifier has encoders, their outputs."""

    def __init__(self, process: Process, use: Use, lots: Sequence[Lot], cache: Cache) -> None:
        def shelf(encoder: str, lot: Lot) -> Shelf:
            entry = encoded_entry(process.detector, encoder, lot, cache)
            dtype, shape = entry.facts["form"]
            return Shelf(entry.path / _OUTPUTS, dtype, tuple(shape))

        encoded = {name: {lot: shelf(name, lot) for lot in lots} for name in process.detector.encoders_for(use)}
        self._shelves = encoded or {PIXELS: {lot: lot.pixels for lot in lots}}
        for name, shelves in encoded.items():
            if len({(each.dtype, each.shape) for each in shelves.values()}) > 1:
                raise process.failure(f"returned several shapes or types from encode_{name}", WrongShape)

    def __call__(self, places: Sequence[tuple[Lot, int]]) -> Arrays:
        return {name: np.stack([each[lot].read(row) for lot, row in places]) for name, each in self._shelves.items()}


@dataclass(frozen=True)
class Lessons:
    """What a classifier is fitted on."""

    train: tuple[Lot, ...]
    validation: tuple[Lot, ...]

    @property
    def key(self) -> str:
        return digest(serving_digest(), *([lot.key for lot in lots] for lots in (self.train, self.validation)))


class LessonServer:
    """The classifier can only name positions in these two sets, so no test patch can be reached."""

    def __init__(self, process: Process, lessons: Lessons, seed: int, cache: Cache) -> None:
        self._process, self._read = process, _Reader(process, "fit", lessons.train + lessons.validation, cache)
        self._sets = {"train": Shuffled(lessons.train, seed), "validation": Shuffled(lessons.validation, seed)}

    def given(self) -> Arrays:
        return {name: patches.labels() for name, patches in self._sets.items()}

    def answer(self, request: dict[str, Any]) -> Message:
        if not (patches := self._sets.get(str(request.get("tiles")))):
            raise self._process.failure("asked for patches that are not for training or validation")
        return served(self._process, request, len(patches.order), 2 * BATCH, lambda at: self._read(patches.places(at)))


def score_lots(process: Process, lots: Sequence[Lot], seed: int, cache: Cache, alone: bool = False) -> np.ndarray:
    """The scores of the lots, laid end to end. `alone` takes the patches one at a time, and backwards."""
    patches, read = Shuffled(lots, seed), _Reader(process, "score", lots, cache)
    scores = np.empty(len(patches.order))
    for start in reversed(range(len(scores))) if alone else range(0, len(scores), BATCH):
        places = patches.places(part := slice(start, start + (1 if alone else BATCH)))
        seeds = [seed_from(seed, lot.identity, lot.kind, row) for lot, row in places]
        scores[patches.order[part]] = calls.classify(process, read(places), seeds)
    return scores
