"""The result file: one arm with one seed."""

from typing import Any, Literal, Self

from pydantic import ConfigDict, Field, JsonValue, model_validator

from cleanslide.counts.records import FoldRule, SlideCounts
from cleanslide.errors import some
from cleanslide.metrics.measures import Metrics
from cleanslide.protocol import REGIONS, Origin, Output, TissueMethod
from cleanslide.userfiles import Strict

SCHEMA_VERSION = 1


class DatasetRecord(Strict):
    name: str
    digest: str
    origin: Origin
    drawn_from: list[str] = Field([], description="Collections that its slides are part of, such as TCGA.")

    @property
    def label(self) -> str:
        """Results on made-up data say so wherever they are shown."""
        return self.name if self.origin == "real" else f"{self.name} ({self.origin})"


class ProtocolRecord(Strict):
    """The other keys are what the digest is taken of: the protocol's numbers, and each slide's fold."""

    model_config = ConfigDict(extra="allow")

    digest: str


class DetectorRecord(Strict):
    name: str
    digest: str
    code_digest: str | None = Field(None, description="Of its folder alone, so the same on every machine.")
    preset: str | None = None
    params: dict[str, JsonValue] = {}
    weights: dict[str, str] = Field({}, description="The digest of each.")
    output: Output
    version: str | None = None
    licence: str | None = None
    source: str | None = None
    commit: str | None = None
    container: str | None = None
    training_data: list[str] = []

    @property
    def label(self) -> str:
        return self.name + (f":{self.preset}" if self.preset else "")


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


class Hardware(Strict):
    system: str
    processor: str
    cores: int
    gpus: list[str]


class Provenance(Strict):
    runtime: str = Field(description="'process', 'apptainer', or 'supplied' for maps made elsewhere.")
    runtime_version: str | None = None
    image_digest: str | None = Field(None, description="For a SIF file, its SHA-256.")
    host_python: bool = Field(False, description="The container used the host's Python and packages.")
    precision: str | None = None
    versions: dict[str, str]
    detector_versions: dict[str, str] = Field(description="The libraries that the detector imported.")
    hardware: list[Hardware]
    seconds: dict[str, float] = Field(description="By stage, as first computed. Arms share their encoding.")
    peak_memory_mb: float | None = Field(description="Of the detector's process.")


class Result(Strict):
    """A cleanslide result: the metrics of one arm and seed, and the counts that they are made from."""

    schema_version: Literal[1]
    task: Literal["artifact"]
    arm: str
    dataset: DatasetRecord
    protocol: ProtocolRecord
    detector: DetectorRecord
    pool: PoolRecord
    seed: int | None = Field(description="Null for supplied maps.")
    incomplete: str | None = Field(description="Why the result cannot be ranked or compared; null if it can.")
    notes: list[str]
    metrics: Metrics
    stain: StainRecord | None = Field(None, description="Where the pool came from another data set.")
    folds: list[FoldRule]
    slides: list[SlideCounts] = Field(min_length=1)
    provenance: Provenance

    @property
    def makings(self) -> tuple[object, ...]:
        """What the seeds of one arm share. The first two are what comparable results do."""
        return self.dataset.digest, self.protocol.digest, self.detector.digest, self.pool.terms

    def gap(self) -> str | None:
        """Why it cannot be ranked or compared, by its own word or by its counts."""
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
            if slide.curve and not slide.curve.is_possible(lengths.get(slide.fold)):
                raise ValueError(
                    f"slide {slide.name} has a curve that does not rise, threshold by threshold, to its cells"
                )
        return self


def result_schema() -> dict[str, Any]:
    """The JSON Schema of a result file."""
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **Result.model_json_schema()}
