"""One slide's windows, patches and regions."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cleanslide.cache.digests import code_digest
from cleanslide.cache.store import Cache, Draft, Entry
from cleanslide.pools.boxes import covered_by, pool_patches, scoring_windows
from cleanslide.protocol import TissueMethod
from cleanslide.slides.dataset import LabelledSlide
from cleanslide.slides.reader import Corner
from cleanslide.tissue.survey import Survey, survey_entry, survey_slide

EITHER = "either"  # Tissue by either method: where the metrics that need no threshold rule are taken.


@dataclass(frozen=True)
class Layout:
    """Names a slide's place in the cache. Its windows, patches and regions can be asked for once it is made."""

    slide: LabelledSlide
    survey: Entry
    entry: Entry
    looks: Entry
    stain: Entry

    @classmethod
    def of(cls, slide: LabelledSlide, cache: Cache) -> "Layout":
        survey = survey_entry(slide.pixels, cache)
        masks = slide.truth.entry.key, slide.grandqc and slide.grandqc.entry.key
        entry = cache.entry("layout", code_digest("pools"), survey.key, masks)
        return cls(slide, survey, entry, cache.entry("patches", entry.key), cache.entry("patches", "stain", entry.key))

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

    def tissue_by_method(self, survey: Survey) -> dict[TissueMethod, np.ndarray]:
        mask = self.slide.grandqc
        return {
            "saturation": survey.saturated,
            "entropy": survey.entropy,
            "brightness": survey.brightness,
            "given": self.slide.truth.tissue(),
            "grandqc": mask.tissue() if mask else survey.entropy,
        }

    def make(self, draft: Draft) -> None:
        survey = Survey.load(self.survey.ensure(lambda draft: survey_slide(self.slide.pixels).save(draft.path)).path)
        truth = self.slide.truth
        masks, marked = self.tissue_by_method(survey), truth.touched()
        windows = draft.facts["windows"] = scoring_windows(survey.saturated_or_dark)
        for method, tissue in masks.items():
            draft.facts[method] = pool_patches(tissue, marked)
        covered = covered_by(windows, marked.shape) & truth.reviewed()
        np.savez_compressed(
            draft.path / "regions.npz",
            entropy=covered & survey.entropy & ~survey.teal,
            saturation=covered & survey.saturated_or_dark,
            annotator=covered & masks["given"],
            either=covered & (survey.entropy | survey.saturated_or_dark),
        )
