"""The feature cache. Each image goes through an encoder once, for all the folds, pools, experiments and seeds."""

import shutil
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from typing import BinaryIO, ClassVar, Protocol

import numpy as np

from cleanslide.cache.store import Cache, Draft, Entry, lock
from cleanslide.data.constants import WINDOW_PX
from cleanslide.data.datasets.splits import group_by
from cleanslide.errors import WrongShape
from cleanslide.runtime import calls
from cleanslide.runtime.batches import batches, prefetch, shuffled
from cleanslide.runtime.calls import Cost, finish_stage
from cleanslide.runtime.detector import Detector
from cleanslide.runtime.process import Process, Settings

SHARD_PIXELS = 24 * WINDOW_PX**2  # About this many pixels are shuffled in memory, and their features stored together.
_IDS, _FEATURES = "ids.npy", "features.raw"


class ImageSet(Protocol):
    """Images of one size that are numbered by integers: a slide's tiles, or its patches of one class."""

    stage: ClassVar[str]  # The name of the step that encodes them.
    sets_per_task: ClassVar[int]  # How many sets share one start of the detector, which may be slow to load.
    mixed: ClassVar[bool]  # Whether batches must mix sets, because a batch from one set would reveal its label.

    @property
    def key(self) -> str: ...
    @property
    def side_px(self) -> int: ...

    @property
    def identity(self) -> str:
        """Seeds the shuffles. Unlike the key, it is the same on every machine."""

    @property
    def groups_per_shard(self) -> int: ...

    def batch_size(self, settings: Settings) -> int: ...

    def group(self, ids: np.ndarray) -> list[list[int]]:
        """Returns groups of images that are quick to read together."""

    def read(self, image_id: int) -> np.ndarray: ...


@dataclass(frozen=True, eq=False)
class FeatureStore:
    """One encoder's features of one set of images. It grows by shards, so a new pool encodes only its new images."""

    detector: Detector
    encoder: str
    images: ImageSet
    folder: Path

    @classmethod
    def of(cls, detector: Detector, encoder: str, images: ImageSet, cache: Cache) -> "FeatureStore":
        folder = cache.entry("tiles", detector.stages[f"encode_{encoder}"].key, images.key).path
        return cls(detector, encoder, images, folder)

    def _shards(self) -> list[Entry]:
        entries = [Entry(path) for path in sorted(self.folder.glob("*")) if not path.suffix]
        return [entry for entry in entries if entry.done]

    def missing(self, ids: np.ndarray) -> np.ndarray:
        stored = [np.load(shard.path / _IDS) for shard in self._shards()]
        return ids[~np.isin(ids, np.concatenate([ids[:0], *stored]))]

    @cached_property
    def _index(self) -> tuple[list[tuple[Path, str, tuple[int, ...]]], np.ndarray, np.ndarray]:
        """Each shard's file, type and shape; the sorted ids; and the shard and row of each id."""
        shards = self._shards()
        ids = [np.load(shard.path / _IDS) for shard in shards]
        files = [(shard.path / _FEATURES, (facts := shard.facts)["dtype"], tuple(facts["shape"])) for shard in shards]
        rows = [np.c_[each, np.full(len(each), number), np.arange(len(each))] for number, each in enumerate(ids)]
        table = np.concatenate([np.empty((0, 3), np.int64), *rows])
        table = table[np.argsort(table[:, 0])]
        return files, table[:, 0].copy(), table[:, 1:]

    def read(self, ids: Sequence[int] | np.ndarray) -> list[np.ndarray]:
        files, stored, places = self._index
        found = np.searchsorted(stored, ids)
        if found.max() >= len(stored) or (stored[found] != ids).any():
            raise FileNotFoundError(f"{self.folder}: features were removed during the run. Run the command again.")
        # Files are mapped anew each time, so that the pages read do not pile up in this process.
        mapped = {
            shard: np.asarray(np.memmap(files[shard][0], files[shard][1], "r", shape=files[shard][2]))
            for shard in set(places[found, 0].tolist())
        }
        return [np.array(mapped[shard][row]) for shard, row in places[found].tolist()]

    def cost(self) -> Cost:
        return Cost.total(shard.facts["cost"] for shard in self._shards())


FeatureRequest = tuple[FeatureStore, np.ndarray]  # A store, and the ids that are wanted from it.


def read_features(items: Sequence[tuple[FeatureStore, int]]) -> np.ndarray:
    """Stacks features from several stores of one encoder, in the order given."""
    groups = group_by(items, lambda item: item[0])
    rows = {group[0][0]: iter(group[0][0].read([image_id for _, image_id in group])) for group in groups}
    features = [next(rows[store]) for store, _ in items]
    if len({each.shape for each in features}) > 1:
        raise WrongShape(f"encode_{items[0][0].encoder} returned several shapes. Every image must get the same one.")
    return np.stack(features)


def encode_missing(requests: Sequence[FeatureRequest], start: Callable[[], Process]) -> Iterator[float]:
    """Encodes the missing images of one encoder's stores, shuffled together, and yields the share that is done."""
    first, secret = requests[0][0], sorted(store.images.identity for store, _ in requests)

    def read(group: tuple[FeatureStore, list[int]]) -> list[tuple[FeatureStore, int, np.ndarray]]:
        return [(group[0], image_id, group[0].images.read(image_id)) for image_id in group[1]]

    with ExitStack() as stack:
        # Locks are taken in the order of their names, so that two runs cannot wait for each other.
        for folder in sorted(store.folder for store, _ in requests):
            stack.enter_context(lock(folder))
            for leftover in folder.glob("*.partial"):
                shutil.rmtree(leftover, ignore_errors=True)
        groups = [(store, group) for store, ids in requests for group in store.images.group(store.missing(ids))]
        groups, size = shuffled(groups, *secret), first.images.groups_per_shard
        pixels = stack.enter_context(closing(prefetch(read, groups, size)))
        rounds = [*batches(groups, size * len(requests))]
        for number, part in enumerate(rounds, 1):
            buffers = ([*chain(*islice(pixels, len(buffer)))] for buffer in batches(part, size))
            _write_shards(start(), first, (shuffled(buffer, *secret) for buffer in buffers))
            yield number / len(rounds)


def _write_shards(
    process: Process, first: FeatureStore, buffers: Iterable[list[tuple[FeatureStore, int, np.ndarray]]]
) -> None:
    """Adds one shard to each store that has images in the buffers."""
    began, size, forms = time.perf_counter(), first.images.batch_size(process.settings), set()
    shards: dict[FeatureStore, tuple[Draft, BinaryIO, list[int]]] = {}
    with ExitStack() as stack:
        for batch in (batch for buffer in buffers for batch in batches(buffer, size)):
            features = calls.encode(process, first.encoder, np.stack([image for *_, image in batch]))
            forms.add((features.dtype.str, features.shape[1:]))
            for (store, image_id, _), row in zip(batch, features, strict=True):
                if store not in shards:
                    draft = stack.enter_context(Entry(store.folder / uuid.uuid4().hex).writing())
                    assert draft
                    shards[store] = draft, stack.enter_context((draft.path / _FEATURES).open("wb")), []
                shards[store][1].write(row.tobytes())
                shards[store][2].append(image_id)
        if len(forms) > 1:
            raise process.failure(f"returned several shapes or types from encode_{first.encoder}", WrongShape)
        (dtype, shape), cost = forms.pop(), finish_stage(process, f"encode_{first.encoder}", began).divided(len(shards))
        for draft, _, ids in shards.values():
            np.save(draft.path / _IDS, np.array(ids, np.int64))
            draft.facts.update(dtype=dtype, shape=[len(ids), *shape], cost=cost.model_dump())
