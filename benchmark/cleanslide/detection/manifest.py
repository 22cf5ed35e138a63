"""detector.toml: what a submission says about itself."""

from itertools import chain
from typing import Annotated, Literal, Self

from pydantic import ConfigDict, Field, JsonValue, StringConstraints, model_validator

from cleanslide.protocol import Output, TaskName
from cleanslide.userfiles import Name, Strict

Identifier = Annotated[str, StringConstraints(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]
Use = Literal["fit", "score"]
Gigabytes = Annotated[float, Field(gt=0, le=1e4)]
Module = Annotated[str, StringConstraints(pattern=r"^[A-Za-z_]\w*(\.[A-Za-z_]\w*)*$")]
TileSize = Literal[32, 64, 128, 256, 512, 1024]


class Encoder(Strict):
    tile: TileSize = 256  # An artifact detector must state it. A classifier's encoders take whole patches.
    use: Literal["fit", "score", "both"] = Field("both", alias="for")


class Weights(Strict):
    """A file, folder or whole repository on the hub; a URL; a file beside the manifest; or the caller's to give."""

    hub: str | None = None
    revision: str | None = Field(None, pattern=r"^([0-9a-f]{40}|unpinned)$")
    url: str | None = Field(None, pattern=r"^https?://")
    sha256: str | None = Field(None, pattern=r"^[0-9a-f]{64}$")
    file: str | None = None
    folder: str | None = None
    optional: Literal[True] | None = None

    @model_validator(mode="after")
    def _is_pinned(self) -> Self:
        given = set(self.model_dump(exclude_none=True))
        on_the_hub = given >= {"hub", "revision"} and given - {"hub", "revision"} in (set(), {"file"}, {"folder"})
        if not on_the_hub and given not in ({"url", "sha256"}, {"file"}, {"optional"}):
            raise ValueError(
                "give 'hub' with its commit as 'revision', or 'url' with 'sha256', or 'file' or 'optional' alone"
            )
        return self


class Preset(Strict):
    """Its other keys are parameters."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, JsonValue]

    weights: dict[Identifier, Weights] = {}
    encoders: dict[Identifier, Encoder] = {}
    training_data: list[str] | None = None
    gpu_memory_gb: Gigabytes | None = None


class TimeLimits(Strict):
    call_s: float = Field(600, gt=0, le=1e7)
    fit_s: float = Field(6 * 3600, gt=0, le=1e7)


class Manifest(Strict):
    name: Name
    task: TaskName = "artifact"
    description: str = ""
    version: str | None = None
    licence: str | None = None
    source: str | None = None
    commit: str | None = None
    container: str | None = None
    stock_image: Literal["numpy", "gpu"] = "numpy"
    gpu: Literal["never", "optional", "required"] = "optional"
    gpu_memory_gb: Gigabytes | None = None
    tuner: bool = False
    preload: list[Module] = []
    training_data: list[str] = []
    precision: str | None = None
    output: Output = "scores"
    depends: list[Identifier] = []
    default_preset: str | None = None
    params: dict[Identifier, JsonValue] = {}
    presets: dict[Name, Preset] = {}
    weights: dict[Identifier, Weights] = {}
    encoders: dict[Identifier, Encoder] = {}
    time_limits: TimeLimits = Field(default_factory=TimeLimits)

    @model_validator(mode="after")
    def _suits_its_task(self) -> Self:
        for name, encoder in chain(self.encoders.items(), *(each.encoders.items() for each in self.presets.values())):
            if ("tile" in encoder.model_fields_set) != (self.task == "artifact"):
                raise ValueError(f"encoders.{name}: 'tile' is needed for the task 'artifact', and for no other")
        if self.task == "tumor" and self.output != "scores":
            raise ValueError("a classifier's output is 'scores'")
        return self
