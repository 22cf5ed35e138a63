"""Finds a finished study's fits in the cache, and measures them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from cleanslide.analysis.activations import Profile, held_out_patches, plan_comparison, profiles
from cleanslide.analysis.adapters import ADAPTER_FILE, Distance, Spectrum, compare_adapters
from cleanslide.detection.fitting import Fit
from cleanslide.errors import BadInput, Problems
from cleanslide.metrics.result import Result
from cleanslide.runs.arms import Lineup, study_lineup
from cleanslide.runs.opening import Opening, open_run
from cleanslide.runs.options import Workshop
from cleanslide.runs.plan import Plan, complete
from cleanslide.runs.planning import Trial, plan_detection
from cleanslide.runs.preparing import lay_out
from cleanslide.runs.request import Request
from cleanslide.verdicts.study import Analysed, Study


@dataclass(frozen=True)
class Models:
    profiles: list[Profile]
    spectra: list[Spectrum]
    distances: list[Distance]
    notes: list[str]


def measure_models(study: Study, pair: Analysed, results: Sequence[Result], out: Path, shop: Workshop) -> Models:
    """Of every arm that has the analysed pair's detector and data."""
    opened, trials = _finished_trials(study, pair, results, out, shop)
    fits = {
        trial.goal: {
            fold: Fit.of(trial.entrant.detector, trial.entrant.abilities, pool, trial.seed, shop.cache)
            for fold, pool in trial.pools.items()
        }
        for trial in trials
    }
    if gone := [goal for goal, by_fold in fits.items() if not all(fit.entry.done for fit in by_fold.values())]:
        raise BadInput(
            f"{shop.cache.root}: lacks the fits of {gone[0]}. Give the options that the study was run with, run it "
            "again, or give --figures-only."
        )
    found = Models([], [], [], [])
    for fold in opened.cohort.dataset.folds:
        folders = {goal: by_fold[fold].entry.path / "model" for goal, by_fold in fits.items()}
        spectra, distances = compare_adapters(fold, {g: f for g, f in folders.items() if (f / ADAPTER_FILE).exists()})
        found.spectra.extend(spectra)
        found.distances.extend(distances)
    if not found.spectra:
        found.notes.append("The detector saves no LoRA adapters, so there are no spectra or distances.")
    if trials[0].entrant.abilities.compares:
        found.profiles.extend(_profiles(pair, opened, trials, fits, shop))
    else:
        found.notes.append("The detector has no compare_fits, so there is no activation profile.")
    return found


def _finished_trials(
    study: Study, pair: Analysed, results: Sequence[Result], out: Path, shop: Workshop
) -> tuple[Opening, list[Trial]]:
    problems = Problems()
    arms = study_lineup(study, (), (), problems).arms
    problems.raise_any()
    model = next(arm for arm in arms if arm.name == pair.baseline)
    lineup = Lineup([arm for arm in arms if arm.submission == model.submission and not arm.test_on], [])
    opened = open_run(Request(study, lineup, problems), None, shop)
    for error in opened.failures.values():
        raise error
    if not opened.entrants[0].abilities.saves:
        raise BadInput(f"{model.submission.label}: saves no fits, so there are none to look into. Give --figures-only.")
    lay_out([opened.cohort], shop, with_pools=True)
    _, trials = plan_detection(opened.entrants, opened.cohorts, opened.pickings, shop.cache)
    stored = {(each.arm, each.seed): (each.dataset.digest, each.detector.digest) for each in results}
    for trial in trials:
        now = opened.cohort.dataset.digest, trial.entrant.detector.digest
        if stored.get((trial.entrant.arm.name, trial.seed)) != now:
            raise BadInput(f"{out}: has no result of {trial.goal} on today's data and detector. Run the study first.")
    return opened, trials


def _profiles(
    pair: Analysed, opened: Opening, trials: Sequence[Trial], fits: Mapping[str, Mapping[str, Fit]], shop: Workshop
) -> list[Profile]:
    old, new = (
        {trial.seed: trial for trial in trials if trial.entrant.arm.name == name}
        for name in (pair.baseline, pair.candidate)
    )
    if not (seeds := [seed for seed in old if seed in new]):
        raise BadInput(f"{pair.baseline} and {pair.candidate}: share no seed, so their activations cannot be compared.")
    plan, tasks = Plan(), []
    for fold in opened.cohort.dataset.folds:
        groups = held_out_patches(opened.cohort.held_out(fold), old[seeds[0]].picking, new[seeds[0]].picking)
        if any(groups.values()):
            compared = [fits[side[seed].goal][fold] for side in (old, new) for seed in seeds]
            tasks.append(plan_comparison(plan, compared, groups, shop.cache))
    complete(shop.executor, plan)
    return [*profiles(tasks, (pair.baseline, pair.candidate))] if tasks else []
