"""An encoder's outputs for one slide. They grow by shards, so that a new pool encodes only its new tiles."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from cleanslide.cache.digests import digest
from cleanslide.cache.store import Cache, Entry, lock
from cleanslide.detection import calls
from cleanslide.detection.ahead import ahead
from cleanslide.detection.cost import combined, cost_of
from cleanslide.detection.detector import Detector
from cleanslide.detection.order import batches, shuffled
from cleanslide.detection.process import Process
from cleanslide.errors import WrongShape
from cleanslide.protocol import WINDOW_PX
from cleanslide.slides.dataset import LabelledSlide
from cleanslide.slides.reader import Corner

_SHARD_WINDOWS = 24


def _codes(corners: Sequence[Corner] | np.ndarray) -> np.ndarray:
    return np.array(corners, np.int64).reshape(-1, 2) @ np.array([1 << 32, 1])


@dataclass(frozen=True)
class TileStore:
    slide: LabelledSlide
    encoder: str
    tile_px: int
    folder: Path

    @classmethod
    def of(cls, detector: Detector, encoder: str, slide: LabelledSlide, cache: Cache) -> "TileStore":
        folder = cache.entry("tiles", detector.key, encoder, slide.pixels.key).path
        return cls(slide, encoder, detector.encoders[encoder].tile, folder)

    def _shards(self) -> list[Entry]:
        entries = [Entry(path) for path in sorted(self.folder.glob("*")) if not path.suffix]
        return [entry for entry in entries if entry.done]

    def missing(self, corners: Sequence[Corner]) -> list[Corner]:
        stored = [np.load(shard.path / "codes.npy") for shard in self._shards()]
        there = np.isin(_codes(corners), np.concatenate([_codes([]), *stored]))
        return [corner for corner, found in zip(corners, there, strict=True) if not found]

    def fill(self, corners: Sequence[Corner], process: Callable[[], Process]) -> Iterator[float]:
        """Encodes what is missing, and yields the share that is done. The detector starts only if it is needed."""
        with lock(self.folder):
            # Tiles are read a neighbourhood at a time, which is quick, and shuffled before the detector sees them.
            near = defaultdict(list)
            for x, y in self.missing(corners):
                near[x // WINDOW_PX, y // WINDOW_PX].append((x, y))
            places = shuffled(list(near.values()), self.slide.identity)
            groups = list(batches(places, _SHARD_WINDOWS))
            with closing(ahead(self._pixels, places, _SHARD_WINDOWS)) as read:
                for number, group in enumerate(groups, 1):
                    self._add_shard(islice(read, len(group)), process)
                    yield number / len(groups)

    def _pixels(self, corners: list[Corner]) -> dict[Corner, np.ndarray]:
        return {corner: self.slide.pixels.square(corner, self.tile_px) for corner in corners}

    def _add_shard(self, places: Iterable[dict[Corner, np.ndarray]], start: Callable[[], Process]) -> None:
        began = time.perf_counter()
        process = start()
        tiles = {corner: tile for place in places for corner, tile in place.items()}
        corners = shuffled([*tiles], self.slide.identity)
        size = process.settings.batch_size * (WINDOW_PX // self.tile_px) ** 2
        stacks = (np.stack([tiles.pop(corner) for corner in batch]) for batch in batches(corners, size))
        outputs = [calls.encode(process, self.encoder, stack) for stack in stacks]
        if len({(output.shape[1:], output.dtype) for output in outputs}) > 1:
            raise process.failure(f"returned several shapes or types from encode_{self.encoder}", WrongShape)
        with Entry(self.folder / digest(corners)).drafting() as draft:
            if draft:
                np.save(draft.path / "codes.npy", _codes(corners))
                np.save(draft.path / "outputs.npy", np.concatenate(outputs))
                draft.facts["cost"] = cost_of(process, "encode", time.perf_counter() - began)

    @cached_property
    def _index(self) -> tuple[list[Entry], np.ndarray, np.ndarray, np.ndarray]:
        shards = self._shards()
        codes = [np.load(shard.path / "codes.npy") for shard in shards]
        every = np.concatenate([_codes([]), *codes])
        order = np.argsort(every)
        return shards, every[order], order, np.cumsum([0, *map(len, codes)])

    def read(self, corners: Sequence[Corner] | np.ndarray) -> list[np.ndarray]:
        shards, codes, order, starts = self._index
        wanted = _codes(corners)
        places = np.searchsorted(codes, wanted)
        if places.max() >= len(codes) or (codes[places] != wanted).any():
            raise FileNotFoundError(f"{self.folder}: encoded tiles were removed during the run. Run again.")
        rows = order[places]
        owners = np.searchsorted(starts, rows, side="right") - 1
        mapped = {owner: np.asarray(np.load(shards[owner].path / "outputs.npy", "r")) for owner in set(owners)}
        return [np.array(mapped[owner][row - starts[owner]]) for owner, row in zip(owners, rows, strict=True)]

    def cost(self) -> dict[str, Any]:
        return combined(shard.facts["cost"] for shard in self._shards())


def stacked(outputs: Sequence[np.ndarray], encoder: str) -> np.ndarray:
    if len({output.shape for output in outputs}) > 1:
        raise WrongShape(f"encode_{encoder} returned several shapes. Each tile's output must have the same one.")
    return np.stack(outputs)
