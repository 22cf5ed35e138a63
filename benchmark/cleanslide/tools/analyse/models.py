"""Finds a finished study's fits in the cache, and measures how they differ between pools and between seeds."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

import numpy as np

from cleanslide.artifact.maps.inputs import Inputs, Place
from cleanslide.artifact.maps.scoring import window_seed
from cleanslide.artifact.plan import ArtifactTrial
from cleanslide.artifact.pools.layout import Layout
from cleanslide.artifact.pools.pool import PoolSpec
from cleanslide.artifact.result import Result
from cleanslide.artifact.run import ArtifactRun
from cleanslide.artifact.study import AnalysedPair, ArtifactStudy
from cleanslide.cache.store import Cache, Draft
from cleanslide.errors import BadInput, Problems
from cleanslide.execution.context import RunContext
from cleanslide.execution.plan import EntryTask, Plan, TaskContext, complete
from cleanslide.execution.tasks import plan_encoding
from cleanslide.results.run import RunRequest
from cleanslide.runtime import calls
from cleanslide.runtime.batches import shuffled
from cleanslide.runtime.detector import SCORE, Detector
from cleanslide.runtime.fitting import Fit
from cleanslide.tools.analyse.adapters import ADAPTER_FILE, Distance, Spectrum, compare_adapters
from cleanslide.userfiles import StrictModel

PATCHES = 32
GROUPS = {"rejected": "Patches that the baseline's method rejects", "shared": "Patches that both methods take"}


class Profile(StrictModel):
    """The profile of one group of held-out patches. Each figure is a mean over them."""

    group: str
    patches: int
    errors: dict[str, list[float]]  # By arm, for each seed.
    between_pools: list[float]  # For each block, the relative difference of the outputs at the same seed.
    between_seeds: list[float] | None  # The same between seeds on the same pool.


@dataclass(frozen=True)
class CompareFits(EntryTask):
    stage = "Tracing activations"
    fits: tuple[Fit, ...]
    places: tuple[Place, ...]
    groups: tuple[str, ...]

    @property
    def drives(self) -> Detector:
        return self.fits[0].detector

    def make(self, draft: Draft, context: TaskContext) -> None:
        detector, inputs = self.fits[0].detector, Inputs(self.fits[0].detector, "score", context.cache)
        models = {f"model{number}": (fit.entry.path / "model", False) for number, fit in enumerate(self.fits)}
        with calls.constructed(detector, context.settings, **models) as process:
            folders = [process.sandbox.paths[role] for role in models]
            found = [
                calls.compare_fits(
                    process, folders, inputs.windows([place]), [window_seed(0, place[0].identity, place[1])]
                )
                for place in self.places
            ]
            process.commit(SCORE)
        errors, differences = map(np.concatenate, zip(*found, strict=True))
        np.savez(draft.path / "traces.npz", errors=errors, differences=differences)


def held_out_patches(layouts: Sequence[Layout], baseline: PoolSpec, candidate: PoolSpec) -> dict[str, list[Place]]:
    """Returns at most 32 of the candidate's patches in each group."""
    groups: dict[str, list[Place]] = {name: [] for name in GROUPS}
    for layout in sorted(layouts, key=lambda layout: layout.slide.identity):
        taken = set(layout.patches(baseline.rule.tissue))
        for patch in candidate.patches(layout):
            groups["shared" if patch in taken else "rejected"].append((layout.slide, patch))
    return {name: shuffled(places, name)[:PATCHES] for name, places in groups.items()}


def plan_comparison(plan: Plan, fits: Sequence[Fit], groups: dict[str, list[Place]], cache: Cache) -> CompareFits:
    """The patches are shuffled, as all inputs to a detector are."""
    named = shuffled([(group, place) for group, places in groups.items() for place in places], "order")
    places = tuple(place for _, place in named)
    features = Inputs(fits[0].detector, "score", cache).requests((slide, [corner]) for slide, corner in places)
    described = [(slide.identity, slide.pixels.key, corner) for slide, corner in places]
    entry = cache.entry("traces", [fit.scoring_key for fit in fits], described)
    task = CompareFits(entry, tuple(fits), places, tuple(group for group, _ in named))
    plan.add(task, plan_encoding(plan, features).values(), goal="activations")
    return task


def profiles(tasks: Sequence[CompareFits], arms: tuple[str, str]) -> Iterator[Profile]:
    """Each task's fits are the baseline's seeds, and then the same seeds of the candidate."""
    traces = [dict(np.load(task.entry.path / "traces.npz")) for task in tasks]
    errors, differences = (np.concatenate([each[name] for each in traces]) for name in ("errors", "differences"))
    groups, seeds = np.concatenate([task.groups for task in tasks]), errors.shape[1] // 2
    same_pool = [(start + one, start + other) for start in (0, seeds) for one, other in combinations(range(seeds), 2)]
    for group in (group for group in GROUPS if group in groups):
        apart = differences[groups == group].mean(axis=0)
        yield Profile(
            group=group,
            patches=int((groups == group).sum()),
            errors=dict(zip(arms, errors[groups == group].mean(axis=0).reshape(2, seeds).tolist(), strict=True)),
            between_pools=np.mean([apart[seed, seeds + seed] for seed in range(seeds)], axis=0).tolist(),
            between_seeds=np.mean([apart[pair] for pair in same_pool], axis=0).tolist() if same_pool else None,
        )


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
