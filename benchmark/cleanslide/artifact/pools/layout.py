"""One slide's windows, patches and regions."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cleanslide.artifact.pools.boxes import covered_by, pool_patches, scoring_windows
from cleanslide.cache.store import Cache, Draft, Entry
from cleanslide.data.constants import TISSUE_METHODS, TissueMethod
from cleanslide.data.datasets.dataset import LabelledSlide
from cleanslide.data.slides.reader import Corner
from cleanslide.data.tissue.masks import TissueMasks, find_tissue

EITHER = "either"  # The tissue that either method finds. The metrics that need no threshold rule are taken here.


@dataclass(frozen=True)
class Layout:
    """A slide's entries in the cache. Its windows, patches and regions can be read once `entry` is made."""

    slide: LabelledSlide
    masks: Entry
    entry: Entry
    stats: Entry
    stain: Entry

    @classmethod
    def of(cls, slide: LabelledSlide, cache: Cache) -> "Layout":
        masks = cache.entry("tissue", TISSUE_METHODS, slide.pixels.key)
        entry = cache.entry(
            "layout", TISSUE_METHODS, masks.key, slide.truth.entry.key, slide.grandqc and slide.grandqc.entry.key
        )
        return cls(slide, masks, entry, cache.entry("patches", entry.key), cache.entry("patches", "stain", entry.key))

    def tissue_masks(self) -> TissueMasks:
        return TissueMasks.load(self.masks.ensure(lambda draft: find_tissue(self.slide.pixels).save(draft.path)).path)

    @cached_property
    def _corners(self) -> dict[str, tuple[Corner, ...]]:
        return {name: tuple((x, y) for x, y in corners) for name, corners in self.entry.facts.items()}

    @property
    def windows(self) -> tuple[Corner, ...]:
        return self._corners["windows"]

    def patches(self, method: TissueMethod) -> tuple[Corner, ...]:
        return self._corners[method]

    def region(self, name: str) -> np.ndarray:
        with np.load(self.entry.path / "regions.npz") as regions:
            return regions[name]

    def tissue_by_method(self, found: TissueMasks) -> dict[TissueMethod, np.ndarray]:
        grandqc = self.slide.grandqc.tissue() if self.slide.grandqc else found.entropy
        return found.by_method() | {"given": self.slide.truth.tissue(), "grandqc": grandqc}

    def make(self, draft: Draft) -> None:
        found, truth = self.tissue_masks(), self.slide.truth
        masks, marked = self.tissue_by_method(found), truth.touched()
        windows = draft.facts["windows"] = scoring_windows(found.saturated_or_dark)
        for method, tissue in masks.items():
            draft.facts[method] = pool_patches(tissue, marked)
        covered = covered_by(windows, marked.shape) & truth.reviewed()
        np.savez_compressed(
            draft.path / "regions.npz",
            entropy=covered & found.entropy & ~found.teal,
            saturation=covered & found.saturated_or_dark,
            annotator=covered & masks["given"],
            either=covered & (found.entropy | found.saturated_or_dark),
        )
