"""What the result files of every track share, and the checks that their figures follow from their counts."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Final, Literal, Self

from pydantic import ConfigDict, Field, JsonValue

from cleanslide.cache.digests import digest
from cleanslide.data.constants import Origin, Output
from cleanslide.errors import BadInput
from cleanslide.results.bootstrap import RESAMPLES, Resampled
from cleanslide.results.metrics import MetricSet, MetricTable, Sample
from cleanslide.tracks import TrackName
from cleanslide.userfiles import StrictModel

SCHEMA_VERSION = 1
INTERVALS: Final = "dirichlet"
_ROUNDING = 1e-7
_SLACK = 0.02  # Processors round differently, so a generated slide's regions can differ by a few cells.


class DatasetRecord(StrictModel):
    name: str
    digest: str
    origin: Origin
    drawn_from: list[str] = Field([], description="Collections that its slides are part of, such as TCGA.")
    model_labelled: bool = Field(False, description="Its annotations were made by a model, and not by people.")

    @property
    def label(self) -> str:
        """Results on made-up data or a model's labels say so wherever they are shown."""
        marks = [*[self.origin] * (self.origin != "real"), *["model-labelled"] * self.model_labelled]
        return f"{self.name} ({', '.join(marks)})" if marks else self.name


class ProtocolRecord(StrictModel):
    """The other keys hold what the digest is taken of: the protocol's numbers, and each slide's fold or split."""

    model_config = ConfigDict(extra="allow")

    digest: str

    @property
    def label(self) -> str:
        return "protocol"


class DetectorRecord(StrictModel):
    name: str
    digest: str
    code_digest: str | None = Field(None, description="The digest of its code alone, without comments or docs.")
    preset: str | None = None
    params: dict[str, JsonValue] = {}
    weights: dict[str, str] = Field({}, description="The digest of each set of weights.")
    output: Output
    version: str | None = None
    licence: str | None = None
    source: str | None = None
    commit: str | None = None
    container: str | None = None
    training_data: list[str] = []
    supervised: bool = False
    classes: list[str] = Field([], description="The type of each of its maps, if it has maps by type.")
    threshold: float | None = Field(None, description="Its own operating point.")
    mpp: float | None = Field(None, description="The pixel size that it asks for, if it states one.")
    context_um: float = 0
    cross_validated: bool = Field(False, description="Supplied maps, each declared to be from a fit on other folds.")

    @property
    def label(self) -> str:
        return self.name + (f":{self.preset}" if self.preset else "")


class Hardware(StrictModel):
    system: str
    processor: str
    cores: int
    gpus: list[str]


class Provenance(StrictModel):
    runtime: str = Field(description="'process', 'apptainer', or 'supplied' for maps made elsewhere.")
    runtime_version: str | None = None
    image_digest: str | None = Field(None, description="For a SIF file, its SHA-256.")
    host_python: bool = Field(False, description="The container used the host's Python and packages.")
    precision: str | None = None
    versions: dict[str, str]
    detector_versions: dict[str, str] = Field(description="The libraries that the detector imported.")
    hardware: list[Hardware]
    seconds: dict[str, float] = Field(description="The time of each stage when it was first computed.")
    peak_memory_mb: float | None = Field(description="The peak memory of the detector's process.")


class BaseResult(StrictModel):
    METRICS: ClassVar[MetricTable]

    schema_version: Literal[1]
    task: TrackName
    arm: str
    dataset: DatasetRecord
    protocol: ProtocolRecord
    detector: DetectorRecord
    seed: int | None = Field(description="Null for supplied maps.")
    incomplete: str | None = Field(description="Why the result cannot be ranked or compared; null if it can.")
    notes: list[str]
    metrics: MetricSet
    intervals: Literal["percentile", "dirichlet"] = Field(
        "percentile", description="How its intervals were made. Percentile intervals are too narrow."
    )
    provenance: Provenance

    if TYPE_CHECKING:
        slides: Sequence[Any]  # Each track declares its own. All have a `name`.

    @property
    def comparison_key(self) -> tuple[str, str]:
        """Two results can be compared if this is the same for both."""
        return self.dataset.digest, self.protocol.digest

    @property
    def has_current_intervals(self) -> bool:
        return self.intervals == INTERVALS

    @property
    def fingerprint(self) -> tuple[object, ...]:
        """The seeds of one arm share this."""
        return *self.comparison_key, self.detector.digest

    @property
    @abstractmethod
    def traits(self) -> dict[str, object]:
        """What sets the arm apart, other than its detector."""

    @abstractmethod
    def sample(self, resamples: int) -> Sample:
        """Returns the counts with a row of weights for the data as they are, and one for each resample."""

    @abstractmethod
    def slide_sample(self) -> Sample:
        """Returns the counts with one row of weights for each slide, which picks out that slide."""

    @abstractmethod
    def slide_list(self) -> str:
        """Returns its slides, with their cases and folds or splits, as text to compare."""

    @abstractmethod
    def truth(self) -> dict[str, dict[tuple[str, str], int]]:
        """Returns the size of each slide and class, in each region. No detector can change these."""

    @abstractmethod
    def incomplete_reason(self) -> str | None:
        """Returns why it cannot be ranked or compared, going by its own statement and by its counts."""

    @abstractmethod
    def declarations(self) -> dict[str, object]:
        """Returns what it states about its training, which a rerun must repeat exactly."""

    @abstractmethod
    def slide_figures(self) -> dict[str, float]:
        """Returns figures of single slides, which a rerun must repeat within a wider tolerance than the metrics."""

    @property
    def learning(self) -> str | None:
        """What the detector learnt from, in a word, if the track has several kinds."""
        return None

    def unranked(self) -> tuple[str, str] | None:
        """Returns a mark and the reason, if it is complete but cannot be ranked with the others."""
        return None

    def fold_figures(self) -> dict[str, float | None]:
        """Returns figures that verdicts rest on, which a rerun must repeat as closely as the metrics."""
        return {}

    def uncounted(self) -> list[str]:
        """Returns patterns for the metrics that need counts which it does not hold."""
        return []

    def columns(self) -> dict[str, object]:
        """Returns the track's own columns for `load_results`."""
        return {}

    def resampled(self, resamples: int = RESAMPLES) -> dict[str, Resampled]:
        """Computes every metric from the counts."""
        return self.METRICS.resample(self.sample(resamples))

    def by_slide(self, metric: str) -> dict[str, float]:
        """Returns a metric's value on each slide, or NaN where the slide plays no part in it."""
        values = self.METRICS.compute(metric, self.slide_sample()).values.tolist()
        return dict(zip((slide.name for slide in self.slides), values, strict=True))

    def with_metrics(self, keep: bool = True) -> Self:
        """Works out from the counts the metrics that it lacks or, unless `keep` is set, all of them."""
        stated, names = self.metrics.by_name() if keep else {}, self.METRICS.names(self.sample(0))
        if stated.keys() >= {*names}:
            return self
        sample = self.sample(RESAMPLES)
        found = {name: stated.get(name) or self.METRICS.compute(name, sample).estimate() for name in names}
        return self.model_copy(update={"metrics": self.metrics.of(found | stated)})


def recounted(result: BaseResult, source: Path | str, intervals: bool = True) -> Mapping[str, Resampled]:
    """Computes each metric again, and refuses a result that states anything else."""
    found = result.resampled(RESAMPLES if intervals else 0)
    for name, stated in sorted(result.metrics.by_name().items()):
        if name not in found:
            raise BadInput(f"{source}: states {name}, but its own counts give no such metric. Run it again.")
        ours = found[name].estimate()
        for part in ("value", "n", "low", "high") if intervals and result.has_current_intervals else ("value", "n"):
            said, counted = getattr(stated, part), getattr(ours, part)
            if (said is None) != (counted is None) or abs((said or 0) - (counted or 0)) > _ROUNDING:
                what = name if part == "value" else f"{name}.{part}"
                raise BadInput(f"{source}: gives {what} as {said}, but its own counts give {counted}. Run it again.")
    if (described := result.protocol.model_extra) and digest(described) != result.protocol.digest:
        raise BadInput(f"{source}: its protocol's digest does not match the numbers and folds beside it. Run it again.")
    return found


class GroundTruth:
    """What a result was judged against. Its digests cover only the input files, not what the harness made of them."""

    def __init__(self, result: BaseResult) -> None:
        self._slides, self._truth = (result.slide_list(), result.dataset.origin), result.truth()

    def agrees(self, other: "GroundTruth") -> bool:
        pairs = [(ours, other._truth[region]) for region, ours in self._truth.items() if region in other._truth]
        counts = ((a.get(key, 0), b.get(key, 0)) for a, b in pairs if a != b for key in a.keys() | b.keys())
        return self._slides == other._slides and all(abs(a - b) <= 2 + _SLACK * max(a, b) for a, b in counts)


def same_slides(one: BaseResult, other: BaseResult) -> bool:
    return GroundTruth(one).agrees(GroundTruth(other))
