"""How much of the cache's disk a plan needs."""

import shutil
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from math import prod
from pathlib import Path

from rich.filesize import decimal

from cleanslide.detection.detector import Detector
from cleanslide.errors import TaskFailed
from cleanslide.pools.boxes import distinct_tiles
from cleanslide.pools.pool import Pool
from cleanslide.runs.options import Workshop
from cleanslide.runs.plan import Plan, Task
from cleanslide.runs.tasks import Encode, FindTissue, FitModel, Generate, Score, SizeUp

Sizes = Mapping[tuple[str, str], int]  # Bytes of one tile's output, by detector and encoder.

_SMALL_BYTES = 50_000
_AMPLE_BYTES_A_PIXEL = 16


def check_free(folder: Path, needed: int, advice: str) -> None:
    if needed > (free := shutil.disk_usage(folder).free):
        raise TaskFailed(f"{folder}: about {decimal(needed)} are needed, and {decimal(free)} are free. {advice}")


def check_disk(plan: Plan, shop: Workshop) -> None:
    """Models are left out: their size is only a guess, and no run should be refused on that."""
    tasks = [task for key in plan.pending() if not isinstance(task := plan.tasks[key], FitModel)]
    detectors = {task.detector.key: task.detector for task in tasks if isinstance(task, Encode)}
    ample = {
        (key, name): _AMPLE_BYTES_A_PIXEL * encoder.tile**2
        for key, detector in detectors.items()
        for name, encoder in detector.encoders.items()
    }
    # Starting an encoder takes seconds, so it is asked for its true size only where that could matter.
    if sum(disk_bytes(task, ample) for task in tasks) > shutil.disk_usage(shop.cache.root).free:
        sizes = tile_bytes(detectors.values(), shop, lambda _: None)
        needed = sum(disk_bytes(task, sizes) for task in tasks)
        check_free(shop.cache.root, needed, "Run `cleanslide cache --prune`, or set CLEANSLIDE_CACHE to a larger disk.")


def tile_bytes(detectors: Iterable[Detector], shop: Workshop, unsized: Callable[[str], object]) -> Sizes:
    """Only an encoder knows how large its output is, so each is given one blank tile, on this machine's CPU."""
    plan, tasks = Plan(), {}
    for detector in (detector for detector in detectors if detector.encoders):
        task = tasks[detector.key] = SizeUp(shop.cache.entry("sizes", detector.key), replace(detector, device="cpu"))
        plan.add(task, goal=detector.submission.label)
    for label in shop.local.execute(plan):
        unsized(label)
    return {(key, name): size for key, task in tasks.items() if task.done() for name, size in task.entry.facts.items()}


def disk_bytes(task: Task, sizes: Sizes) -> int:
    return _SMALL_BYTES + _large_files(task, sizes)


def _large_files(task: Task, sizes: Sizes) -> int:
    match task:
        case Generate(recipe=recipe):
            return recipe.width_px * recipe.height_px // 4
        case FindTissue(layout=layout) if not (layout.slide.pixels.slide.vendor or layout.slide.pixels.decoded.done):
            return 3 * prod(layout.slide.pixels.slide.levels[0])
        case Encode(detector=detector, wanted=wanted):
            return sum(
                len(store.missing(tiles)) * sizes.get((detector.key, store.encoder), 0) for store, tiles in wanted
            )
        case FitModel(fit=fit) if isinstance(fit.pool, Pool):
            return sum(
                len(distinct_tiles(share.patches, tile_px)) * sizes.get((fit.detector.key, name), 0)
                for name, tile_px in fit.detector.encoders_for("fit").items()
                for share in fit.pool.shares
            )
        case Score(layouts=layouts):
            return sum(4 * prod(layout.slide.pixels.slide.grid) for layout in layouts)
    return task.disk_bytes
