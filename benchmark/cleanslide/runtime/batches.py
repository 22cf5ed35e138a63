"""Shuffles a detector's inputs with a seed, cuts them into batches, and reads them ahead."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import cv2
import numpy as np

from cleanslide.cache.digests import seed_from

Item = TypeVar("Item")


def permutation(length: int, *secret: object) -> np.ndarray:
    """`secret` must hold something that the detector is not told, so that it cannot undo the shuffle."""
    # RandomState's stream is frozen across NumPy's versions; Generator's is not.
    return np.random.RandomState(seed_from(*secret)).permutation(length)


def shuffled(items: Sequence[Item], *secret: object) -> list[Item]:
    return [items[index] for index in permutation(len(items), *secret)]


def batches(items: Sequence[Item], size: int) -> Iterator[Sequence[Item]]:
    return (items[start : start + size] for start in range(0, len(items), size))


Read = TypeVar("Read")


def prefetch(read: Callable[[Item], Read], items: Iterable[Item], depth: int) -> Generator[Read, None, None]:
    """Works like `map`, but reads up to `depth` items ahead, on this task's share of the cores."""
    threads = ThreadPoolExecutor(min(depth, cv2.getNumThreads()))
    waiting: deque[Future[Read]] = deque()
    try:
        for item in items:
            waiting.append(threads.submit(read, item))
            if len(waiting) > depth:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        threads.shutdown(cancel_futures=True)
