"""What a run would do, without doing it."""

import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from cleanslide.cache.store import Cache
from cleanslide.errors import Problems
from cleanslide.phantom.cohort import AnyRecipe, read_recipes
from cleanslide.pools.boxes import pool_patches, scoring_windows
from cleanslide.pools.layout import Layout
from cleanslide.pools.pool import Picking
from cleanslide.protocol import MPP, TISSUE_METHODS, Protocol
from cleanslide.runs.cohort import Cohort
from cleanslide.runs.disk import Sizes, disk_bytes, tile_bytes
from cleanslide.runs.opening import open_run
from cleanslide.runs.options import Workshop, checked_options, workshop
from cleanslide.runs.plan import Plan
from cleanslide.runs.planning import Entrant, plan_detection
from cleanslide.runs.preparing import generation_plan, layout_plan, open_one
from cleanslide.runs.request import TumorRequest, read_request
from cleanslide.runs.tumor.planning import plan_trials
from cleanslide.runs.tumor.running import admitted
from cleanslide.runs.tumor.stock import extraction_plan
from cleanslide.slides.dataset import Dataset, LabelledSlide
from cleanslide.slides.listing import Listing
from cleanslide.slides.reader import Corner, Pixels
from cleanslide.slides.slide import Slide
from cleanslide.slides.truth import Truth


@dataclass(frozen=True)
class StageForecast:
    stage: str
    tasks: int
    cached: int  # Done, or not needed because what follows is done.
    on_gpu: int
    disk_bytes: int


@dataclass(frozen=True)
class Forecast:
    stages: list[StageForecast]
    cache: Path
    free_bytes: int
    notes: list[str]

    @property
    def disk_bytes(self) -> int:
        return sum(stage.disk_bytes for stage in self.stages)


class _Unsurveyed(Layout):
    """Stands in for a layout that is not made yet, as if the whole slide were clean tissue."""

    @cached_property
    def _corners(self) -> dict[str, tuple[Corner, ...]]:
        tissue = np.ones(self.slide.pixels.slide.grid, bool)
        patches = dict.fromkeys(TISSUE_METHODS, tuple(pool_patches(tissue, ~tissue)))
        return {"windows": tuple(scoring_windows(tissue))} | {str(method): found for method, found in patches.items()}


def dry_run(
    study: str | Path | None = None,
    *,
    out: str | Path | None = None,
    dataset: str | Path | None = None,
    fit_on: str | Path | None = None,
    detector: str | Path | None = None,
    pools: Sequence[str] = (),
    seeds: Sequence[int] = (),
    experiments: Sequence[int] = (),
    params: Mapping[str, Any] | None = None,
    **options: Any,
) -> Forecast:
    """Checks all that `run` checks first, and fetches weights and builds images, but submits and scores nothing."""
    request = read_request(study, dataset, detector, pools, seeds, params, fit_on, experiments)
    if isinstance(request, TumorRequest):
        with workshop(checked_options(options)) as shop:
            return _tumor_forecast(request, Path(out) if out else None, shop)
    recipes: list[AnyRecipe] = []

    def without_generating(listing: Listing, protocol: Protocol, shop: Workshop, problems: Problems) -> Cohort:
        listing, own = read_recipes(listing, shop.cache)
        recipes.extend(own)
        if generation_plan(own, shop.cache).pending():
            return Cohort.of(listing, _unmade(listing, own, shop.cache), protocol, shop.cache)
        return open_one(listing, protocol, shop, problems)

    with workshop(checked_options(options)) as shop:
        cache, opened = shop.cache, open_run(request, Path(out) if out else None, shop, opener=without_generating)
        for error in opened.failures.values():
            raise error
        entrants, cohorts, pickings = opened.entrants, opened.cohorts, opened.pickings
        laying_out = layout_plan(cohorts.values(), with_pools=any(entrant.abilities.fits for entrant in entrants))
        notes = _caveats(entrants)
        if laying_out.pending():
            notes.append(
                "Where tissue has not been found yet, tiles and maps are counted as if slides were all tissue."
            )
            cohorts = {name: _guessed(cohort) for name, cohort in cohorts.items()}
            pickings = {name: _with_ink(picking) for name, picking in pickings.items()}
        detection, _ = plan_detection(entrants, cohorts, pickings, cache)
        if shop.options.overlays:
            notes.append("Overlays come last, with a task and about 1 MB a slide, and are not counted.")
        sizes = tile_bytes(
            (entrant.detector for entrant in entrants),
            shop,
            lambda label: notes.append(
                f"{label} could not encode a tile here, so its tiles and models are not counted."
            ),
        )
    plans = generation_plan(recipes, cache), laying_out, detection
    return Forecast(
        [stage for plan in plans for stage in _stages(plan, sizes)],
        cache.root,
        shutil.disk_usage(cache.root).free,
        notes,
    )


def _tumor_forecast(request: TumorRequest, out: Path | None, shop: Workshop) -> Forecast:
    """Each step's tasks are known only once the step before is done."""
    listing, entrants, failures = admitted(request.study, request.arms, out, shop, Problems())
    for error in failures.values():
        raise error
    plans = [generation_plan(read_recipes(listing, shop.cache)[1], shop.cache)]
    if not plans[0].pending():
        extracting, stock = extraction_plan(listing, request.study, shop)
        plans += [extracting, *([] if extracting.pending() else plan_trials(entrants, stock, shop.cache)[:1])]
    trials = sum(len(entrant.arm.seeds) for entrant in entrants)
    notes = ["Encoders' outputs, models and overlays are not counted."]
    notes += [] if len(plans) == 3 else [f"Once the patches are there, these are fitted and scored: {trials}."]
    stages = [stage for plan in plans for stage in _stages(plan, {})]
    return Forecast(stages, shop.cache.root, shutil.disk_usage(shop.cache.root).free, notes)


def _guessed(cohort: Cohort) -> Cohort:
    layouts = {
        name: each if each.entry.done else _Unsurveyed(each.slide, each.survey, each.entry, each.looks, each.stain)
        for name, each in cohort.layouts.items()
    }
    return replace(cohort, layouts=layouts, fit_on=cohort.fit_on and _guessed(cohort.fit_on))


def _with_ink(picking: Picking) -> Picking:
    """The colour rule needs the patches' pixels."""
    rule = picking.rule.model_copy(update={"ink": "keep"})
    return Picking(rule, picking.ink_list, picking.size_of and _with_ink(picking.size_of))


def _caveats(entrants: Sequence[Entrant]) -> list[str]:
    notes = []
    for detector in (entrant.detector for entrant in entrants if entrant.abilities.saves):
        guess = "taken to be as large as its pool's encoded tiles" if detector.encoders_for("fit") else "not counted"
        notes.append(f"The size of a model of {detector.submission.label} is not known, and is {guess}.")
    return list(dict.fromkeys(notes))


def _unmade(listing: Listing, recipes: Sequence[AnyRecipe], cache: Cache) -> Dataset:
    """A generated cohort's shape is known before its slides are."""
    slides = []
    for index, (row, recipe) in enumerate(zip(listing.rows, recipes, strict=True)):
        entry, size = recipe.entry(cache), (recipe.width_px, recipe.height_px)
        pixels = Pixels(Slide(row.slide, "generic-tiff", (size,), (1.0,), MPP, 0, size), entry.key, entry, (0, 0))
        truth = Truth(entry, (None, None), (), False, ())
        slides.append(
            LabelledSlide(
                recipe.name, row.case or recipe.name, row.fold or f"F{index % 4 + 1}", entry.key, pixels, truth
            )
        )
    return Dataset(listing.name, listing.path, "", "synthetic", tuple(slides), ())


def _stages(plan: Plan, sizes: Sizes) -> Iterator[StageForecast]:
    pending = plan.pending()
    for stage in dict.fromkeys(task.stage for task in plan.tasks.values()):
        keys = [key for key, task in plan.tasks.items() if task.stage == stage]
        left = [plan.tasks[key] for key in keys if key in pending]
        disk = sum(disk_bytes(task, sizes) for task in left)
        yield StageForecast(stage, len(keys), len(keys) - len(left), sum(task.wants_gpu for task in left), disk)
