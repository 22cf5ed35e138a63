"""The result file: one arm with one seed."""

from typing import Any, Literal, Self

from pydantic import ConfigDict, Field, JsonValue, model_validator

from cleanslide.counts.records import FoldRule, SlideCounts
from cleanslide.metrics.measures import Metrics
from cleanslide.protocol import REGIONS, Origin, Output, TissueMethod
from cleanslide.userfiles import Strict

SCHEMA_VERSION = 1


class DatasetRecord(Strict):
    name: str
    digest: str
    origin: Origin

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

    @model_validator(mode="after")
    def _counts_are_possible(self) -> Self:
        if self.metrics.clean_fp.keys() != set(REGIONS):
            raise ValueError("metrics.clean_fp lacks a region")
        for slide in self.slides:
            if slide.regions.keys() != set(REGIONS):
                raise ValueError(f"slide {slide.name} lacks a region")
            for counts in slide.regions.values():
                if any(flagged > counts.cells.get(name, 0) for name, flagged in counts.flagged.items()):
                    raise ValueError(f"slide {slide.name} has more cells flagged than it has cells")
        return self


def result_schema() -> dict[str, Any]:
    """The JSON Schema of a result file."""
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **Result.model_json_schema()}
