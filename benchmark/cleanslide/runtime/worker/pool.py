"""The pool as `fit` sees it: sequences that ask the harness for each item when it is wanted."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

PIXELS = ""  # The name under which plain pixels, or a sequence's only array, cross the wire.
MASKS = ":masks"  # Asks for a supervised pool's masks. No encoder can have this name.

Ask = Callable[[dict[str, Any]], tuple[dict[str, Any], dict[str, np.ndarray]]]


def unwrap(arrays: dict[str, np.ndarray]) -> Any:
    return arrays.get(PIXELS, arrays)


class Items(Sequence):
    """Takes an index, a slice or a list of indices, as an array does. `np.asarray` loads them all."""

    def __init__(self, ask: Ask, tiles: str | int | None) -> None:
        self._ask, self._tiles = ask, tiles
        reply, _ = ask({"op": "count", "tiles": tiles})
        if "error" in reply:
            raise KeyError(reply["error"])
        self._length, self._step = reply["length"], reply["step"]

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: Any) -> Any:
        every = range(self._length)
        if isinstance(index, slice):
            return unwrap(self._fetch(every[index]))
        if np.ndim(index):
            if np.asarray(index).dtype == bool:
                index = np.arange(self._length)[index]
            return unwrap(self._fetch([every[operator.index(item)] for item in index]))
        return unwrap({name: array[0] for name, array in self._fetch([every[index]]).items()})

    def __iter__(self) -> Iterator[Any]:
        for start in range(0, self._length, self._step):
            arrays = self._fetch(range(self._length)[start : start + self._step])
            for items in zip(*arrays.values(), strict=True):
                yield unwrap(dict(zip(arrays, items, strict=True)))

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.asarray(self[:], dtype)

    def __reduce__(self) -> Any:
        raise TypeError("the pool cannot be pickled. Read it in this process, in threads, or in forked processes")

    def _fetch(self, indices: Sequence[int]) -> dict[str, np.ndarray]:
        out: dict[str, np.ndarray] = {}
        for start in range(0, max(1, len(indices)), self._step):
            wanted = list(indices[start : start + self._step])
            _, arrays = self._ask({"op": "fetch", "tiles": self._tiles, "indices": wanted or [0]})
            for name, array in arrays.items():
                if name not in out:
                    out[name] = np.empty((len(indices), *array.shape[1:]), array.dtype)
                out[name][start : start + len(wanted)] = array[: len(wanted)]
        return out


class Pool(Items):
    """A set of patches, each as pixels or as a dictionary of its encoders' outputs. It has `weights` or `labels`."""

    def __init__(
        self, ask: Ask, name: str, checkpoints: Path, attributes: dict[str, np.ndarray], classes: list[str] | None
    ) -> None:
        super().__init__(ask, name or None)
        self.checkpoints = checkpoints
        vars(self).update(attributes)
        if classes is not None:
            self.classes, self.masks = classes, Items(ask, MASKS)

    def __getattr__(self, name: str) -> Any:
        hint = ". For that, put supervised = true in detector.toml" if name in ("classes", "masks") else ""
        raise AttributeError(f"the pool has no '{name}'{hint}")

    def tiles(self, which: str | int) -> Items:
        """Returns each distinct tile once: as an encoder's outputs if given its name, or as pixels if given a size."""
        return Items(self._ask, which)
