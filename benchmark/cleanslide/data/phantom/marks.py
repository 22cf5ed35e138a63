"""The truth of injected artifacts, on the cell grid: each cell's type and strength."""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from cleanslide.data import injector
from cleanslide.data.annotations.truth import STRENGTH_UNIT
from cleanslide.data.constants import CELL_PX, IGNORE, MPP
from cleanslide.data.datasets.card import AIRAQC_COLOURS, ClassMarking
from cleanslide.data.phantom.fields import blur

COLOURS = AIRAQC_COLOURS | {"debris": (0, 255, 255), IGNORE: (128, 0, 255)}
CLASSES = {name: ClassMarking(colour=colour) for name, colour in COLOURS.items()}
LABELS = {name: label for label, name in enumerate(COLOURS, 1)}
CELL_UM = CELL_PX * MPP


def under(spot: injector.Spot) -> tuple[slice, slice]:
    """Returns the pixels under a spot that was placed on cells."""
    rows, columns = (slice(span.start * CELL_PX, span.stop * CELL_PX) for span in spot.box)
    return rows, columns


@dataclass(frozen=True)
class Marks:
    """A cell has an artifact's type if half of it is covered. Any other cell with a changed pixel is ignored."""

    labels: np.ndarray
    strengths: np.ndarray

    @classmethod
    def ignoring(cls, cells: np.ndarray) -> "Marks":
        return cls(cells * np.uint8(LABELS[IGNORE]), np.zeros(cells.shape, np.uint16))

    def draw(self, spot: injector.Spot, pixels: np.ndarray, tissue: np.ndarray) -> np.ndarray:
        """Returns the spot's pixels with its artifact, and marks it. `tissue` is the whole slide's, on cells."""
        section = cv2.resize(blur(tissue[spot.box].astype(np.float32), 1), pixels.shape[:2]) > 0.5
        pixels, labels = injector.draw(spot, pixels, section, MPP)
        by_cell = labels.reshape(spot.side, CELL_PX, spot.side, CELL_PX)
        covered = ((by_cell > 0) & (by_cell != injector.FRINGE)).mean(axis=(1, 3)) >= 0.5
        self.labels[spot.box] = np.select([covered, by_cell.any(axis=(1, 3))], [LABELS[spot.kind], LABELS[IGNORE]])
        self.strengths[spot.box] = covered * round(spot.strength / STRENGTH_UNIT)
        return pixels

    def save(self, annotation: Path, strength_map: Path | None = None) -> None:
        image = Image.fromarray(self.labels)
        image.putpalette([channel for colour in [(0, 0, 0), *COLOURS.values()] for channel in colour])
        image.save(annotation)
        if strength_map:
            Image.fromarray(self.strengths).save(strength_map)
