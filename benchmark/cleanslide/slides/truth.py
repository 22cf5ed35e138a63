"""A slide's annotation and the annotator's tissue mask, on the cell grid."""

from dataclasses import dataclass
from math import prod
from pathlib import Path

import numpy as np

from cleanslide.cache.digests import code_digest
from cleanslide.cache.store import Cache, Draft, Entry
from cleanslide.errors import Problems
from cleanslide.protocol import IGNORE, OTHER, UNANNOTATED
from cleanslide.slides import grid
from cleanslide.slides.card import Card
from cleanslide.slides.masks import read_binary_mask, read_mask
from cleanslide.slides.outlines import read_outlines, read_tissue_outlines
from cleanslide.slides.raster import cells_under
from cleanslide.slides.slide import Box, Slide
from cleanslide.userfiles import blaming

SHAPE_SUFFIXES = (".xml", ".geojson", ".json")


@dataclass(frozen=True)
class Truth:
    entry: Entry
    content: tuple[str | None, str | None]  # Digests of the annotation and the tissue mask.
    classes: tuple[str, ...]  # What the labels index.
    clean: bool
    remarks: tuple[str, ...]  # What was skipped, or claimed by no class.

    def labels(self) -> np.ndarray:
        return self._array("labels")

    def touched(self) -> np.ndarray:
        """Cells with any marked pixel. A mark too thin to reach a cell's centre must still stay out of the pool."""
        return self._array("touched")

    def tissue(self) -> np.ndarray:
        return self._array("tissue")

    def reviewed(self) -> np.ndarray:
        return np.array([name != IGNORE for name in self.classes])[self.labels()]

    def _array(self, name: str) -> np.ndarray:
        with np.load(self.entry.path / "truth.npz") as arrays:
            return arrays[name]


@dataclass(frozen=True)
class _Marks:
    labels: np.ndarray
    touched: np.ndarray
    classes: tuple[str, ...]
    share: float  # Of the scanned area, what is annotated.
    remarks: list[str]


def read_truth(slide: Slide, annotation: Path | None, tissue: Path | None, card: Card, cache: Cache) -> Truth:
    def content(path: Path | None) -> str | None:
        if path is None:
            return None
        with blaming(path):
            return cache.content_digest([path])

    def make(draft: Draft) -> None:
        given = np.zeros(slide.grid, bool)
        marks = _Marks(np.zeros(slide.grid, np.uint8), given, (UNANNOTATED,), 0.0, [])
        problems = Problems()
        with problems.gather():
            if annotation:
                marks = (_from_shapes if _holds_shapes(annotation) else _from_mask)(annotation, slide, card)
        with problems.gather():
            if tissue:
                given = _given_tissue(tissue, slide, card)
        problems.raise_any()
        draft.facts.update(classes=marks.classes, annotated_share=marks.share, remarks=marks.remarks)
        np.savez_compressed(draft.path / "truth.npz", labels=marks.labels, touched=marks.touched, tissue=given)

    contents = content(annotation), content(tissue)
    code = code_digest("slides", libraries=("pillow", "shapely"))
    reading = card.reading()
    entry = cache.entry("truth", code, contents, reading, slide.levels[0], slide.size_px, slide.bounds).ensure(make)
    facts = entry.facts
    clean = facts["annotated_share"] <= card.clean_share
    return Truth(entry, contents, tuple(facts["classes"]), clean, tuple(facts["remarks"]))


def _holds_shapes(path: Path) -> bool:
    return path.suffix.lower() in SHAPE_SUFFIXES


def _frame(slide: Slide, card: Card) -> Box | None:
    """What a mask spans, if not the whole slide."""
    return slide.bounds if card.annotation_origin == "bounds" else None


def _from_mask(path: Path, slide: Slide, card: Card) -> _Marks:
    mask, frame = read_mask(path, card.classes), _frame(slide, card)
    grid.check_aspect(path, mask.labels.shape, slide, frame)
    annotated = sum(count for name, count in mask.pixels.items() if name not in (UNANNOTATED, IGNORE))
    spanned = prod(frame[2:] if frame else slide.levels[0]) / prod(slide.scanned[2:])
    unclaimed = f"no class claims {', '.join(mask.unclaimed[:8])} in its mask; counted as '{OTHER}'"
    return _Marks(
        grid.nearest(mask.labels, slide, frame),
        grid.touched(mask.labels, slide, frame),
        mask.classes,
        annotated / mask.labels.size * spanned,
        [unclaimed] if mask.unclaimed else [],
    )


def _from_shapes(path: Path, slide: Slide, card: Card) -> _Marks:
    found = read_outlines(path, slide, card)
    classes = (UNANNOTATED, *sorted({name for name, _ in found.outlines}))
    labels, touched = np.zeros(slide.grid, np.uint8), np.zeros(slide.grid, bool)
    for name, area in found.outlines:
        box, inside, reached = cells_under(area, slide)
        labels[box][inside] = classes.index(name)
        touched[box] |= reached
    return _Marks(labels, touched, classes, found.marked_area() / prod(slide.scanned[2:]), found.remarks)


def _given_tissue(path: Path, slide: Slide, card: Card) -> np.ndarray:
    if _holds_shapes(path):
        tissue = np.zeros(slide.grid, bool)
        box, inside, _ = cells_under(read_tissue_outlines(path, slide, card), slide)
        tissue[box] = inside
        return tissue
    mask, frame = read_binary_mask(path, two_valued=False), _frame(slide, card)
    grid.check_aspect(path, mask.shape, slide, frame)
    return grid.nearest(mask, slide, frame)
