"""detector.toml, the manifest that describes a submission."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, Field, JsonValue, StringConstraints, model_validator

from cleanslide.builtin import locate
from cleanslide.cache.digests import digest, slug
from cleanslide.data.constants import Output
from cleanslide.errors import BadInput, BadManifest
from cleanslide.tracks import DEFAULT_TRACK, TrackName, get_track
from cleanslide.userfiles import Name, StrictModel, read_toml

Identifier = Annotated[str, StringConstraints(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]
Use = Literal["fit", "score"]
Gigabytes = Annotated[float, Field(gt=0, le=1e4)]
Module = Annotated[str, StringConstraints(pattern=r"^[A-Za-z_]\w*(\.[A-Za-z_]\w*)*$")]
TypeName = Annotated[str, StringConstraints(to_lower=True, strip_whitespace=True, pattern=r"^\s*\w[\w -]{0,59}$")]
MAX_TYPES = 32
TileSize = Literal[32, 64, 128, 256, 512, 1024]


class Encoder(StrictModel):
    tile: TileSize = 256  # An artifact detector must state it. A classifier's encoders take whole patches.
    use: Literal["fit", "score", "both"] = Field("both", alias="for")


class Weights(StrictModel):
    """Where weights come from: the hub, a URL, a file beside the manifest, or the caller."""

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


class Preset(StrictModel):
    """A named variant of a detector. Any keys beyond these are parameters."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, JsonValue]

    weights: dict[Identifier, Weights] = {}
    encoders: dict[Identifier, Encoder] = {}
    training_data: list[str] | None = None
    gpu_memory_gb: Gigabytes | None = None


class TimeLimits(StrictModel):
    call_s: float = Field(600, gt=0, le=1e7)
    fit_s: float = Field(6 * 3600, gt=0, le=1e7)


class Manifest(StrictModel):
    name: Name
    task: TrackName = DEFAULT_TRACK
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
    supervised: bool = False
    classes: list[TypeName] = Field([], max_length=MAX_TYPES)
    threshold: float | None = None
    mpp: float | None = Field(None, ge=0.25, le=16)
    context_um: float = Field(0, ge=0, le=1024)
    depends: list[Identifier] = []
    default_preset: str | None = None
    params: dict[Identifier, JsonValue] = {}
    presets: dict[Name, Preset] = {}
    weights: dict[Identifier, Weights] = {}
    encoders: dict[Identifier, Encoder] = {}
    time_limits: TimeLimits = Field(default_factory=TimeLimits)

    @model_validator(mode="after")
    def _suits_its_task(self) -> Self:
        tiled = get_track(self.task).scores_windows
        for name, encoder in chain(self.encoders.items(), *(each.encoders.items() for each in self.presets.values())):
            if ("tile" in encoder.model_fields_set) != tiled:
                raise ValueError(f"encoders.{name}: the task '{self.task}' {'needs' if tiled else 'takes no'} 'tile'")
        if not tiled and self.output != "scores":
            raise ValueError(f"output must be 'scores' for the task '{self.task}'")
        if not tiled and (self.inputs or self.classes or self.threshold is not None):
            raise ValueError(f"the task '{self.task}' takes no supervised, classes, threshold, mpp or context_um")
        if len({*self.classes}) < len(self.classes):
            raise ValueError("classes: a type is named twice")
        if self.output == "mask" and self.threshold is not None:
            raise ValueError("a mask takes no threshold")
        return self

    @property
    def inputs(self) -> dict[str, Any]:
        """The keys that change what the detector is given, where they are not the defaults."""
        return self.model_dump(include={"supervised", "mpp", "context_um"}, exclude_defaults=True)


@dataclass(frozen=True)
class Submission:
    """A detector's folder and the preset that was asked for. Nothing has been fetched or hashed yet."""

    folder: Path
    manifest: Manifest
    preset: str | None
    overrides: Mapping[str, Any]
    base: Path  # The base of relative paths among the overrides.
    swept: tuple[str, ...] = ()  # The overrides that its arms are named for.

    @property
    def label(self) -> str:
        return self.manifest.name + (f":{self.preset}" if self.preset else "")

    @property
    def chosen(self) -> Preset:
        return self.manifest.presets[self.preset] if self.preset else Preset()

    @property
    def declared_weights(self) -> dict[str, Weights]:
        return self.manifest.weights | self.chosen.weights

    @property
    def arm_name(self) -> str:
        """The start of its arms' names. Different `--set` values give different names."""
        fixed = {key: value for key, value in self.overrides.items() if key not in self.swept}
        swept = (f"{key}-{value_name(self.overrides[key])}" for key in self.swept)
        return "-".join(filter(None, [self.manifest.name, self.preset, digest(fixed)[:6] if fixed else "", *swept]))


def value_name(value: object) -> str:
    """Returns a swept value as it stands in an arm's name."""
    text = value if isinstance(value, str) else json.dumps(value)
    return text if re.fullmatch(r"[\w.-]{1,30}", text) else slug(text[-24:] + " ")[:-6] + digest(value)[:6]


def find_submission(name: str | Path, overrides: Mapping[str, Any], base: Path = Path()) -> Submission:
    """`name` is a built-in name or a folder, optionally followed by `:preset`."""
    preset = None
    if isinstance(name, str) and ":" in name and not (base / name).exists():
        name, preset = name.rsplit(":", 1)
    path = locate(name, "detectors", "detector.toml", base)
    try:
        manifest = read_toml(path, Manifest)
    except BadInput as error:
        raise BadManifest(*error.problems) from None
    if not path.with_name("detector.py").is_file():
        raise BadManifest(f"{path.parent}: has no detector.py beside its detector.toml.")
    preset = preset or manifest.default_preset
    if preset and preset not in manifest.presets:
        raise BadInput(f"{path}: has no preset '{preset}'. Its presets: {', '.join(manifest.presets) or 'none'}.")
    return Submission(path.parent.resolve(), manifest, preset, overrides, base)
