"""The seeded order in which a detector meets its inputs."""

from collections.abc import Iterator, Sequence
from typing import TypeVar

import numpy as np

from cleanslide.cache.digests import seed_from

Item = TypeVar("Item")


def permutation(length: int, *secret: object) -> np.ndarray:
    """`secret` holds something that the detector is not told, so that it cannot undo the shuffle from its seed."""
    # RandomState's stream is frozen across NumPy's versions; Generator's is not.
    return np.random.RandomState(seed_from(*secret)).permutation(length)


def shuffled(items: Sequence[Item], *secret: object) -> list[Item]:
    return [items[index] for index in permutation(len(items), *secret)]


def batches(items: Sequence[Item], size: int) -> Iterator[Sequence[Item]]:
    return (items[start : start + size] for start in range(0, len(items), size))
