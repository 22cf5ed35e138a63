"""The artifact track's result file: one arm with one seed."""

from typing import Literal, Self

from pydantic import Field, model_validator

from cleanslide.counts.records import FoldRule, SlideCounts
from cleanslide.errors import some
from cleanslide.metrics.by_slide import by_slide
from cleanslide.metrics.envelope import DatasetRecord, Envelope
from cleanslide.metrics.measures import Metrics, Resampled, resample
from cleanslide.protocol import REGIONS, SENSITIVITY_REGION, TissueMethod
from cleanslide.userfiles import Strict


class PoolSize(Strict):
    patches: int
    clear_space: float
    inked: int = Field(0, description="Patches that were left out for their ink.")


class PoolRecord(Strict):
    name: str = Field(description="'none' for supplied maps.")
    tissue: TissueMethod | None = None
    balance: float | None = None
    ink: Literal["reviewed", "colour"] | None = Field(None, description="How ink was kept out. Null if it was not.")
    size_of: str | None = Field(None, description="The pool to whose size it was cut.")
    inputs: str | None = Field(None, description="A digest of the ink list, GrandQC masks and cut that picked it.")
    dataset: DatasetRecord | None = Field(None, description="What it was taken from, if not the other folds.")
    folds: dict[str, PoolSize] = Field({}, description="What each fold was fitted on. Empty where nothing was fitted.")
    whole: PoolSize | None = Field(None, description="The pool of all the slides.")

    @property
    def terms(self) -> tuple[object, ...]:
        """Two pools of one data set and protocol hold the same patches if these agree."""
        return self.tissue, self.balance, self.ink, self.inputs


class StainRecord(Strict):
    """Each slide's Mahalanobis distance from the pool, in mean optical density."""

    slides: dict[str, float]
    training: dict[str, float]


class Result(Envelope):
    """A cleanslide result: the metrics of one arm and seed, and the counts that they are made from."""

    task: Literal["artifact"]
    pool: PoolRecord
    metrics: Metrics
    stain: StainRecord | None = Field(None, description="Where the pool came from another data set.")
    folds: list[FoldRule]
    slides: list[SlideCounts] = Field(min_length=1)

    @property
    def makings(self) -> tuple[object, ...]:
        return *super().makings, self.pool.terms

    @property
    def traits(self) -> dict[str, object]:
        return {"pool": self.pool.name}

    def resampled(self, resamples: int) -> dict[str, Resampled]:
        return resample(self.slides, resamples)

    def by_slide(self, metric: str) -> dict[str, float]:
        return dict(zip((slide.name for slide in self.slides), by_slide(self.slides, metric).tolist(), strict=True))

    def roster(self) -> str:
        return repr(sorted((slide.name, slide.case, slide.fold, slide.clean) for slide in self.slides))

    def truth(self) -> dict[str, dict[tuple[str, str], int]]:
        found: dict[str, dict[tuple[str, str], int]] = {}
        for slide in self.slides:
            for region, counts in (*slide.regions.items(), ("either", slide.curve or slide.point)):
                for name, cells in counts.cells.items() if counts else ():
                    found.setdefault(region, {})[slide.name, name] = cells
        return found

    def gap(self) -> str | None:
        folds = (self.protocol.model_extra or {}).get("folds")
        present = {slide.name: slide.fold for slide in self.slides}
        if isinstance(folds, dict) and folds != present:
            if lost := sorted({*map(str, folds.values())} - {*present.values()}):
                return f"fold {', '.join(lost)} is missing."
            odd = sorted(name for name in folds | present if folds.get(name) != present.get(name))
            return f"its slides are not its protocol's: {some(odd)}."
        gaps = [f"{slide.name} ({slide.unscored_cells})" for slide in self.slides if slide.unscored_cells]
        return self.incomplete or (f"cells of tissue are NaN in {', '.join(gaps)}." if gaps else None)

    @model_validator(mode="after")
    def _counts_are_possible(self) -> Self:
        if self.metrics.clean_fp.keys() != set(REGIONS):
            raise ValueError("metrics.clean_fp lacks a region")
        for slide in self.slides:
            if slide.regions.keys() != set(REGIONS):
                raise ValueError(f"slide {slide.name} lacks a region")
            for counts in (*slide.regions.values(), *filter(None, [slide.point])):
                for name, flagged in counts.flagged.items():
                    if flagged > counts.cells.get(name, 0):
                        raise ValueError(f"slide {slide.name} has more cells flagged than it has cells")
        if len({slide.name for slide in self.slides}) < len(self.slides):
            raise ValueError("a slide is listed twice")
        lengths = {fold.name: len(fold.thresholds) for fold in self.folds}
        for slide in self.slides:
            if (slide.curve is None) != (self.detector.output == "mask"):
                raise ValueError(
                    f"slide {slide.name} must have a curve if the output is scores, and none if it is a mask"
                )
            judged = slide.regions[SENSITIVITY_REGION].cells
            if slide.curve and any(slide.curve.cells.get(name, 0) < cells for name, cells in judged.items()):
                raise ValueError(f"slide {slide.name} has a curve that leaves out cells of its regions")
            if slide.curve and not slide.curve.is_possible(lengths.get(slide.fold)):
                raise ValueError(
                    f"slide {slide.name} has a curve that does not rise, threshold by threshold, to its cells"
                )
        return self
