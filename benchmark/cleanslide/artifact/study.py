"""study.toml for the artifact track, which adds the protocol, pools, criteria and comparisons."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal, Self

from pydantic import Field, model_validator

from cleanslide.artifact.criteria.attribution import Ladder
from cleanslide.artifact.criteria.pairwise import PAPER_CRITERIA, RANKING_CRITERIA, Criterion
from cleanslide.artifact.protocol import PAPER_POOLS, PLAIN_POOLS, PoolRule, ProtocolOptions
from cleanslide.artifact.result import Result
from cleanslide.errors import BadInput
from cleanslide.results.study import ArmSpec, BaseStudy, Seeds
from cleanslide.userfiles import Name, StrictModel


class ArtifactArmSpec(ArmSpec):
    pool: str
    test_on: str | None = None  # Another data set, which is scored by one fit on the whole pool.


class Comparison(StrictModel):
    baseline: str
    candidate: str
    criteria: list[str] | None = Field(None, min_length=1)
    via: list[str] = []  # Further arms, for the criteria that take them.
    seeds: Seeds | None = None
    name: Name | None = None
    published: str | None = None

    @property
    def arms(self) -> list[str]:
        return [self.baseline, *self.via, self.candidate]


class AnalysedPair(StrictModel):
    baseline: str
    candidate: str


class ArtifactStudy(BaseStudy):
    task: Literal["artifact"] = "artifact"
    fit_on: str | None = None  # Another data set. Without one, `dataset` is cross-validated.
    protocol: ProtocolOptions = Field(default_factory=ProtocolOptions)
    pools: dict[Name, PoolRule] = {}
    arms: dict[Name, ArtifactArmSpec] = {}
    criteria: dict[Name, Criterion] = Field({}, min_length=1)
    comparisons: list[Comparison] = []
    analysis: AnalysedPair | None = None

    @property
    def pool_rules(self) -> dict[str, PoolRule]:
        return PLAIN_POOLS | PAPER_POOLS | self.pools

    def arms_on(self, pool: str, test_on: str | None) -> list[ArtifactArmSpec]:
        return [arm for arm in self.arms.values() if (arm.pool, arm.test_on) == (pool, test_on)]

    def arm_specs(self) -> Mapping[str, ArmSpec]:
        return self.arms

    def test_of(self, result: Result) -> str | None:
        """Returns the `test_on` that a result was made under, going by its arm's name."""
        if arm := self.arms.get(result.arm):
            return arm.test_on
        tests = [arm.test_on for arm in self.arms.values() if arm.test_on]
        ends = (name for name in tests if result.arm.endswith(f"-on-{Path(name).name}"))
        return next(ends, None) if result.pool.dataset else None

    def seeds_for(self, result: Result) -> set[int]:
        own = self.arms.get(result.arm)
        theirs = [own] if own else self.arms_on(result.pool.name, self.test_of(result))
        return {seed for arm in theirs for seed in self.seeds_of(arm)} or set(self.seeds)

    def seed_cautions(self, *sides: Sequence[Result]) -> list[str]:
        """A verdict carries the study's digest, so it must say if its seeds are not the ones that the study fixed."""
        found = []
        for results in sides if self.record else ():
            fixed, used = self.seeds_for(results[0]), sorted((each.seed for each in results), key=lambda s: s or 0)
            if set(used) not in (fixed, {None}):
                found.append(f"{results[0].arm} has the seeds {used}, not the study's {sorted(fixed)}.")
        return found

    @property
    def known_criteria(self) -> dict[str, Criterion]:
        return self.criteria or RANKING_CRITERIA | PAPER_CRITERIA

    def criteria_of(self, comparison: Comparison) -> dict[str, Criterion]:
        """It is empty if the study leaves the comparison to the default criteria."""
        return {name: self.known_criteria[name] for name in comparison.criteria or self.criteria}

    @model_validator(mode="after")
    def _names_are_defined(self) -> Self:
        wanted = [("pool", arm.pool, [*self.pool_rules]) for arm in self.arms.values()]
        uncut = [name for name, rule in self.pool_rules.items() if not rule.size_of]
        wanted += [("uncut pool", rule.size_of, uncut) for rule in self.pool_rules.values() if rule.size_of]
        for comparison in self.comparisons:
            wanted += [("arm", name, [*self.arms]) for name in comparison.arms]
            wanted += [("criterion", name, [*self.known_criteria]) for name in comparison.criteria or ()]
        named = [name for _, name in self.analysis or ()]
        wanted += [("arm", name, [*self.arms]) for name in named]
        if unknown := [
            f"no {kind} '{name}' among {', '.join(known)}" for kind, name, known in wanted if name not in known
        ]:
            raise ValueError("; ".join(dict.fromkeys(unknown)))
        for number, comparison in enumerate(self.comparisons, 1):
            if fault := self._fault_of(comparison):
                raise ValueError(f"comparison {number}: {fault}")
        pair = [self.arms[name] for _, name in self.analysis or ()]
        if any((arm.detector, arm.params, arm.test_on) != (pair[0].detector, pair[0].params, None) for arm in pair):
            raise ValueError("the arms of [analysis] must have one detector, and no test_on")
        return self

    def _fault_of(self, comparison: Comparison) -> str | None:
        arms = [self.arms[name] for name in comparison.arms]
        if len({arm.test_on for arm in arms}) > 1:
            return "its arms are tested on different data sets"
        if any(set(comparison.seeds or ()) - set(self.seeds_of(arm)) for arm in arms):
            return "not all its arms have its seeds"
        criteria = self.criteria_of(comparison)
        for name, criterion in criteria.items():
            fewest, most = criterion.vias
            if len(comparison.via) < fewest or 0 < most < len(comparison.via):
                return f"'{name}' takes {'one further arm' if most == 1 else 'further arms'}, in 'via'"
            pools = [arm.pool for arm in arms]
            if isinstance(criterion, Ladder) and (criterion.step_to not in pools[1:] or len({*pools}) < len(pools)):
                return f"'{name}' needs arms on different pools, with a step to '{criterion.step_to}'"
        if comparison.via and criteria and not any(criterion.vias[1] for criterion in criteria.values()):
            return "none of its criteria takes the arms in 'via'"
        return None


def artifact_study(study: BaseStudy) -> ArtifactStudy:
    """For the commands that only this track has."""
    if not isinstance(study, ArtifactStudy):
        raise BadInput(f"{study.file}: is a study for the task '{study.task}', and this command is for 'artifact'.")
    return study
