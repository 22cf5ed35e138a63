"""Measures a slide's patches: their clear space, their ink, and a small picture of each. No labels are needed."""

from dataclasses import dataclass
from functools import lru_cache

import cv2
import numpy as np

from cleanslide.artifact.pools.layout import Layout, distinct_tiles, tiles_of
from cleanslide.artifact.protocol import POOL_STRIDE_PX
from cleanslide.cache.store import Draft, Entry
from cleanslide.data.constants import TISSUE_METHODS
from cleanslide.data.slides.reader import Corner
from cleanslide.data.tissue import clear_pixels, marker_ink

MAX_INK_SHARE = 0.01  # By the colour rule, a patch with more is left out.


def reduced(pixels: np.ndarray) -> np.ndarray:
    return cv2.resize(pixels, None, fx=0.25, fy=0.25, interpolation=cv2.INTER_AREA)


def measure_patches(layout: Layout, draft: Draft) -> None:
    """Patches overlap, so each quarter of a patch is read once."""
    quarters = distinct_tiles([patch for method in TISSUE_METHODS for patch in layout.patches(method)], POOL_STRIDE_PX)
    rows, glass = [], None if layout.protocol == "paper" else layout.tissue_masks().glass
    with (draft.path / "pictures").open("wb") as pictures:
        for corner in sorted(quarters, key=lambda corner: corner[::-1]):
            blocks = reduced(layout.slide.pixels.square(corner, POOL_STRIDE_PX))
            picture = cv2.imencode(".jpg", blocks[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 70])[1].tobytes()
            clear, ink = clear_pixels(blocks, glass).mean(), marker_ink(blocks).mean()
            rows.append((*corner, clear, ink, pictures.tell(), len(picture)))
            pictures.write(picture)
    np.save(draft.path / "quarters.npy", np.array(rows, float).reshape(-1, 6))


@dataclass(frozen=True)
class PatchStats:
    entry: Entry
    _quarters: dict[Corner, list[float]]

    def clear(self, patch: Corner) -> float:
        return self._mean(patch, 0)

    def ink(self, patch: Corner) -> float:
        return self._mean(patch, 1)

    def inky(self, patch: Corner) -> bool:
        return self.ink(patch) > MAX_INK_SHARE

    def picture(self, quarter: Corner) -> bytes:
        """Returns a JPEG at 4 µm a pixel."""
        start, length = self._quarters[quarter][2:]
        with (self.entry.path / "pictures").open("rb") as pictures:
            pictures.seek(int(start))
            return pictures.read(int(length))

    def _mean(self, patch: Corner, column: int) -> float:
        return sum(self._quarters[quarter][column] for quarter in tiles_of(patch, POOL_STRIDE_PX)) / 4


@lru_cache(maxsize=512)
def read_patch_stats(entry: Entry) -> PatchStats:
    rows = np.load(entry.path / "quarters.npy").tolist()
    return PatchStats(entry, {(int(x), int(y)): values for x, y, *values in rows})
