"""A slide's annotation, its given tissue mask and its GrandQC mask, on the cell grid."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import prod
from pathlib import Path

import numpy as np

from cleanslide.cache.store import Cache, Draft, Entry
from cleanslide.data.annotations.masks import read_binary_mask, read_mask, read_values
from cleanslide.data.annotations.outlines import read_outlines, read_tissue_outlines
from cleanslide.data.constants import IGNORE, OTHER, UNANNOTATED
from cleanslide.data.datasets.card import MAX_STRENGTHS, Card
from cleanslide.data.slides import grid
from cleanslide.data.slides.grid import cells_under
from cleanslide.data.slides.slide import Box, Slide
from cleanslide.errors import BadInput, Problems

SHAPE_SUFFIXES = (".xml", ".geojson", ".json")
STRENGTH_UNIT = 0.001  # What one grey value of a strength map stands for.


@dataclass(frozen=True)
class Truth:
    entry: Entry
    content: tuple[str | None, str | None]  # Digests of the annotation and the tissue mask.
    classes: tuple[str, ...]  # The class of each label value.
    clean: bool
    remarks: tuple[str, ...]  # What was skipped, or claimed by no class.

    def labels(self) -> np.ndarray:
        return self._array("labels")

    def touched(self) -> np.ndarray:
        """Returns the cells with any marked pixel, since even a very thin mark must stay out of the pool."""
        return self._array("touched")

    def tissue(self) -> np.ndarray:
        return self._array("tissue")

    def reviewed(self) -> np.ndarray:
        return np.array([name != IGNORE for name in self.classes])[self.labels()]

    @property
    def types(self) -> list[str]:
        return [name for name in self.classes if name not in (UNANNOTATED, OTHER, IGNORE)]

    def is_artifact(self) -> np.ndarray:
        return np.isin(self.classes, self.types)[self.labels()]

    def mask(self, types: Sequence[str]) -> np.ndarray:
        """Returns 0 where a cell is clean, k + 1 where it is `types[k]`, and 255 where it is neither."""
        values = [types.index(name) + 1 if name in types else 255 for name in self.classes[1:]]
        return np.array([0, *values], np.uint8)[self.labels()]

    def _array(self, name: str) -> np.ndarray:
        with np.load(self.entry.path / "truth.npz") as arrays:
            return arrays[name]


@dataclass(frozen=True)
class _Marks:
    labels: np.ndarray
    touched: np.ndarray
    classes: tuple[str, ...]
    share: float  # The annotated share of the scanned area.
    remarks: list[str]


def read_truth(slide: Slide, annotation: Path | None, tissue: Path | None, card: Card, cache: Cache) -> Truth:
    annotated, outlined = (cache.hashed(path) if path else None for path in (annotation, tissue))

    def make(draft: Draft) -> None:
        given = np.zeros(slide.grid, bool)
        marks = _Marks(np.zeros(slide.grid, np.uint8), given, (UNANNOTATED,), 0.0, [])
        problems = Problems()
        if annotation and annotated:
            with problems.gather(), annotated.reading():
                marks = (_from_shapes if _holds_shapes(annotation) else _from_mask)(annotation, slide, card)
        if tissue and outlined:
            with problems.gather(), outlined.reading():
                given = _given_tissue(tissue, slide, card)
        problems.raise_any()
        draft.facts.update(classes=marks.classes, annotated_share=marks.share, remarks=marks.remarks)
        np.savez_compressed(draft.path / "truth.npz", labels=marks.labels, touched=marks.touched, tissue=given)

    digests = annotated.digest if annotated else None, outlined.digest if outlined else None
    formats = [path and path.suffix.lower() for path in (annotation, tissue)]
    geometry = slide.levels[0], slide.size_px, slide.bounds
    entry = cache.entry("truth", digests, formats, card.annotation_settings(), card.takes_any_name, geometry).ensure(
        make
    )
    facts = entry.facts
    clean = facts["annotated_share"] <= card.clean_share
    return Truth(entry, digests, tuple(facts["classes"]), clean, tuple(facts["remarks"]))


def _holds_shapes(path: Path) -> bool:
    return path.suffix.lower() in SHAPE_SUFFIXES


def _frame(slide: Slide, card: Card) -> Box | None:
    """Returns the part of the slide that a mask spans, or None for all of it."""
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


@dataclass(frozen=True)
class Strengths:
    """The strength of the injected artifact in each cell."""

    entry: Entry
    content: str

    def parts(self, truth: Truth) -> Iterator[tuple[str, np.ndarray]]:
        """Yields the cells of each type at each strength, under a name such as `fold@0.25`."""
        with np.load(self.entry.path / "strengths.npz") as arrays:
            values, labels = arrays["strengths"], truth.labels()
        for label, value in np.unique(np.c_[labels[values > 0], values[values > 0]], axis=0).tolist():
            if truth.classes[label] in truth.types:
                yield f"{truth.classes[label]}@{value * STRENGTH_UNIT:g}", (labels == label) & (values == value)


def read_strengths(path: Path, slide: Slide, cache: Cache) -> Strengths:
    source = cache.hashed(path)

    def make(draft: Draft) -> None:
        with source.reading():
            values = read_values(path)
        if values is None or values.dtype.kind != "u" or len(np.unique(values)) > MAX_STRENGTHS + 1:
            raise BadInput(
                f"{path}: is not a strength map, which is a grey PNG with at most {MAX_STRENGTHS} strengths."
            )
        grid.check_aspect(path, values.shape, slide)
        np.savez_compressed(draft.path / "strengths.npz", strengths=grid.nearest(values, slide))

    entry = cache.entry("truth", "strengths", source.digest, slide.levels[0], slide.size_px)
    return Strengths(entry.ensure(make), source.digest)


_CLEAN, GRANDQC_ARTIFACTS, _BACKGROUND = 1, (2, 3, 4, 5, 6), 7  # 0 is a margin that it did not classify.


@dataclass(frozen=True)
class GrandQC:
    """The tissue in a GrandQC mask. It is a model's output, so it can pick a pool but is never truth."""

    entry: Entry
    content: str

    def tissue(self) -> np.ndarray:
        with np.load(self.entry.path / "tissue.npz") as arrays:
            return arrays["tissue"]


def grandqc_cells(path: Path, slide: Slide) -> np.ndarray:
    values = read_values(path)
    if values is None or values.max() > _BACKGROUND:
        raise BadInput(f"{path}: is not a GrandQC mask, of values from 0 to 7. Give the one in 'mask_qc'.")
    grid.check_aspect(path, values.shape, slide)
    return grid.nearest(values, slide)


def read_grandqc(path: Path, slide: Slide, cache: Cache) -> GrandQC:
    source = cache.hashed(path)

    def make(draft: Draft) -> None:
        with source.reading():
            tissue = np.isin(grandqc_cells(path, slide), (_CLEAN, *GRANDQC_ARTIFACTS))
        np.savez_compressed(draft.path / "tissue.npz", tissue=tissue)

    entry = cache.entry("truth", "grandqc", source.digest, slide.levels[0], slide.size_px)
    return GrandQC(entry.ensure(make), source.digest)
