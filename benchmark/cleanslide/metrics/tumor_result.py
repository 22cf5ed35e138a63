"""The tumour track's result file: one classifier on one experiment, with one seed."""

from typing import Literal, Self

import numpy as np
from pydantic import Field, model_validator

from cleanslide.errors import some
from cleanslide.metrics import roc
from cleanslide.metrics.bootstrap import share
from cleanslide.metrics.envelope import Envelope
from cleanslide.metrics.measures import Resampled
from cleanslide.metrics.tumor_measures import (
    SCORED,
    Confusion,
    Scored,
    SlidePatches,
    TumorMetrics,
    confusion,
    curves_of,
    in_split,
    resample_tumor,
)
from cleanslide.tumor_protocol import CLASSES, EXPERIMENTS, NORMAL, Experiment


class TumorResult(Envelope):
    """A cleanslide result of the tumour track: the metrics, and the counts that they are made from."""

    task: Literal["tumor"]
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

    def resampled(self, resamples: int) -> dict[str, Resampled]:
        return resample_tumor(self.slides, resamples)

    def roster(self) -> str:
        return repr(sorted((slide.name, slide.case, slide.split) for slide in self.slides))

    def truth(self) -> dict[str, dict[tuple[str, str], int]]:
        return {"patches": {(s.name, name): count for s in self.slides for name, count in s.patches.items()}}

    def by_slide(self, metric: str) -> dict[str, float]:
        """For the AUC, a slide's patches stand against all those of the other side."""
        part, _, name = metric.rpartition(".")
        slides = in_split(self.slides, "validation" if part == "validation" else "test")
        clean = np.array([slide.clean for slide in slides])
        flagged = share(*np.array([(sum(slide.flagged.values()), slide.total) for slide in slides]).T)
        values = np.where(clean, 1 - flagged, flagged)
        values[clean if name == "sensitivity" else ~clean if name == "specificity" else []] = np.nan
        if name == "auroc":
            negatives, positives = curves_of(slides)
            own = clean[:, None]
            values = roc.auroc(np.where(own, negatives, negatives.sum(0)), np.where(own, positives.sum(0), positives))
        return {} if part == "gap" else dict(zip((slide.name for slide in slides), values.tolist(), strict=True))

    def gap(self) -> str | None:
        stated, present = (self.protocol.model_extra or {}).get("splits"), {s.name: s.split for s in self.slides}
        wanted = {name: split for name, split in stated.items() if split != "train"} if isinstance(stated, dict) else {}
        odd = sorted(name for name in wanted | present if wanted.get(name) != present.get(name))
        return f"its slides are not its protocol's: {some(odd)}." if odd else self.incomplete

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
