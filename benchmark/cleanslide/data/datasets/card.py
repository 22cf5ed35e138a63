"""dataset.toml, the card that describes a data set."""

import json
import re
from collections.abc import Mapping
from functools import partial
from typing import Annotated, Any, Literal, Self

from pydantic import Field, StringConstraints, model_validator

from cleanslide.data.constants import UNANNOTATED, Level, Origin
from cleanslide.data.injector import KINDS, STRENGTHS, Kind
from cleanslide.tracks import DEFAULT_TRACK, TrackName
from cleanslide.userfiles import Name, StrictModel

Channel = Annotated[int, Field(ge=0, le=255)]
Colour = tuple[Channel, Channel, Channel]
Tint = Annotated[float, Field(ge=0.25, le=4)]
GroupName = Annotated[str, StringConstraints(to_lower=True, strip_whitespace=True, min_length=1)]

MAX_CLASSES = 250
MIN_STRENGTH, MAX_STRENGTH, MAX_STRENGTHS = 0.01, 4, 20
Strength = Annotated[float, Field(ge=MIN_STRENGTH, le=MAX_STRENGTH)]
AIRAQC_COLOURS: dict[str, Colour] = {
    "focus": (255, 0, 0),
    "fold": (0, 255, 0),
    "pen": (255, 165, 0),
    "bubble": (255, 255, 0),
}


class ClassMarking(StrictModel):
    """How annotations show one class: by a colour, by a grey value or palette index, or by the names of groups."""

    colour: Colour | None = None
    value: int | None = Field(None, ge=1, le=65535)
    names: list[GroupName] | None = None

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        if self.colour is None and self.value is None and self.names is None:
            raise ValueError("give the class a colour, a value or names")
        return self


class Shapes(StrictModel):
    """The groups of shapes that mark no artifact."""

    exclusions: list[GroupName] = ["exclusion", "exclusions", "hole", "holes", "_2"]
    skip: list[GroupName] = ["tissue", "background", "glass", "normal", "clean", "roi", "region"]


class Folders(StrictModel):
    """Replaces slides.csv for a release that has one folder for each column, with the same file names in each."""

    slide: Name
    annotation: Name
    tissue: Name | None = None
    match: re.Pattern[str]
    count: int = Field(ge=1)
    mpp: float | None = Field(None, gt=0)

    def takes(self, filename: str) -> bool:
        return bool(self.match.fullmatch(filename))


class Download(StrictModel):
    host: Literal["gdc", "drive", "kaggle", "zenodo", "s3", "git"]
    id: str = Field("", pattern=r"^[\w/.-]*$")
    licence: str
    column: Literal["slide", "annotation", "tissue", "grandqc"] | None = None  # The column whose files it holds.
    files: list[str] = ["*"]  # Patterns for the files of a record that are wanted.
    api: str | None = None  # A mirror of GDC, Zenodo, S3 or GitHub.
    sums: str | None = None  # In a bucket, the file that `md5sum` wrote.

    @model_validator(mode="after")
    def _can_be_found(self) -> Self:
        if self.host != "gdc" and not self.id:
            raise ValueError(f"give the id of what {self.host} holds")
        return self


class Generator(StrictModel):
    """The parameters of a generated cohort, whose slides are made on first use."""

    seed: int = Field(ge=0)
    width_px: int = Field(4096, ge=2048, le=8192)
    height_px: int = Field(3072, ge=2048, le=8192)
    # These two imitate another centre: a factor on the optical density in R, G and B, and a scan at 5x.
    tint: tuple[Tint, Tint, Tint] | None = None
    mpp: Literal[2] | None = None


class Injector(StrictModel):
    """Makes a data set's slides on first use, by injecting artifacts into those of another."""

    source: str
    seed: int = Field(0, ge=0)
    kinds: list[Kind] = Field([*KINDS], min_length=1)
    strengths: list[Strength] = Field([*STRENGTHS], min_length=1, max_length=MAX_STRENGTHS)
    mixed: bool = True  # One copy holds every strength. Otherwise there is a copy for each.

    @property
    def choices(self) -> tuple[list[Kind], list[float]]:
        """The kinds and the strengths, each once and in a fixed order."""
        return [kind for kind in KINDS if kind in self.kinds], sorted({*self.strengths})


class Card(StrictModel):
    name: Name | None = None
    task: TrackName = DEFAULT_TRACK
    description: str = ""
    origin: Origin = "real"
    model_labelled: bool = False  # The annotations were made by a model, and not by people.
    licence: str = ""
    sources: list[str] = []
    drawn_from: list[Name] = []
    clean_share: float = Field(0.0001, ge=0, lt=1)
    classes: dict[Name, ClassMarking] = Field({}, max_length=MAX_CLASSES)
    ranked_types: list[GroupName] | None = Field(None, min_length=1)  # The only types that may be ranked.
    shapes: Shapes = Field(default_factory=Shapes)
    annotation_origin: Literal["slide", "bounds"] | None = None
    level: Level | None = None  # Overrides the study's.
    clean_slides: int | None = Field(None, ge=0)  # The number that its source reports.
    folders: Folders | None = None
    downloads: dict[Annotated[str, StringConstraints(pattern=r"^[\w-]+$")], Download] = {}
    generator: Generator | None = None
    injector: Injector | None = None
    _any_name: bool = False

    @property
    def takes_any_name(self) -> bool:
        """Whether, with no `classes`, every name of a shape is a class. Otherwise only artifacts' names are."""
        return self._any_name

    def with_any_name(self) -> Self:
        card = self.model_copy()
        card._any_name = True
        return card

    def annotation_settings(self, **options: Any) -> dict[str, Any]:
        """Returns the settings that decide how an annotation is read."""
        return self.model_dump(include={"classes", "shapes", "annotation_origin"}, **options)

    @model_validator(mode="after")
    def _classes_can_be_told_apart(self) -> Self:
        markings = self.classes.values()
        keys = [*(name.lower() for name in self.classes), *(m.colour for m in markings), *(m.value for m in markings)]
        keys += [alias for name, m in self.classes.items() for alias in {*(m.names or ())} - {name.lower()}]
        keys = [key for key in keys if key is not None]
        if len(set(keys)) < len(keys):
            raise ValueError("two classes have the same name, colour or value")
        if UNANNOTATED in keys:
            raise ValueError(f"'{UNANNOTATED}' cannot be a class: it is what the other cells are called")
        return self


def card_bytes(keys: Mapping[str, object], classes: Mapping[str, Mapping[str, object]]) -> bytes:
    """Returns a card as TOML. The values are text, numbers, booleans and lists, which JSON writes as TOML does."""
    text = partial(json.dumps, ensure_ascii=False)
    lines = [f"{key} = {text(value)}" for key, value in keys.items()]
    lines += [
        f"classes.{text(name)}.{key} = {text(x)}" for name, marking in classes.items() for key, x in marking.items()
    ]
    return "".join(f"{line}\n" for line in lines).encode()
