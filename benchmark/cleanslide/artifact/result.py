"""The artifact track's result file: one arm with one seed."""

from collections.abc import Sequence
from itertools import product
from operator import le
from typing import Literal, Self

from pydantic import Field, model_validator

from cleanslide.artifact.metrics import CLEAR_SPACE_FP, METRICS, CellSample, Metrics, clean_fp_counts
from cleanslide.artifact.protocol import PRIMARY_REGION, REGIONS, SENSITIVITY_REGION, ProtocolName
from cleanslide.artifact.slide_counts import FoldRule, SlideCounts
from cleanslide.data.constants import UNANNOTATED, TissueMethod
from cleanslide.errors import shorten_list
from cleanslide.results.base import BaseResult, DatasetRecord, ProtocolRecord
from cleanslide.userfiles import StrictModel

INJECTOR = "cleanslide injector"  # In a detector's training data.


class ArtifactProtocolRecord(ProtocolRecord):
    """The other keys hold what the digest is taken of: the protocol's numbers, and each slide's fold."""

    name: ProtocolName = "paper"

    @property
    def label(self) -> str:
        return "paper's protocol" if self.name == "paper" else "standard protocol"

    @property
    def allowed_types(self) -> list[str] | None:
        """The only types that may be ranked, if the data set's card names them."""
        types = (self.model_extra or {}).get("ranked_types")
        return types if isinstance(types, list) else None

    @model_validator(mode="after")
    def _name_fits_the_numbers(self) -> Self:
        if self.model_extra and ("tissue" in self.model_extra) != (self.name == "standard"):
            raise ValueError(f"its numbers are not those of the {self.label}")
        return self


class PoolSize(StrictModel):
    patches: int
    clear_space: float
    inked: int = Field(0, description="Patches that were left out for their ink.")
    annotated: int = Field(
        0, description="Patches with a mark, for a supervised detector. Clear space leaves them out."
    )


class PoolRecord(StrictModel):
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
    def fingerprint(self) -> tuple[object, ...]:
        """Two pools of one data set and protocol hold the same patches if these agree."""
        return self.tissue, self.balance, self.ink, self.inputs


class StainRecord(StrictModel):
    """Each slide's Mahalanobis distance from the pool, in mean optical density."""

    slides: dict[str, float]
    training: dict[str, float]


class Result(BaseResult):
    """A cleanslide result: the metrics of one arm and seed, and the counts that they are made from."""

    task: Literal["artifact"]
    METRICS = METRICS
    protocol: ArtifactProtocolRecord
    pool: PoolRecord
    metrics: Metrics
    stain: StainRecord | None = Field(None, description="Where the pool came from another data set.")
    folds: list[FoldRule]
    slides: list[SlideCounts] = Field(min_length=1)

    @property
    def fingerprint(self) -> tuple[object, ...]:
        return *super().fingerprint, self.pool.fingerprint

    def sample(self, resamples: int) -> CellSample:
        return CellSample.resampled(self.slides, self.protocol.name, resamples, self.protocol.allowed_types)

    def slide_sample(self) -> CellSample:
        return CellSample.by_slide(self.slides, self.protocol.name, self.protocol.allowed_types)

    def uncounted(self) -> list[str]:
        counted = all(slide.clear and slide.annotated is not None for slide in self.slides)
        return [] if counted else ["ranked_share.*", "*fp.clear_space", "*fp.dense", CLEAR_SPACE_FP]

    def columns(self) -> dict[str, object]:
        pool = {f"pool.{name}": getattr(self.pool.whole, name, None) for name in ("patches", "clear_space")}
        return {"protocol.name": self.protocol.name, **pool}

    def declarations(self) -> dict[str, object]:
        return {f"pool.{name}": value for name, value in self.pool.model_dump(exclude={"folds", "whole"}).items()}

    def fold_figures(self) -> dict[str, float | None]:
        found = {}
        for fold, region in product(sorted({slide.fold for slide in self.slides}), REGIONS):
            part, whole = clean_fp_counts([slide for slide in self.slides if slide.fold == fold], region)
            found[f"clean_fp.{region} in fold {fold}"] = part.sum() / whole.sum() if whole.any() else None
        return found

    def slide_figures(self) -> dict[str, float]:
        found = {
            f"the flagged share of {slide.name}'s {name} region": region.total_flagged / region.total
            for slide in self.slides
            for name, region in slide.regions.items()
            if region.total
        }
        distances = self.stain.training | self.stain.slides if self.stain else {}
        found |= {f"the stain distance of {name}": distance for name, distance in distances.items()}
        return found | ({"the pool's clear space": self.pool.whole.clear_space} if self.pool.whole else {})

    @property
    def traits(self) -> dict[str, object]:
        return {"pool": self.pool.name}

    @property
    def learning(self) -> str:
        detector = self.detector
        fitted = detector.cross_validated or self.pool.folds
        return "supervised" if detector.supervised else "one-class" if fitted else "pretrained"

    def missing_types(self, ranked: Sequence[str]) -> list[str]:
        """Returns the ranked types that a specialist does not look for."""
        return [name for name in ranked if self.detector.classes and name not in self.detector.classes]

    @property
    def knows_the_injector(self) -> bool:
        return self.dataset.origin != "real" and any(INJECTOR in data.lower() for data in self.detector.training_data)

    def unranked(self) -> tuple[str, str] | None:
        if self.knows_the_injector:
            return "knows the injector", "it was trained on artifacts from the injector that made these"
        if self.detector.classes and (missing := self.missing_types(self.sample(0).ranked)):
            return "specialist", f"it does not look for {', '.join(missing)}, and is ranked only by type"
        return None

    def slide_list(self) -> str:
        return repr(sorted((slide.name, slide.case, slide.fold, slide.clean) for slide in self.slides))

    def truth(self) -> dict[str, dict[tuple[str, str], int]]:
        found: dict[str, dict[tuple[str, str], int]] = {}
        for slide in self.slides:
            regions = {str(region): counts.cells for region, counts in slide.regions.items()}
            for region, by_class in (regions | {"ranked": slide.ranked, "annotated": slide.annotated or {}}).items():
                for name, cells in by_class.items():
                    found.setdefault(region, {})[slide.name, name] = cells
        return found

    def incomplete_reason(self) -> str | None:
        folds = (self.protocol.model_extra or {}).get("folds")
        present = {slide.name: slide.fold for slide in self.slides}
        if isinstance(folds, dict) and folds != present:
            if lost := sorted({*map(str, folds.values())} - {*present.values()}):
                return f"fold {', '.join(lost)} is missing."
            odd = sorted(name for name in folds | present if folds.get(name) != present.get(name))
            return f"its slides are not its protocol's: {shorten_list(odd)}."
        gaps = [f"{slide.name} ({slide.unscored_cells})" for slide in self.slides if slide.unscored_cells]
        return self.incomplete or (f"cells of tissue are NaN in {', '.join(gaps)}." if gaps else None)

    @model_validator(mode="after")
    def _counts_are_possible(self) -> Self:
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
            if not _parts_fit(slide):
                raise ValueError(
                    f"slide {slide.name} has counts of clear space, annotation or types that its cells rule out"
                )
        return self


def _parts_fit(slide: SlideCounts) -> bool:
    if slide.ranked and UNANNOTATED not in slide.ranked:
        return False
    types = slide.ranked.keys() - {UNANNOTATED}
    if slide.annotated is not None and any(slide.ranked[name] > slide.annotated.get(name, 0) for name in types):
        return False
    region, steps = slide.regions[PRIMARY_REGION], slide.steps
    pairs = [([0, *part], steps.get(name.rpartition("@")[0], [])) for name, part in (slide.by_strength or {}).items()]
    pairs += [([sum(row.values())], [slide.ranked.get(name, 0)]) for name, row in (slide.confusion or {}).items()]
    if slide.point and slide.curve and slide.point.cells != slide.curve.cells:
        return False
    if slide.clear:
        pairs += [
            ([0, *slide.clear.at_or_above, slide.clear.cells], steps.get(UNANNOTATED, [])),
            ([0, *slide.clear.rule], [0, region.false_positives, region.total - region.annotated]),
        ]
    return all(len(part) == len(whole) and part == sorted(part) and all(map(le, part, whole)) for part, whole in pairs)
