"""Adds the generated artifacts to a real slide. No pixel outside their mask is changed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import prod
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from cleanslide.cache.digests import seed_from
from cleanslide.data.constants import CELL_PX
from cleanslide.data.phantom.artifacts import BOX_PX, changed_box, label_of, write_annotation
from cleanslide.data.phantom.fields import blur
from cleanslide.data.phantom.scanner import BAND_PX, write_pyramid
from cleanslide.data.slides.reader import Corner, Pixels
from cleanslide.data.slides.slide import INJECTED_MARK, MAX_PIXELS

MIN_BOX_PX = 256
_MIN_TISSUE = 0.5
_SHARE_OF_BOXES = 0.5
_MAX_SPOTS = 64


@dataclass(frozen=True)
class Spot:
    kind: str
    corner: Corner
    side_px: int
    seed: int


def choose_spots(tissue: np.ndarray, kinds: Sequence[str], seed: int) -> list[Spot]:
    """Places separate boxes on half of the tissue. On a small section they shrink until each kind has one."""
    rng = np.random.RandomState(seed)
    left, top, width, height = cv2.boundingRect(tissue.astype(np.uint8))
    side, boxes = 0, list[tuple[int, int]]()
    for cells in range(BOX_PX // CELL_PX, MIN_BOX_PX // CELL_PX - 1, -1):
        if len(boxes) >= len(kinds):
            break
        rows, columns = (
            range(start + length % cells // 2, start + length - cells + 1, cells)
            for start, length in ((top, height), (left, width))
        )
        margin = cells // 4
        found = [
            (x, y)
            for y in rows
            for x in columns
            if tissue[y + margin : y + cells - margin, x + margin : x + cells - margin].mean() >= _MIN_TISSUE
        ]
        if len(found) > len(boxes):
            side, boxes = cells, found
    count = min(max(len(kinds), round(len(boxes) * _SHARE_OF_BOXES)), _MAX_SPOTS)
    order = rng.permutation(len(kinds))
    chosen = (boxes[index] for index in rng.permutation(len(boxes))[:count])
    return [
        Spot(kinds[order[number % len(kinds)]], (x * CELL_PX, y * CELL_PX), side * CELL_PX, seed_from(seed, number))
        for number, (x, y) in enumerate(chosen)
    ]


def write_copy(
    pixels: Pixels, tissue: np.ndarray, spots: Sequence[Spot], strength: float, slide_file: Path, mask_file: Path
) -> None:
    """Writes a copy of the scan bounds, which `tissue` also spans. With no spots it writes the control, and no mask."""
    height, width = (cells * CELL_PX for cells in tissue.shape)
    rows, columns = pixels.slide.scanned_cells

    def read(corner: Corner, width_px: int, height_px: int) -> np.ndarray:
        return pixels.rectangle(
            (corner[0] + columns.start * CELL_PX, corner[1] + rows.start * CELL_PX), width_px, height_px
        )

    scale = next(scale for scale in (1, 2, 4, 8) if width * height <= MAX_PIXELS * scale**2)
    labels = np.zeros((height // scale, width // scale), np.uint8)

    def bands() -> Iterator[np.ndarray]:
        boxes: dict[Spot, np.ndarray] = {}
        for top in range(0, height, BAND_PX):
            band = read((0, top), width, min(BAND_PX, height - top))
            boxes = {
                spot: boxes[spot]
                if spot in boxes
                else _altered(read(spot.corner, spot.side_px, spot.side_px), tissue, spot, strength, labels)
                for spot in spots
                if top - spot.side_px < spot.corner[1] < top + BAND_PX
            }
            for spot, box in boxes.items():
                x, y = spot.corner
                part = box[max(0, top - y) : top - y + BAND_PX]
                band[max(0, y - top) :][: len(part), x : x + spot.side_px] = part
            yield band

    # Without loss, or the artifacts would bleed past their masks.
    codec: dict = {"compression": "zstd", "compressionargs": {"level": 1}, "predictor": True}
    write_pyramid(slide_file, bands(), (width, height), INJECTED_MARK, **codec)
    if spots:
        write_annotation(labels, mask_file)


def _altered(box: np.ndarray, tissue: np.ndarray, spot: Spot, strength: float, labels: np.ndarray) -> np.ndarray:
    """Returns the spot's box with its artifact, and marks the artifact in `labels`."""
    (x, y), side = spot.corner, spot.side_px
    scale = round((prod(tissue.shape) * CELL_PX**2 / labels.size) ** 0.5)
    cells = tissue[y // CELL_PX : (y + side) // CELL_PX, x // CELL_PX : (x + side) // CELL_PX]
    section = cv2.resize(blur(cells.astype(np.float32), 1), (side, side), interpolation=cv2.INTER_LINEAR) > 0.5
    density = -np.log10(np.maximum(box, 1) / np.float32(255))
    density, mask = changed_box(np.random.default_rng(spot.seed), density, section, spot.kind, strength)
    # A mask that is too large at 10x is stored smaller, and then only its whole pixels change.
    small = np.asarray(Image.fromarray(mask.astype(np.uint8) * 255).reduce(scale)) == 255
    labels[y // scale : (y + side) // scale, x // scale : (x + side) // scale][small] = label_of(spot.kind)
    mask = small.repeat(scale, 0).repeat(scale, 1)
    box[mask] = np.clip(255 * 10 ** -density[mask], 0, 255).round()
    return box
