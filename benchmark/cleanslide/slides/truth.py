"""A slide's annotation and the annotator's tissue mask, on the cell grid."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cleanslide.cache.digests import code_digest
from cleanslide.cache.store import Cache, Draft, Entry
from cleanslide.errors import Problems
from cleanslide.protocol import IGNORE, UNANNOTATED
from cleanslide.slides import grid
from cleanslide.slides.card import Card
from cleanslide.slides.masks import read_binary_mask, read_mask
from cleanslide.slides.slide import Slide
from cleanslide.userfiles import blaming


@dataclass(frozen=True)
class Truth:
    entry: Entry
    content: tuple[str | None, str | None]  # Digests of the annotation and the tissue mask.
    classes: tuple[str, ...]  # What the labels index.
    clean: bool
    unclaimed: tuple[str, ...]

    @property
    def has_tissue(self) -> bool:
        return self.content[1] is not None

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


def read_truth(slide: Slide, annotation: Path | None, tissue: Path | None, card: Card, cache: Cache) -> Truth:
    def content(path: Path | None) -> str | None:
        if path is None:
            return None
        with blaming(path):
            return cache.content_digest([path])

    def make(draft: Draft) -> None:
        labels, touched, given = np.zeros(slide.grid, np.uint8), np.zeros(slide.grid, bool), np.zeros(slide.grid, bool)
        draft.facts.update(classes=[UNANNOTATED], annotated_share=0.0, unclaimed=[])
        problems = Problems()
        with problems.gather():
            if annotation:
                mask = read_mask(annotation, card.classes)
                grid.check_aspect(annotation, mask.labels.shape, slide)
                labels, touched = grid.nearest(mask.labels, slide), grid.touched(mask.labels, slide)
                annotated = sum(count for name, count in mask.pixels.items() if name not in (UNANNOTATED, IGNORE))
                share = annotated / mask.labels.size
                draft.facts.update(classes=mask.classes, annotated_share=share, unclaimed=mask.unclaimed[:8])
        with problems.gather():
            if tissue:
                given = read_binary_mask(tissue, two_valued=False)
                grid.check_aspect(tissue, given.shape, slide)
                given = grid.nearest(given, slide)
        problems.raise_any()
        np.savez_compressed(draft.path / "truth.npz", labels=labels, touched=touched, tissue=given)

    contents = content(annotation), content(tissue)
    code = code_digest("slides", libraries=("pillow",))
    markings = card.model_dump()["classes"]
    entry = cache.entry("truth", code, contents, markings, slide.levels[0], slide.size_px).ensure(make)
    facts = entry.facts
    clean = facts["annotated_share"] <= card.clean_share
    return Truth(entry, contents, tuple(facts["classes"]), clean, tuple(facts["unclaimed"]))
