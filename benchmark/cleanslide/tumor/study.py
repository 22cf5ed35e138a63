"""study.toml for the tumour track, which adds the experiments and how patches are cut."""

from collections.abc import Mapping
from typing import Literal

from pydantic import Field

from cleanslide.results.study import ArmSpec, BaseStudy
from cleanslide.tumor.protocol import EXPERIMENTS, Experiment, Patching
from cleanslide.userfiles import Name


def experiment_suffix(experiment: int) -> str:
    return f"-exp{experiment}"


class TumorStudy(BaseStudy):
    task: Literal["tumor"] = "tumor"
    experiments: list[Experiment] = Field([*EXPERIMENTS], min_length=1)  # type: ignore[list-item]
    patches: Patching = Field(default_factory=Patching)
    arms: dict[Name, ArmSpec] = {}

    def arm_specs(self) -> Mapping[str, ArmSpec]:
        return {name + experiment_suffix(number): arm for name, arm in self.arms.items() for number in EXPERIMENTS}

    def trials(self) -> set[tuple[str, int]]:
        return {
            trial for trial in super().trials() if trial[0].endswith(tuple(map(experiment_suffix, self.experiments)))
        }
