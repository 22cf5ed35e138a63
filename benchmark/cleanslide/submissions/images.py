"""Builds a detector's image."""

from pathlib import Path

from cleanslide.cache.store import Cache
from cleanslide.containers.building import build_image
from cleanslide.containers.program import find_program
from cleanslide.containers.recipe import STOCK_IMAGES, recipe_for
from cleanslide.detection.detector import find_submission
from cleanslide.detection.placement import announcing, recipe_of
from cleanslide.runs.plan import Progress


def build(
    detector: str | Path,
    *,
    base: str | Path | None = None,
    cache: str | Path | None = None,
    progress: Progress | None = None,
) -> Path:
    """The image's path. `detector` may also be `numpy` or `gpu`. `base` replaces the recipe's own."""
    if detector in STOCK_IMAGES:
        recipe = recipe_for(str(detector), Path())
    else:
        submission = find_submission(detector, {})
        recipe = recipe_of(submission.manifest, submission.folder)
    program = find_program("cleanslide build")
    return build_image(recipe, str(base) if base else None, program, Cache.open(cache), announcing(progress))
