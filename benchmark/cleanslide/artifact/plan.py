"""Plans the artifact track's work: first each slide's layout, and then each arm's fits, maps and counts."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from math import prod

from cleanslide.artifact.cohort import Cohort, Cohorts
from cleanslide.artifact.counts import Declared, FoldEvaluation, SlideMap
from cleanslide.artifact.maps.scoring import ScoreSlides
from cleanslide.artifact.pools.layout import Layout
from cleanslide.artifact.pools.patch_stats import measure_patches
from cleanslide.artifact.pools.pool import Pool, PoolSpec, build_pool
from cleanslide.artifact.pools.records import measure_stain
from cleanslide.artifact.protocol import PATCH_MIN_TISSUE
from cleanslide.cache.store import Cache, Draft
from cleanslide.data.constants import WINDOW_PX
from cleanslide.data.tissue import entropy_size
from cleanslide.errors import BadInput, Problems
from cleanslide.execution.arms import Arm, LoadedArm, Trial
from cleanslide.execution.context import RunContext
from cleanslide.execution.disk import run_checked
from cleanslide.execution.plan import EntryTask, FeatureSizes, Plan, TaskContext
from cleanslide.execution.tasks import plan_scoring
from cleanslide.runtime.fitting import Fit


@dataclass(frozen=True)
class ArtifactArm(Arm):
    pool: str
    test_on: str | None = None


@dataclass(frozen=True)
class ArtifactTrial(Trial[ArtifactArm]):
    cohort: Cohort
    spec: PoolSpec
    pools: Mapping[str, Pool]  # By fold. It is empty for a detector without `fit`.
    fits: dict[str, Fit] = field(default_factory=dict)
    evaluations: list[FoldEvaluation] = field(default_factory=list)


@dataclass(frozen=True)
class FindTissue(EntryTask):
    stage = "Finding tissue"
    layout: Layout

    def make(self, draft: Draft, context: TaskContext) -> None:
        self.layout.make(draft)

    @property
    def memory_mb(self) -> float:
        return prod(entropy_size(self.layout.slide.pixels.slide)) * 40e-6 + super().memory_mb

    def disk_bytes(self, sizes: FeatureSizes) -> int:
        pixels = self.layout.slide.pixels
        return 0 if pixels.slide.vendor or pixels.decoded.done else 3 * prod(pixels.slide.levels[0])


@dataclass(frozen=True)
class MeasurePool(EntryTask):
    stage = "Measuring pools"
    layout: Layout

    def make(self, draft: Draft, context: TaskContext) -> None:
        measure_patches(self.layout, draft)


class MeasureStain(MeasurePool):
    stage = "Measuring stain"

    def make(self, draft: Draft, context: TaskContext) -> None:
        measure_stain(self.layout, draft)


def layout_plan(cohorts: Iterable[Cohort], with_pools: bool) -> Plan:
    plan = Plan()

    def found(layout: Layout) -> list[str]:
        return [plan.add(FindTissue(layout.entry, layout), goal=layout.slide.identity)]

    for cohort in cohorts:
        scored, pooled = cohort.layouts.values(), cohort.pooled.layouts.values()
        for layout in scored:
            found(layout)
        for layout in (each for each in pooled if with_pools and not each.slide.control):
            plan.add(MeasurePool(layout.stats, layout), found(layout), layout.slide.identity)
        for layout in (*scored, *pooled) if with_pools and cohort.fit_on else ():
            plan.add(MeasureStain(layout.stain, layout), found(layout), layout.slide.identity)
    return plan


def lay_out(cohorts: Collection[Cohort], context: RunContext, with_pools: bool) -> None:
    run_checked(layout_plan(cohorts, with_pools), context)
    for cohort in cohorts:
        if not any(layout.windows for layout in cohort.layouts.values()):
            raise BadInput(
                f"{cohort.dataset.path}: no slide has enough tissue for a window. Check the slides and 'mpp'."
            )


def _fold_pools(name: str, spec: PoolSpec, cohort: Cohort, problems: Problems) -> dict[str, Pool]:
    pools = {fold: build_pool(spec, cohort.training(fold)) for fold in cohort.dataset.folds}
    if empty := [fold for fold, pool in pools.items() if not pool.size]:
        margin = " with its margin" if spec.margin_px else ""
        where = ". No slide" if cohort.fit_on else f" for fold {', '.join(empty)}. No slide of another fold"
        problems.add(
            f"{cohort.pooled.dataset.path}: the pool '{name}' is empty{where} has a {WINDOW_PX} px patch at 10x that "
            f"is {PATCH_MIN_TISSUE:.0%} tissue, unannotated{margin}{' and free of ink' if spec.ink else ''}. "
            "Add slides, or check 'mpp'."
        )
    return pools


def plan_trials(
    arms: Sequence[LoadedArm[ArtifactArm]],
    cohorts: Cohorts,
    specs: Mapping[str, PoolSpec],
    cache: Cache,
    folds: Sequence[str] = (),
) -> tuple[Plan, list[ArtifactTrial]]:
    """`folds` limits the work to those folds."""
    problems, plan, trials, scoring = Problems(), Plan(), [], []
    pools, own = {}, {}
    for loaded in arms:
        arm, detector, cohort = loaded.arm, loaded.detector, cohorts[loaded.arm.test_on]
        spec = specs[arm.pool].for_detector(detector.manifest.supervised, detector.frame, cohort.pooled.dataset.types)
        if (key := (arm.pool, arm.test_on, spec.margin_px, spec.classes)) not in pools and loaded.capabilities.fits:
            pools[key] = _fold_pools(arm.pool, spec, cohort, problems)
        own[arm.name] = cohort, spec, pools[key] if loaded.capabilities.fits else {}
    problems.raise_any()
    for loaded, seed in ((each, seed) for each in arms for seed in each.arm.seeds):
        cohort, spec, by_fold = own[loaded.arm.name]
        trials.append(trial := ArtifactTrial(loaded, seed, cohort, spec, by_fold))
        for fold in folds or cohort.dataset.folds:
            fit = trial.fits[fold] = Fit.of(loaded.detector, loaded.capabilities, by_fold.get(fold), seed, cache)
            score = ScoreSlides.of(fit, cohort.held_out(fold), cache)
            maps = [*map(SlideMap, score.layouts, score.entries)]
            trial.evaluations.append(FoldEvaluation.of(fold, maps, Declared.of(loaded.detector.manifest), cache))
            scoring.append((score, trial.evaluations[-1], trial.goal))
    plan_scoring(plan, [score for score, *_ in scoring], cache)
    for score, evaluation, goal in scoring:
        plan.add(evaluation, [score.key], goal)
    return plan, trials
