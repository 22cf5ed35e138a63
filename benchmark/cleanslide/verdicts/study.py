"""study.toml: the data set, protocol, arms and criteria, all fixed before a run."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, JsonValue, model_validator

from cleanslide.builtin import locate
from cleanslide.cache.digests import file_digest
from cleanslide.metrics.result import Result
from cleanslide.protocol import PAPER_POOLS, PLAIN_POOLS, PoolRule, Protocol
from cleanslide.userfiles import Name, Strict, read_toml
from cleanslide.verdicts.criteria import Criterion, default_criteria
from cleanslide.verdicts.verdict import StudyRecord

DEFAULT_SEED = 42
Seeds = Annotated[list[Annotated[int, Field(ge=0, lt=2**32)]], Field(min_length=1)]


class ArmDesign(Strict):
    detector: str
    pool: str
    seeds: Seeds | None = None
    params: dict[str, JsonValue] = {}


class Comparison(Strict):
    baseline: str
    candidate: str
    criteria: list[str] | None = Field(None, min_length=1)


class Design(Strict):
    name: Name | None = None
    description: str = ""
    dataset: str
    fit_on: str | None = None  # Another data set. Without one, `dataset` is cross-validated.
    seeds: Seeds = [DEFAULT_SEED]
    protocol: Protocol = Field(default_factory=Protocol)
    pools: dict[Name, PoolRule] = {}
    arms: dict[Name, ArmDesign] = {}
    criteria: dict[Name, Criterion] = Field(default_factory=default_criteria, min_length=1)
    comparisons: list[Comparison] = []

    @property
    def pool_rules(self) -> dict[str, PoolRule]:
        return PLAIN_POOLS | PAPER_POOLS | self.pools

    def arms_on(self, pool: str) -> list[ArmDesign]:
        return [arm for arm in self.arms.values() if arm.pool == pool]

    def criteria_of(self, comparison: Comparison) -> dict[str, Criterion]:
        return {name: self.criteria[name] for name in comparison.criteria or self.criteria}

    @model_validator(mode="after")
    def _names_are_defined(self) -> Self:
        if taken := self.pools.keys() & PLAIN_POOLS:
            raise ValueError(f"the pool '{min(taken)}' is built in. Give yours another name")
        wanted = [("pool", arm.pool, [*self.pool_rules]) for arm in self.arms.values()]
        uncut = [name for name, rule in self.pool_rules.items() if not rule.size_of]
        wanted += [("uncut pool", rule.size_of, uncut) for rule in self.pool_rules.values() if rule.size_of]
        for comparison in self.comparisons:
            wanted += [("arm", name, [*self.arms]) for name in (comparison.baseline, comparison.candidate)]
            wanted += [("criterion", name, [*self.criteria]) for name in comparison.criteria or ()]
        if unknown := [
            f"no {kind} '{name}' among {', '.join(known)}" for kind, name, known in wanted if name not in known
        ]:
            raise ValueError("; ".join(dict.fromkeys(unknown)))
        return self


@dataclass(frozen=True)
class Study:
    design: Design
    folder: Path  # What its paths are relative to.
    record: StudyRecord | None  # None for a run that has no study file.

    def departures(self, *sides: Sequence[Result]) -> list[str]:
        """A verdict bears the study's digest, so it must say where its seeds were picked afterwards."""
        found = []
        for results in sides if self.record else ():
            name, pool, used = results[0].arm, results[0].pool.name, [result.seed for result in results]
            theirs = [self.design.arms[name]] if name in self.design.arms else self.design.arms_on(pool)
            fixed = {seed for arm in theirs for seed in arm.seeds or self.design.seeds} or set(self.design.seeds)
            if set(used) not in (fixed, {None}):
                found.append(f"{name} has the seeds {used}, not the study's {sorted(fixed)}.")
        return found


def read_study(name: str | Path) -> Study:
    path = locate(name, "leaderboards", "study.toml")
    design = read_toml(path, Design)
    named = design.name or (path.parent.resolve().name if path.name == "study.toml" else path.stem)
    return Study(design, path.parent, StudyRecord(name=named, digest=file_digest(path)))
