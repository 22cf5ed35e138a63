"""What the result files of every task share."""

from abc import abstractmethod
from typing import Literal

from pydantic import ConfigDict, Field, JsonValue

from cleanslide.metrics.measures import MetricSet, Resampled
from cleanslide.protocol import Origin, Output, TaskName
from cleanslide.userfiles import Strict

SCHEMA_VERSION = 1
_SLACK = 0.02  # Processors round differently, so a generated slide's regions are not the same to the cell.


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


class Envelope(Strict):
    schema_version: Literal[1]
    task: TaskName
    arm: str
    dataset: DatasetRecord
    protocol: ProtocolRecord
    detector: DetectorRecord
    seed: int | None = Field(description="Null for supplied maps.")
    incomplete: str | None = Field(description="Why the result cannot be ranked or compared; null if it can.")
    notes: list[str]
    metrics: MetricSet
    provenance: Provenance

    @property
    def makings(self) -> tuple[object, ...]:
        """What the seeds of one arm share. The first two are what comparable results do."""
        return self.dataset.digest, self.protocol.digest, self.detector.digest

    @property
    @abstractmethod
    def traits(self) -> dict[str, object]:
        """What names the arm, beside its detector."""

    @abstractmethod
    def resampled(self, resamples: int) -> dict[str, Resampled]:
        """Every metric, made again from the counts."""

    @abstractmethod
    def by_slide(self, metric: str) -> dict[str, float]:
        """NaN or absent where a slide has no say in the metric."""

    @abstractmethod
    def roster(self) -> str:
        """Its slides, and what is known of each."""

    @abstractmethod
    def truth(self) -> dict[str, dict[tuple[str, str], int]]:
        """For each region that it counts in, how much there is of each slide and class. No detector moves these."""

    @abstractmethod
    def gap(self) -> str | None:
        """Why it cannot be ranked or compared, by its own word or by its counts."""


class Ground:
    """What a result was judged against. Its digests cover only the inputs, and not what the harness made of them."""

    def __init__(self, result: Envelope) -> None:
        self._roster, self._truth = (result.roster(), result.dataset.origin), result.truth()

    def agrees(self, other: "Ground") -> bool:
        pairs = [(ours, other._truth[region]) for region, ours in self._truth.items() if region in other._truth]
        counts = ((a.get(key, 0), b.get(key, 0)) for a, b in pairs if a != b for key in a.keys() | b.keys())
        return self._roster == other._roster and all(abs(a - b) <= 2 + _SLACK * max(a, b) for a, b in counts)


def same_slides(one: Envelope, other: Envelope) -> bool:
    return Ground(one).agrees(Ground(other))
