"""Plans the detectors' part of a study, once the slides' layouts are known."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Generic

from typing_extensions import TypeVar

from cleanslide.cache.store import Cache
from cleanslide.counts.judging import Judgement, SlideMap
from cleanslide.detection.calls import Abilities
from cleanslide.detection.detector import Detector
from cleanslide.detection.fitting import Fit
from cleanslide.detection.order import batches
from cleanslide.detection.tiles import TileStore
from cleanslide.errors import Problems
from cleanslide.maps.scoring import map_entry
from cleanslide.pools.boxes import distinct_tiles
from cleanslide.pools.layout import Layout
from cleanslide.pools.pool import Picking, Pool, build_pool
from cleanslide.protocol import PATCH_MIN_TISSUE, WINDOW_PX
from cleanslide.runs.arms import AnyArm, Arm
from cleanslide.runs.cohort import Cohort, Cohorts
from cleanslide.runs.plan import Plan
from cleanslide.runs.tasks import Count, Encode, FitModel, Score
from cleanslide.slides.dataset import LabelledSlide
from cleanslide.slides.reader import Corner

_SLIDES_AN_ENCODE = 4

A = TypeVar("A", bound=AnyArm, default=Arm)


@dataclass(frozen=True)
class Entrant(Generic[A]):
    """An arm whose detector has been found, fetched and imported."""

    arm: A
    detector: Detector
    abilities: Abilities


@dataclass(frozen=True)
class Trial:
    """An arm with one seed. It ends in one result."""

    entrant: Entrant
    seed: int
    cohort: Cohort
    picking: Picking
    pools: Mapping[str, Pool]  # By fold. Empty for a detector with no `fit`.
    judgements: list[Judgement]

    @property
    def goal(self) -> str:
        return trial_goal(self.entrant.arm.name, self.seed)


def trial_goal(arm: str, seed: int) -> str:
    return f"{arm}, seed {seed}"


def fold_pools(name: str, picking: Picking, cohort: Cohort, problems: Problems) -> dict[str, Pool]:
    pools = {fold: build_pool(picking, cohort.training(fold)) for fold in cohort.dataset.folds}
    if empty := [fold for fold, pool in pools.items() if not pool.size]:
        where = ". No slide" if cohort.fit_on else f" for fold {', '.join(empty)}. No slide of another fold"
        problems.add(
            f"{cohort.pooled.dataset.path}: the pool '{name}' is empty{where} has a {WINDOW_PX} px patch at 10x that "
            f"is {PATCH_MIN_TISSUE:.0%} tissue, unannotated{' and free of ink' if picking.ink else ''}. "
            "Add slides, or check 'mpp'."
        )
    return pools


def plan_detection(
    entrants: Sequence[Entrant], cohorts: Cohorts, pickings: Mapping[str, Picking], cache: Cache
) -> tuple[Plan, list[Trial]]:
    problems = Problems()
    fitted = dict.fromkeys((each.arm.pool, each.arm.test_on) for each in entrants if each.abilities.fits)
    made = {(pool, test): fold_pools(pool, pickings[pool], cohorts[test], problems) for pool, test in fitted}
    problems.raise_any()
    pools = [made[each.arm.pool, each.arm.test_on] if each.abilities.fits else {} for each in entrants]
    plan = Plan()
    encodes = _plan_encoding(plan, entrants, pools, cohorts, cache)
    trials = []
    for entrant, by_fold in zip(entrants, pools, strict=True):
        cohort = cohorts[entrant.arm.test_on]
        for seed in entrant.arm.seeds:
            trial = Trial(entrant, seed, cohort, pickings[entrant.arm.pool], by_fold, [])
            for fold in cohort.dataset.folds:
                fit = Fit.of(entrant.detector, entrant.abilities, by_fold.get(fold), seed, cache)
                held_out = tuple(cohort.held_out(fold))
                maps = [SlideMap(layout, map_entry(fit, layout, cache)) for layout in held_out]
                judgement = Judgement.of(fold, maps, entrant.detector.manifest.output, cache)
                score = Score(fit, held_out, tuple(each.entry for each in maps))
                plan.add(Count(judgement.entry, judgement), [_plan_scoring(plan, score, encodes)], trial.goal)
                trial.judgements.append(judgement)
            trials.append(trial)
    return plan, trials


_Encodes = dict[tuple[str, str, str], str]  # The task for each detector, encoder and slide.
_Boxes = dict[tuple[str, str], dict[LabelledSlide, set[Corner]]]  # Windows and patches, by detector and encoder.


def _plan_encoding(
    plan: Plan,
    entrants: Sequence[Entrant],
    pools: Sequence[Mapping[str, Pool]],
    cohorts: Cohorts,
    cache: Cache,
) -> _Encodes:
    """Each distinct tile once, for all the folds, pools and seeds that want it."""
    boxes: _Boxes = defaultdict(lambda: defaultdict(set))
    for entrant, by_fold in zip(entrants, pools, strict=True):
        for encoder in entrant.detector.encoders_for("score"):
            for layout in cohorts[entrant.arm.test_on].layouts.values():
                boxes[entrant.detector.key, encoder][layout.slide].update(layout.windows)
        for encoder in entrant.detector.encoders_for("fit"):
            for share in (share for pool in by_fold.values() for share in pool.shares):
                boxes[entrant.detector.key, encoder][share.slide].update(share.patches)
    return _plan_tiles(plan, {entrant.detector.key: entrant.detector for entrant in entrants}, boxes, cache)


def _plan_tiles(plan: Plan, detectors: Mapping[str, Detector], boxes: _Boxes, cache: Cache) -> _Encodes:
    encodes: _Encodes = {}
    for (key, encoder), by_slide in boxes.items():
        for slides in batches(sorted(by_slide, key=lambda slide: slide.name), _SLIDES_AN_ENCODE):
            stores = [TileStore.of(detectors[key], encoder, slide, cache) for slide in slides]
            wanted = tuple((store, distinct_tiles([*by_slide[store.slide]], store.tile_px)) for store in stores)
            task = plan.add(Encode(detectors[key], wanted))
            encodes |= {(key, encoder, slide.identity): task for slide in slides}
    return encodes


def plan_fit(plan: Plan, fit: Fit, cache: Cache, goal: str) -> None:
    """One fit, to be saved and not scored."""
    if fit.pool:
        detector, patches = fit.detector, {share.slide: set(share.patches) for share in fit.pool.shares}
        boxes = {(detector.key, name): patches for name in detector.encoders_for("fit")}
        plan.add(FitModel(fit.entry, fit), _plan_tiles(plan, {detector.key: detector}, boxes, cache).values(), goal)


def plan_windows(plan: Plan, fit: Fit, layouts: Sequence[Layout], cache: Cache) -> str:
    """Scores slides, each apart from the others, with a fit that is there."""
    detector, windows = fit.detector, {layout.slide: set(layout.windows) for layout in layouts}
    boxes = {(detector.key, name): windows for name in detector.encoders_for("score")}
    score = Score(fit, tuple(layouts), tuple(map_entry(fit, layout, cache) for layout in layouts), apart=True)
    return plan.add(score, _plan_tiles(plan, {detector.key: detector}, boxes, cache).values())


def _plan_scoring(plan: Plan, score: Score, encodes: _Encodes) -> str:
    fit, detector = score.fit, score.fit.detector
    trained_on = [share.slide.identity for share in fit.pool.shares] if fit.pool else []
    needs = [encodes[detector.key, encoder, slide] for encoder in detector.encoders_for("fit") for slide in trained_on]
    if fit.abilities.saves:
        needs = [plan.add(FitModel(fit.entry, fit), needs)]
    needs += [
        encodes[detector.key, name, each.slide.identity]
        for name in detector.encoders_for("score")
        for each in score.layouts
    ]
    return plan.add(score, needs)
