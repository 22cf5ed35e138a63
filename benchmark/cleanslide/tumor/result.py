"""The tumour track's result file: one classifier on one experiment, with one seed."""

import math
from typing import Literal, Self

from pydantic import Field, model_validator

from cleanslide.errors import shorten_list
from cleanslide.results.base import BaseResult
from cleanslide.tumor.metrics import (
    METRICS,
    SCORED,
    Confusion,
    PatchSample,
    Scored,
    SlidePatches,
    TumorMetrics,
    confusion,
    in_split,
)
from cleanslide.tumor.protocol import CLASSES, EXPERIMENTS, NORMAL, Experiment


class TumorResult(BaseResult):
    """A cleanslide result of the tumour track: the metrics, and the counts that they are made from."""

    task: Literal["tumor"]
    METRICS = METRICS
    experiment: Experiment
    training: dict[str, int] = Field(description="The training patches of each class.")
    threshold: float = Field(description="Picked on validation by Youden's J, and then frozen.")
    metrics: TumorMetrics
    confusion: dict[Scored, Confusion]
    thresholds: dict[Scored, list[float]] = Field(description="Falling. The slides' curves are counted at these.")
    slides: list[SlidePatches]

    @property
    def traits(self) -> dict[str, object]:
        return {"experiment": self.experiment}

    def sample(self, resamples: int) -> PatchSample:
        return PatchSample.resampled(self.slides, resamples)

    def slide_sample(self) -> PatchSample:
        return PatchSample.by_slide(self.slides)

    def declarations(self) -> dict[str, object]:
        return {"training": self.training}

    def slide_figures(self) -> dict[str, float]:
        return {f"the accuracy on {name}": x for name, x in self.by_slide("accuracy").items() if not math.isnan(x)}

    def slide_list(self) -> str:
        return repr(sorted((slide.name, slide.case, slide.split) for slide in self.slides))

    def truth(self) -> dict[str, dict[tuple[str, str], int]]:
        return {"patches": {(s.name, name): count for s in self.slides for name, count in s.patches.items()}}

    def incomplete_reason(self) -> str | None:
        stated, present = (self.protocol.model_extra or {}).get("splits"), {s.name: s.split for s in self.slides}
        wanted = {name: split for name, split in stated.items() if split != "train"} if isinstance(stated, dict) else {}
        odd = sorted(name for name in wanted | present if wanted.get(name) != present.get(name))
        return f"its slides are not its protocol's: {shorten_list(odd)}." if odd else self.incomplete

    @model_validator(mode="after")
    def _counts_are_possible(self) -> Self:
        if (self.protocol.model_extra or {}).get("experiment") != self.experiment:
            raise ValueError("its experiment is not its protocol's")
        if len({slide.name for slide in self.slides}) < len(self.slides):
            raise ValueError("a slide is listed twice")
        classes = {CLASSES[kind] for kind in (NORMAL, *EXPERIMENTS[self.experiment])}
        for slide in self.slides:
            if not (slide.patches.keys() <= classes and slide.is_possible(len(self.thresholds.get(slide.split, ())))):
                raise ValueError(f"slide {slide.name} has counts that this experiment cannot give")
        for split in SCORED:
            if len({slide.clean for slide in in_split(self.slides, split)}) < 2:
                raise ValueError(f"its {split} slides lack one side")
            if self.confusion.get(split) != confusion(self.slides, split):
                raise ValueError(f"confusion.{split} does not follow from the slides' counts")
        return self
