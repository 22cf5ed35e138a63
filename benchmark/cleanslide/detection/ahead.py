"""Reads the next inputs while the detector works on the last."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import cv2

Item = TypeVar("Item")
Read = TypeVar("Read")


def ahead(read: Callable[[Item], Read], items: Iterable[Item], depth: int) -> Generator[Read, None, None]:
    """As `map`, with up to `depth` results made before they are asked for, on this task's share of the cores."""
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
