"""Works out the tumour track's arms, and plans their work."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar

from cleanslide.cache.store import Cache, Entry
from cleanslide.detection.detector import Detector, Submission, find_submission
from cleanslide.detection.fitting import Fit
from cleanslide.errors import BadInput, Problems
from cleanslide.patches.serving import Lessons, LessonServer, encoded_entry, serving_digest
from cleanslide.patches.store import Lot
from cleanslide.protocol import TaskName
from cleanslide.runs.arms import entrant_name
from cleanslide.runs.plan import Plan
from cleanslide.runs.planning import Entrant, trial_goal
from cleanslide.runs.tasks import FitModel
from cleanslide.runs.tumor.stock import Stock
from cleanslide.runs.tumor.tasks import Classify, EncodeLots
from cleanslide.tumor_protocol import EXPERIMENTS, SPLITS
from cleanslide.verdicts.tumor_study import TumorStudy, arm_on

_LOTS_AN_ENCODE = 48


@dataclass(frozen=True)
class TumorArm:
    """A classifier on one experiment."""

    task: ClassVar[TaskName] = "tumor"
    name: str
    submission: Submission
    experiment: int
    seeds: tuple[int, ...]


@dataclass(frozen=True)
class TumorTrial:
    entrant: Entrant[TumorArm]
    classify: Classify
    encoded: list[Entry]

    @property
    def goal(self) -> str:
        return trial_goal(self.entrant.arm.name, self.classify.fit.seed)


def tumor_arms(
    study: TumorStudy,
    detector: str | Path | None,
    params: Mapping[str, Any],
    experiments: Sequence[int],
    seeds: Sequence[int],
) -> list[TumorArm]:
    design, problems, named = study.design, Problems(), {}
    if unknown := set(experiments) - EXPERIMENTS.keys():
        raise BadInput(f"--experiment {min(unknown)}: the experiments are 1 to {len(EXPERIMENTS)}.")
    if detector is None and not design.arms:
        raise BadInput(f"{study.folder}: the study has no [arms]. Add some, or give --detector.")
    for name, arm in design.arms.items() if detector is None else ():
        with problems.gather():
            named[name] = find_submission(arm.detector, arm.params, study.folder), arm.seeds
    problems.raise_any()
    if detector is not None:
        name = entrant_name(submission := find_submission(detector, params))
        taken = design.arms.get(name)
        if taken and replace(find_submission(taken.detector, taken.params, study.folder), base=Path()) != submission:
            raise BadInput(f"{submission.folder}: its results would take the place of the study's '{name}'. Rename it.")
        named[name] = submission, None
    return [
        TumorArm(arm_on(name, number), submission, number, tuple(dict.fromkeys(seeds or own or design.seeds)))
        for number in dict.fromkeys(experiments or design.experiments)
        for name, (submission, own) in named.items()
    ]


def plan_trials(entrants: Sequence[Entrant[TumorArm]], stock: Stock, cache: Cache) -> tuple[Plan, list[TumorTrial]]:
    plan, trials = Plan(), []
    sets = {each.arm.name: [stock.lots(split, each.arm.experiment) for split in SPLITS] for each in entrants}
    wanted = {each.arm.name: _encodings(each, sets[each.arm.name], cache) for each in entrants}
    encodes = _plan_encoding(plan, entrants, wanted)
    for entrant in entrants:
        (train, validation, test), encoded = sets[entrant.arm.name], [entry for *_, entry in wanted[entrant.arm.name]]
        lessons = Lessons(train, validation) if entrant.abilities.fits else None
        for seed in entrant.arm.seeds:
            fit = Fit.of(entrant.detector, entrant.abilities, lessons, seed, cache, LessonServer)
            needs = [encodes[entry] for entry in encoded]
            needs += [plan.add(FitModel(fit.entry, fit), needs)] if entrant.abilities.saves else []
            scored = [[lot.key for lot in lots] for lots in (validation, test)]
            classify = Classify(cache.entry("maps", fit.entry.key, serving_digest(), scored), fit, validation, test)
            trials.append(trial := TumorTrial(entrant, classify, encoded))
            plan.add(classify, needs, trial.goal)
    return plan, trials


_Encoding = tuple[str, Lot, Entry]


def _encodings(entrant: Entrant[TumorArm], sets: Sequence[Sequence[Lot]], cache: Cache) -> list[_Encoding]:
    train, validation, test = sets
    detector, taught = entrant.detector, [*train, *validation] if entrant.abilities.fits else []
    pairs = [(name, lot) for name in detector.encoders_for("fit") for lot in taught]
    pairs += [(name, lot) for name in detector.encoders_for("score") for lot in (*validation, *test)]
    return [(name, lot, encoded_entry(detector, name, lot, cache)) for name, lot in dict.fromkeys(pairs)]


def _plan_encoding(
    plan: Plan, entrants: Sequence[Entrant[TumorArm]], wanted: Mapping[str, Sequence[_Encoding]]
) -> dict[Entry, str]:
    """Each patch once, for all the experiments and seeds that want it."""
    detectors: dict[str, Detector] = {entrant.detector.key: entrant.detector for entrant in entrants}
    merged: dict[str, set[_Encoding]] = defaultdict(set)
    for entrant in entrants:
        merged[entrant.detector.key].update(wanted[entrant.arm.name])
    encodes: dict[Entry, str] = {}
    for key, encodings in merged.items():
        # In the order of their digests, which says nothing of class or split.
        ordered, tasks = sorted(encodings, key=lambda each: each[2].key), math.ceil(len(encodings) / _LOTS_AN_ENCODE)
        for group in (ordered[first::tasks] for first in range(tasks)):
            task = plan.add(EncodeLots(detectors[key], tuple(group)))
            encodes |= {entry: task for *_, entry in group}
    return encodes
