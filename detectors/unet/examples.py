"""Cuts training crops from the pool, and injects artifacts into some of them."""

from typing import Any

import injector
import numpy as np
from augmentation import rescanned, restained

MPP, CELL_PX, MARGIN_CELLS = 2, 4, 8
CROP_CELLS = 40
CROP_PX = CROP_CELLS * CELL_PX
UNKNOWN = 255
_ON_A_MARK, _INJECTED = 0.25, 0.5  # The shares of crops that are cut around a real artifact, and that get a drawn one.
_SHARES = {"focus": 0.14, "fold": 0.36, "pen": 0.08, "bubble": 0.08, "debris": 0.34}
_SIDES_PX = {"debris": (96,), "fold": (96, 128, 160), "bubble": (96, 128, 160)}


class Examples:
    def __init__(self, pool: Any, most: int) -> None:
        # A type that the network has no map for counts as debris.
        kinds = [1 + injector.KINDS.index(name if name in injector.KINDS else "debris") for name in pool.classes]
        ours = np.array([0, *kinds, *[UNKNOWN] * (255 - len(kinds))], np.uint8)
        marked = np.array([((mask > 0) & (mask != UNKNOWN)).any() for mask in pool.masks])
        first = np.flatnonzero(marked)[: most * 2 // 3]
        chosen = np.concatenate([first, np.setdiff1d(np.arange(len(pool)), first)])[:most].tolist()
        self.patches = pool[chosen]
        self.masks = np.pad(ours[pool.masks[chosen]], ((0,), (MARGIN_CELLS,), (MARGIN_CELLS,)), constant_values=UNKNOWN)
        self.marks = [found for label in range(1, 6) for found in _marks(self.masks == label)]

    def batch(self, size: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        crops, masks = zip(*(self._example(rng) for _ in range(size)), strict=True)
        return np.stack(crops), np.stack(masks)

    def _example(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        lot = rng.random()
        pixels, mask = self._on_a_mark(rng) if lot < _ON_A_MARK and self.marks else self._on_tissue(rng)
        turns, flip = int(rng.integers(4)), rng.choice([1, -1])
        pixels, mask = (np.rot90(each[::flip], turns) for each in (pixels, mask))
        pixels, mask = restained(pixels, rng), mask.copy()
        if lot > 1 - _INJECTED:
            _inject(pixels, mask, rng)
        return rescanned(pixels, rng), mask

    def _crop(self, index: int | np.integer, corner: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        top, left = np.clip(corner, 0, len(self.masks[0]) - CROP_CELLS).tolist()
        pixels = self.patches[index, top * CELL_PX :, left * CELL_PX :][:CROP_PX, :CROP_PX]
        return pixels, self.masks[index, top:, left:][:CROP_CELLS, :CROP_CELLS]

    def _on_a_mark(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        index, cells = self.marks[rng.integers(len(self.marks))]
        return self._crop(index, cells[rng.integers(len(cells))] - rng.integers(4, CROP_CELLS - 4, 2))

    def _on_tissue(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        for _ in range(3):
            pixels, mask = self._crop(
                rng.integers(len(self.patches)), rng.integers(len(self.masks[0]) - CROP_CELLS + 1, size=2)
            )
            if (pixels[::4, ::4, 1] < 220).mean() > 0.1:
                break
        return pixels, mask


def _marks(cells: np.ndarray) -> list[tuple[int, np.ndarray]]:
    return [(index, np.argwhere(own)) for index, own in enumerate(cells) if own.any()]


def _inject(pixels: np.ndarray, mask: np.ndarray, rng: np.random.Generator) -> None:
    """An artifact may be drawn on a square that is larger than the crop, which then shows a part of them."""
    kind = str(rng.choice([*_SHARES], p=[*_SHARES.values()]))
    # Real debris is often larger and fainter than the injector's.
    zoom = rng.choice([1, 1, 4 / 3, 2, 8 / 3]) if kind == "debris" else 1
    strength = float(np.exp(rng.uniform(np.log(0.12 if kind == "debris" else 0.25), np.log(1.3))))
    side = round(rng.choice(_SIDES_PX.get(kind, (CROP_PX, 256))) * zoom)
    top, left = (rng.integers(abs(CROP_PX - side) // CELL_PX + 1, size=2) * CELL_PX).tolist()
    spot = injector.Spot(kind, strength, left, top, side, int(rng.integers(2**31)))
    if side > CROP_PX:
        square = np.pad(pixels, ((top, side - CROP_PX - top), (left, side - CROP_PX - left), (0, 0)), "reflect")
        shown, target = np.s_[top : top + CROP_PX, left : left + CROP_PX], np.s_[0:CROP_PX, 0:CROP_PX]
    else:
        square, shown, target = pixels[spot.box], np.s_[:, :], spot.box
    drawn, labels = injector.draw(spot, square, np.ones((side, side), bool), float(MPP / zoom))
    change = np.abs(drawn[shown].astype(np.int16) - pixels[target]).max(axis=2)
    pixels[target] = drawn[shown]

    def by_cell(values: np.ndarray) -> np.ndarray:
        return values.reshape(-1, CELL_PX, len(values) // CELL_PX, CELL_PX).mean(axis=(1, 3))

    label, cells = (
        1 + injector.KINDS.index(kind),
        mask[tuple(slice(s.start // CELL_PX, s.stop // CELL_PX) for s in target)],
    )
    # Blur on bare glass changes nothing, and so is nothing to learn.
    covered = (by_cell(labels[shown] == label) >= 0.5) & (by_cell(change) > 1.5)
    cells[(by_cell(labels[shown] > 0) > 0) & (cells == 0)] = UNKNOWN
    cells[covered] = label
