"""Finds a finished study's fits in the cache, and measures them."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from cleanslide.artifact.plan import ArtifactTrial
from cleanslide.artifact.result import Result
from cleanslide.artifact.run import ArtifactRun
from cleanslide.artifact.study import AnalysedPair, ArtifactStudy
from cleanslide.errors import BadInput, Problems
from cleanslide.execution.context import RunContext
from cleanslide.execution.plan import Plan, complete
from cleanslide.results.run import RunRequest
from cleanslide.tools.analyse.activations import Profile, held_out_patches, plan_comparison, profiles
from cleanslide.tools.analyse.adapters import ADAPTER_FILE, Distance, Spectrum, compare_adapters


@dataclass(frozen=True)
class ModelAnalysis:
    profiles: list[Profile]
    spectra: list[Spectrum]
    distances: list[Distance]
    notes: list[str]


def measure_models(
    study: ArtifactStudy, pair: AnalysedPair, results: Sequence[Result], out: Path, context: RunContext
) -> ModelAnalysis:
    """Measures every arm that has the same detector and data as the analysed pair."""
    trials, found = _finished_trials(study, pair, results, out, context), ModelAnalysis([], [], [], [])
    for fold in trials[0].cohort.dataset.folds:
        folders = {trial.goal: trial.fits[fold].entry.path / "model" for trial in trials}
        spectra, distances = compare_adapters(fold, {g: f for g, f in folders.items() if (f / ADAPTER_FILE).exists()})
        found.spectra.extend(spectra)
        found.distances.extend(distances)
    if not found.spectra:
        found.notes.append("The detector saves no LoRA adapters, so there are no spectra or distances.")
    if trials[0].loaded.capabilities.compares:
        found.profiles.extend(_profiles(pair, trials, context))
    else:
        found.notes.append("The detector has no compare_fits, so there is no activation profile.")
    return found


def _finished_trials(
    study: ArtifactStudy, pair: AnalysedPair, results: Sequence[Result], out: Path, context: RunContext
) -> list[ArtifactTrial]:
    run, problems = ArtifactRun(study, context), Problems()
    run.choose_arms(RunRequest(), problems)
    problems.raise_any()
    submission = next(arm.submission for arm in run.arms if arm.name == pair.baseline)
    run.arms = [arm for arm in run.arms if arm.submission == submission and not arm.test_on]
    run.preflight(problems)
    run.raise_failures()
    if not run.loaded[0].capabilities.saves:
        raise BadInput(f"{submission.label}: saves no fits, so there are none to look into. Give --figures-only.")
    run.prepare()
    stored, (_, trials) = {(each.arm, each.seed): each for each in results}, run.plan()
    for trial in trials:
        if not all(fit.entry.done for fit in trial.fits.values()):
            raise BadInput(
                f"{context.cache.root}: lacks the fits of {trial.goal}. Give the options that the study was run with, "
                "run it again, or give --figures-only."
            )
        result, now = stored.get((trial.loaded.arm.name, trial.seed)), trial.loaded.detector.identity()
        if not result or (result.dataset.digest, result.detector.digest) != (trial.cohort.dataset.digest, now):
            raise BadInput(f"{out}: has no result of {trial.goal} on today's data and detector. Run the study first.")
    return trials


def _profiles(pair: AnalysedPair, trials: Sequence[ArtifactTrial], context: RunContext) -> list[Profile]:
    old, new = (
        {each.seed: each for each in trials if each.loaded.arm.name == name} for name in (pair.baseline, pair.candidate)
    )
    if not (seeds := [seed for seed in old if seed in new]):
        raise BadInput(f"{pair.baseline} and {pair.candidate}: share no seed, so their activations cannot be compared.")
    plan, tasks, cohort = Plan(), [], trials[0].cohort
    for fold in cohort.dataset.folds:
        groups = held_out_patches(cohort.held_out(fold), old[seeds[0]].spec, new[seeds[0]].spec)
        if any(groups.values()):
            fits = [side[seed].fits[fold] for side in (old, new) for seed in seeds]
            tasks.append(plan_comparison(plan, fits, groups, context.cache))
    complete(context.executor, plan)
    return [*profiles(tasks, (pair.baseline, pair.candidate))] if tasks else []
