"""What a run would do, without doing it."""

import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from cleanslide.cache.store import Cache
from cleanslide.phantom.cohort import Recipe, read_recipes
from cleanslide.pools.boxes import distinct_tiles, pool_patches, scoring_windows
from cleanslide.pools.layout import Layout
from cleanslide.protocol import MPP, TISSUE_METHODS
from cleanslide.runs.admission import admit, check_hidden, check_pools, settle_all
from cleanslide.runs.cohort import generation_plan, tissue_plan
from cleanslide.runs.options import Workshop, checked_options, workshop
from cleanslide.runs.output import OutFolder
from cleanslide.runs.plan import Plan, Task
from cleanslide.runs.planning import Entrant, plan_detection
from cleanslide.runs.request import read_request
from cleanslide.runs.tasks import Encode, FindTissue, FitModel, Generate, Score, SizeUp
from cleanslide.slides.dataset import Dataset, LabelledSlide, Listing, open_dataset, read_listing
from cleanslide.slides.reader import Corner, Pixels
from cleanslide.slides.slide import Slide
from cleanslide.slides.truth import Truth

_SMALL_BYTES = 50_000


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
    detector: str | Path | None = None,
    pools: Sequence[str] = (),
    seeds: Sequence[int] = (),
    params: Mapping[str, Any] | None = None,
    **options: Any,
) -> Forecast:
    """Checks all that `run` checks first, and fetches weights and builds images, but submits and scores nothing."""
    request = read_request(study, dataset, detector, pools, seeds, params)
    design, arms, problems = request.study.design, request.lineup.arms, request.problems
    with workshop(checked_options(options)) as shop:
        cache = shop.cache
        entrants, failures = admit(arms, settle_all(arms, shop, problems), shop, problems)
        with problems.gather():
            listing, recipes = read_recipes(read_listing(design.dataset, request.study.folder, problems), cache)
            check_pools(listing, entrants, problems)
            check_hidden(listing, [cache.root, *([Path(out)] if out else [])], entrants, problems)
            if out:
                wanted = [(arm.name, seed) for arm in arms for seed in arm.seeds]
                OutFolder(Path(out), None).check_room(wanted, listing.name, problems)
            generating = generation_plan(recipes, cache)
            unmade = bool(generating.pending())
            data = (
                _unmade(listing, recipes, cache) if unmade else open_dataset(listing, design.protocol, cache, problems)
            )
        problems.raise_any()
        for error in failures.values():
            raise error
        layouts = {slide.name: Layout.of(slide, cache) for slide in data.slides}
        guessed = {name: _Unsurveyed(**vars(layout)) for name, layout in layouts.items() if not layout.entry.done}
        detection, _ = plan_detection(entrants, data, layouts | guessed, cache)
        notes = _caveats(entrants)
        if guessed:
            notes.append("Tissue has not been found yet, so tiles and maps are counted as if slides were all tissue.")
        if shop.options.overlays:
            notes.append("Overlays come last, with a task and about 1 MB a slide, and are not counted.")
        sizes = _tile_bytes(entrants, shop, notes)
    stages = [stage for plan in (generating, tissue_plan(layouts), detection) for stage in _stages(plan, sizes)]
    return Forecast(stages, cache.root, shutil.disk_usage(cache.root).free, notes)


def _caveats(entrants: Sequence[Entrant]) -> list[str]:
    notes = []
    for detector in (entrant.detector for entrant in entrants if entrant.abilities.saves):
        guess = "taken to be as large as its pool's encoded tiles" if detector.encoders_for("fit") else "not counted"
        notes.append(f"The size of a model of {detector.submission.label} is not known, and is {guess}.")
    return list(dict.fromkeys(notes))


def _unmade(listing: Listing, recipes: Sequence[Recipe], cache: Cache) -> Dataset:
    """A generated cohort's shape is known before its slides are."""
    slides = []
    for index, (row, recipe) in enumerate(zip(listing.rows, recipes, strict=True)):
        entry, size = recipe.entry(cache), (recipe.width_px, recipe.height_px)
        pixels = Pixels(Slide(row.slide, "generic-tiff", (size,), (1.0,), MPP, 0, size), entry.key, entry, (0, 0))
        truth = Truth(entry, (None, None), (), not recipe.artifacts, ())
        slides.append(
            LabelledSlide(recipe.name, recipe.name, row.fold or f"F{index % 4 + 1}", entry.key, pixels, truth)
        )
    return Dataset(listing.name, listing.path, "", "synthetic", tuple(slides), ())


_Sizes = dict[tuple[str, str], int]  # Bytes of one tile's output, by detector and encoder.


def _tile_bytes(entrants: Sequence[Entrant], shop: Workshop, notes: list[str]) -> _Sizes:
    """Only an encoder knows how large its output is, so each is given one blank tile, on this machine's CPU."""
    plan, tasks = Plan(), {}
    for detector in (entrant.detector for entrant in entrants if entrant.detector.encoders):
        task = tasks[detector.key] = SizeUp(shop.cache.entry("sizes", detector.key), replace(detector, device="cpu"))
        plan.add(task, goal=detector.submission.label)
    for label in shop.local.execute(plan):
        notes.append(f"{label} could not encode a tile here, so its tiles and models are not counted.")
    return {(key, name): size for key, task in tasks.items() if task.done() for name, size in task.entry.facts.items()}


def _stages(plan: Plan, sizes: _Sizes) -> Iterator[StageForecast]:
    pending = plan.pending()
    for stage in dict.fromkeys(task.stage for task in plan.tasks.values()):
        keys = [key for key, task in plan.tasks.items() if task.stage == stage]
        left = [plan.tasks[key] for key in keys if key in pending]
        disk = sum(_SMALL_BYTES + _disk_bytes(task, sizes) for task in left)
        yield StageForecast(stage, len(keys), len(keys) - len(left), sum(task.wants_gpu for task in left), disk)


def _disk_bytes(task: Task, sizes: _Sizes) -> int:
    match task:
        case Generate(recipe=recipe):
            return recipe.width_px * recipe.height_px // 4
        case FindTissue(layout=layout) if not (layout.slide.pixels.slide.vendor or layout.slide.pixels.decoded.done):
            return 3 * prod(layout.slide.pixels.slide.levels[0])
        case Encode(detector=detector, wanted=wanted):
            return sum(
                len(store.missing(tiles)) * sizes.get((detector.key, store.encoder), 0) for store, tiles in wanted
            )
        case FitModel(fit=fit) if fit.pool:
            return sum(
                len(distinct_tiles(share.patches, tile_px)) * sizes.get((fit.detector.key, name), 0)
                for name, tile_px in fit.detector.encoders_for("fit").items()
                for share in fit.pool.shares
            )
        case Score(layouts=layouts):
            return sum(4 * prod(layout.slide.pixels.slide.grid) for layout in layouts)
    return 0
