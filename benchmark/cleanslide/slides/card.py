"""dataset.toml: what a data set says about itself."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from cleanslide.protocol import UNANNOTATED, Origin
from cleanslide.userfiles import Name, Strict

Channel = Annotated[int, Field(ge=0, le=255)]
Colour = tuple[Channel, Channel, Channel]

AIRAQC_COLOURS: dict[str, Colour] = {
    "focus": (255, 0, 0),
    "fold": (0, 255, 0),
    "pen": (255, 165, 0),
    "bubble": (255, 255, 0),
}


class Marking(Strict):
    """How masks show one class: by a colour, or by a grey value or palette index."""

    colour: Colour | None = None
    value: int | None = Field(None, ge=1, le=65535)

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        if self.colour is None and self.value is None:
            raise ValueError("give the class a colour or a value")
        return self


class Generator(Strict):
    """The parameters of a generated cohort, whose slides are made on first use."""

    seed: int = Field(ge=0)
    width_px: int = Field(4096, ge=2048, le=8192)
    height_px: int = Field(3072, ge=2048, le=8192)


class Card(Strict):
    name: Name | None = None
    description: str = ""
    origin: Origin = "real"
    licence: str = ""
    sources: list[str] = []
    clean_share: float = Field(0.0001, ge=0, lt=1)
    classes: dict[Name, Marking] = Field({}, max_length=250)
    generator: Generator | None = None

    @model_validator(mode="after")
    def _classes_can_be_told_apart(self) -> Self:
        markings = self.classes.values()
        keys = [*(name.lower() for name in self.classes), *(m.colour for m in markings), *(m.value for m in markings)]
        keys = [key for key in keys if key is not None]
        if len(set(keys)) < len(keys):
            raise ValueError("two classes have the same name, colour or value")
        if UNANNOTATED in keys:
            raise ValueError(f"'{UNANNOTATED}' cannot be a class: it is what the other cells are called")
        return self
