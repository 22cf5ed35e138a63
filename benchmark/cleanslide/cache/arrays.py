"""A data class of arrays that is kept as one file of an entry."""

from pathlib import Path
from typing import ClassVar, Self

import numpy as np


class StoredArrays:
    FILE: ClassVar[str]

    @classmethod
    def load(cls, folder: Path) -> Self:
        with np.load(folder / cls.FILE) as arrays:
            return cls(**arrays)

    def save(self, folder: Path) -> None:
        np.savez_compressed(folder / self.FILE, **vars(self))
