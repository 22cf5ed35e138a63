"""study.toml for the tumour track."""

from dataclasses import dataclass
from typing import Literal

from pydantic import Field, JsonValue

from cleanslide.tumor_protocol import EXPERIMENTS, Experiment, Patching
from cleanslide.userfiles import Name, Strict
from cleanslide.verdicts.design import BaseDesign, BaseStudy, Seeds


class ClassifierDesign(Strict):
    detector: str
    seeds: Seeds | None = None
    params: dict[str, JsonValue] = {}


class TumorDesign(BaseDesign):
    task: Literal["tumor"] = "tumor"
    experiments: list[Experiment] = Field([*EXPERIMENTS], min_length=1)  # type: ignore[list-item]
    patches: Patching = Field(default_factory=Patching)
    arms: dict[Name, ClassifierDesign] = {}


def arm_on(name: str, experiment: int) -> str:
    return f"{name}-exp{experiment}"


@dataclass(frozen=True)
class TumorStudy(BaseStudy):
    design: TumorDesign

    def trials(self) -> dict[str, list[int]]:
        design = self.design
        return {
            arm_on(name, experiment): arm.seeds or design.seeds
            for name, arm in design.arms.items()
            for experiment in design.experiments
        }
