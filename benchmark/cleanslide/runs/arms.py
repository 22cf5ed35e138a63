"""Works out the arms and comparisons that a request stands for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, Protocol

from cleanslide.cache.digests import digest
from cleanslide.detection.detector import Submission, find_submission
from cleanslide.errors import BadInput, Problems
from cleanslide.protocol import PoolRule, TaskName
from cleanslide.verdicts.study import Comparison, Study

DEFAULT_POOL = "entropy"


class AnyArm(Protocol):
    """An arm of either task."""

    task: ClassVar[TaskName]

    @property
    def name(self) -> str: ...

    @property
    def submission(self) -> Submission: ...

    @property
    def seeds(self) -> tuple[int, ...]: ...


@dataclass(frozen=True)
class Arm:
    task: ClassVar[TaskName] = "artifact"
    name: str
    submission: Submission
    pool: str
    rule: PoolRule
    seeds: tuple[int, ...]
    test_on: str | None = None


@dataclass(frozen=True)
class Lineup:
    arms: list[Arm]
    comparisons: list[Comparison]
    label: str | None = None  # For anything but a study's own arms, all of them, on its own seeds.

    @property
    def trials(self) -> list[tuple[str, int]]:
        return [(arm.name, seed) for arm in self.arms for seed in arm.seeds]

    def keeping(self, arms: Sequence[Arm]) -> "Lineup":
        seeds = {arm.name: set(arm.seeds) for arm in arms}
        comparisons = [
            each
            for each in self.comparisons
            if all(name in seeds and seeds[name] >= set(each.seeds or ()) for name in each.arms)
        ]
        return Lineup(list(arms), comparisons, self.label)


def entrant_name(submission: Submission) -> str:
    variant = digest(submission.overrides)[:6] if submission.overrides else None
    return "-".join(filter(None, [submission.manifest.name, submission.preset, variant]))


def arm_name(entrant: str, pool: str, test_on: str | None) -> str:
    return f"{entrant}-{pool}" + (f"-on-{Path(test_on).name}" if test_on else "")


def study_lineup(study: Study, pools: Sequence[str], seeds: Sequence[int], problems: Problems) -> Lineup:
    design = study.design
    arms = []
    for pool in pools:
        if pool not in {arm.pool for arm in design.arms.values()}:
            problems.add(f"--pool {pool}: no arm of the study uses it. Add --detector to run one on it.")
    if not design.arms:
        problems.add(f"{study.folder}: the study has no [arms]. Add some, or give --detector.")
    for name, arm in design.arms.items():
        with problems.gather():
            if not pools or arm.pool in pools:
                submission = find_submission(arm.detector, arm.params, study.folder)
                chosen = _distinct(seeds or design.seeds_of(arm))
                arms.append(Arm(name, submission, arm.pool, design.pool_rules[arm.pool], chosen, arm.test_on))
    return Lineup(arms, design.comparisons, "custom" if pools or seeds else None).keeping(arms)


def entrant_lineup(
    study: Study, detector: str | Path, params: Mapping[str, Any], pools: Sequence[str], seeds: Sequence[int]
) -> Lineup:
    """A detector on the study's pools and seeds, held to each comparison that the study makes within one detector."""
    design = study.design
    pools = pools or [arm.pool for arm in design.arms.values()] or [*design.pools] or [DEFAULT_POOL]
    problems = Problems()
    for pool in pools:
        if pool not in design.pool_rules:
            problems.add(f"--pool {pool}: unknown. The pools are {', '.join(design.pool_rules)}.")
    with problems.gather():
        submission = find_submission(detector, params)
    problems.raise_any()
    entrant, arms = entrant_name(submission), []
    for pool in dict.fromkeys(pools):
        for test_on in dict.fromkeys([arm.test_on for arm in design.arms.values() if arm.pool == pool] or [None]):
            theirs = [seed for arm in design.arms_on(pool, test_on) for seed in design.seeds_of(arm)]
            chosen = _distinct(seeds or theirs or design.seeds)
            arms.append(
                Arm(arm_name(entrant, pool, test_on), submission, pool, design.pool_rules[pool], chosen, test_on)
            )
            _refuse_borrowed_name(arms[-1], study)
    if study.record is None:
        pairs = [Comparison(baseline=arms[0].name, candidate=arm.name) for arm in arms[1:]]
        return Lineup(arms, pairs, entrant)
    pairs = []
    for each in design.comparisons:
        compared = [design.arms[name] for name in each.arms]
        old, *via, new = (arm_name(entrant, arm.pool, arm.test_on) for arm in compared)
        # What was published is of the study's own detector.
        pair = each.model_copy(update={"baseline": old, "via": via, "candidate": new, "published": None})
        alike = all((arm.detector, arm.params) == (compared[0].detector, compared[0].params) for arm in compared)
        if alike and old != new and pair not in pairs:
            pairs.append(pair)
    return Lineup(arms, pairs, entrant).keeping(arms)


def _refuse_borrowed_name(arm: Arm, study: Study) -> None:
    if (taken := study.design.arms.get(arm.name)) is None:
        return
    theirs = replace(find_submission(taken.detector, taken.params, study.folder), base=arm.submission.base)
    if (theirs, taken.pool) != (arm.submission, arm.pool):
        raise BadInput(
            f"{arm.submission.folder / 'detector.toml'}: its results would take the place of the study's "
            f"'{arm.name}'. Rename the detector, or that arm."
        )


def _distinct(seeds: Sequence[int]) -> tuple[int, ...]:
    return tuple(dict.fromkeys(seeds))
