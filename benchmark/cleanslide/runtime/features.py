"""The feature cache. Each image goes through an encoder once, for all the folds, pools, experiments and seeds.

Features are keyed by their image's content, so equal images of a slide, or of its injected copies, share one row.
"""

import shutil
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from typing import BinaryIO, ClassVar, Protocol

import numpy as np
import xxhash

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
# A shard holds its images' ids and the hash of each, and its rows of features and the hash of each.
_IDS, _HASHES, _FEATURES, _ROWS = "ids.npy", "hashes.npy", "features.raw", "rows.npy"
_HASH = np.dtype("S16")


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
    base: "FeatureStore | None" = None  # Another store, whose rows serve for equal images of this one.

    @classmethod
    def of(
        cls, detector: Detector, encoder: str, images: ImageSet, cache: Cache, base: "FeatureStore | None" = None
    ) -> "FeatureStore":
        folder = cache.entry("tiles", detector.stages[f"encode_{encoder}"].key, images.key).path
        return cls(detector, encoder, images, folder, base)

    def _shards(self) -> list[Entry]:
        entries = [Entry(path) for path in sorted(self.folder.glob("*")) if not path.suffix]
        return [entry for entry in entries if entry.done]

    def _table(self) -> tuple[list[Entry], np.ndarray, np.ndarray, np.ndarray]:
        """Returns the shards, the hashes that have a row, the sorted ids that have one, and each id's shard and row."""
        own = self._shards()
        shards = own + (self.base._shards() if self.base else [])
        stored = [np.load(shard.path / _ROWS) for shard in shards]
        places = [np.c_[np.full(len(each), number), np.arange(len(each))] for number, each in enumerate(stored)]
        known, first = np.unique(np.concatenate([np.empty(0, _HASH), *stored]), return_index=True)
        ids, hashes = (
            np.concatenate([np.empty(0, kind), *(np.load(shard.path / name) for shard in own)])
            for name, kind in ((_IDS, np.int64), (_HASHES, _HASH))
        )
        whole = np.flatnonzero(np.isin(hashes, known))  # The shard that held an image's row may have been removed.
        whole = whole[np.argsort(ids[whole])]
        rows = first[np.searchsorted(known, hashes[whole])]
        return shards, known, ids[whole], np.concatenate([np.empty((0, 2), np.int64), *places])[rows]

    def missing(self, ids: np.ndarray) -> np.ndarray:
        return ids[~np.isin(ids, self._table()[2])]

    @cached_property
    def _index(self) -> tuple[list[tuple[Path, str, tuple[int, ...]]], np.ndarray, np.ndarray]:
        """Each shard's file, type and shape; the sorted ids; and the shard and row of each id."""
        shards, _, ids, places = self._table()
        files = [(shard.path / _FEATURES, (facts := shard.facts)["dtype"], tuple(facts["shape"])) for shard in shards]
        return files, ids, places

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


def content_hash(*arrays: np.ndarray) -> bytes:
    found = xxhash.xxh3_128()
    for array in arrays:
        found.update(np.ascontiguousarray(array).data)
    return found.digest().rstrip(b"\0")  # As NumPy gives it back.


@dataclass(frozen=True)
class _Image:
    store: FeatureStore
    id: int
    pixels: np.ndarray
    hash: bytes


def encode_missing(requests: Sequence[FeatureRequest], start: Callable[[], Process]) -> Iterator[float]:
    """Encodes the missing images of one encoder's stores, shuffled together, and yields the share that is done."""
    first, secret = requests[0][0], sorted(store.images.identity for store, _ in requests)

    def read(group: tuple[FeatureStore, list[int]]) -> list[_Image]:
        store, ids = group
        return [_Image(store, each, pixels := store.images.read(each), content_hash(pixels)) for each in ids]

    with ExitStack() as stack:
        # Locks are taken in the order of their names, so that two runs cannot wait for each other.
        for folder in sorted(store.folder for store, _ in requests):
            stack.enter_context(lock(folder))
            for leftover in folder.glob("*.partial"):
                shutil.rmtree(leftover, ignore_errors=True)
        groups = [(store, group) for store, ids in requests for group in store.images.group(store.missing(ids))]
        groups, size = shuffled(groups, *secret), first.images.groups_per_shard
        known = {store: {*store._table()[1].tolist()} for store, _ in requests}
        pixels = stack.enter_context(closing(prefetch(read, groups, size)))
        rounds = [*batches(groups, size * len(requests))]
        for number, part in enumerate(rounds, 1):
            buffers = ([*chain(*islice(pixels, len(buffer)))] for buffer in batches(part, size))
            _write_shards(start(), first, (shuffled(buffer, *secret) for buffer in buffers), known)
            yield number / len(rounds)


@dataclass(frozen=True)
class _Shard:
    draft: Draft
    features: BinaryIO
    images: dict[int, bytes] = field(default_factory=dict)
    rows: list[bytes] = field(default_factory=list)


def _write_shards(
    process: Process, first: FeatureStore, buffers: Iterable[list[_Image]], known: dict[FeatureStore, set[bytes]]
) -> None:
    """Adds one shard to each store that has images in the buffers, and adds the new hashes to `known`."""
    began, size, forms = time.perf_counter(), first.images.batch_size(process.settings), set()
    shards: dict[FeatureStore, _Shard] = {}
    with ExitStack() as stack:
        for buffer in buffers:
            new = []
            for image in buffer:
                if image.store not in shards:
                    draft = stack.enter_context(Entry(image.store.folder / uuid.uuid4().hex).writing())
                    assert draft
                    shards[image.store] = _Shard(draft, stack.enter_context((draft.path / _FEATURES).open("wb")))
                shards[image.store].images[image.id] = image.hash
                if image.hash not in known[image.store]:
                    known[image.store].add(image.hash)
                    new.append(image)
            for batch in batches(new, size):
                features = calls.encode(process, first.encoder, np.stack([image.pixels for image in batch]))
                forms.add((features.dtype.str, features.shape[1:]))
                for image, row in zip(batch, features, strict=True):
                    shards[image.store].features.write(row.tobytes())
                    shards[image.store].rows.append(image.hash)
        if len(forms) > 1:
            raise process.failure(f"returned several shapes or types from encode_{first.encoder}", WrongShape)
        dtype, shape = next(iter(forms), ("", ()))
        cost = finish_stage(process, f"encode_{first.encoder}", began).divided(len(shards))
        for shard in shards.values():
            np.save(shard.draft.path / _IDS, np.array([*shard.images], np.int64))
            np.save(shard.draft.path / _HASHES, np.array([*shard.images.values()], _HASH))
            np.save(shard.draft.path / _ROWS, np.array(shard.rows, _HASH))
            shard.draft.facts.update(dtype=dtype, shape=[len(shard.rows), *shape], cost=cost.model_dump())
