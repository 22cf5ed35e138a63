"""The output folders of GrandQC and HistoQC, as they write them."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cleanslide.slides import grid
from cleanslide.slides.grandqc import ARTIFACTS, grandqc_cells
from cleanslide.slides.masks import read_binary_mask
from cleanslide.slides.slide import Slide


@dataclass(frozen=True)
class Tool:
    name: str
    patterns: tuple[str, ...]  # Where its masks lie in the folder.
    ending: str  # What follows the slide's file name.
    flags: Callable[[Path, Slide], np.ndarray]
    note: str


def _grandqc(file: Path, slide: Slide) -> np.ndarray:
    return np.isin(grandqc_cells(file, slide), ARTIFACTS)


def _histoqc(file: Path, slide: Slide) -> np.ndarray:
    """It keeps to the scan bounds, unless told not to."""
    usable = read_binary_mask(file, two_valued=True)
    frame = slide.bounds if grid.has_aspect(usable.shape, *slide.scanned[2:]) else None
    grid.check_aspect(file, usable.shape, slide, frame)
    return ~grid.nearest(usable, slide, frame)


TOOLS = (
    Tool(
        "GrandQC",
        ("mask_qc/*", "*/mask_qc/*", "*.*_mask.png"),
        "_mask.png",
        _grandqc,
        "Read as GrandQC's output: its five artifact classes are flagged, and its background and margin are not.",
    ),
    Tool(
        "HistoQC",
        ("*/*_mask_use.png",),
        "_mask_use.png",
        _histoqc,
        "Read as HistoQC's output: all that it does not call usable is flagged, tissue that it takes for glass too.",
    ),
)
