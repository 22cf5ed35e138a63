"""`new` writes a detector to start from, and `build` builds a detector's image."""

import re
from pathlib import Path

import cleanslide
from cleanslide.builtin import built_in_names
from cleanslide.cache.store import Cache
from cleanslide.errors import BadInput
from cleanslide.execution.plan import Progress
from cleanslide.runtime.containers import (
    RECIPE_FILE,
    REQUIREMENTS_FILE,
    STOCK,
    STOCK_IMAGES,
    build_image,
    find_program,
    recipe_for,
)
from cleanslide.runtime.manifest import find_submission
from cleanslide.runtime.placement import build_progress, recipe_of
from cleanslide.tracks import DEFAULT_TRACK, TRACK_NAMES
from cleanslide.userfiles import as_bad_input


def new(name: str | Path, *, task: str = DEFAULT_TRACK, supervised: bool = False) -> Path:
    """Writes a working detector and its container recipe into a new or empty folder."""
    if task not in TRACK_NAMES:
        raise BadInput(f"--task {task}: the tasks are {' and '.join(TRACK_NAMES)}.")
    folder, template = Path(name), Path(cleanslide.__file__).with_name(task) / "template"
    if supervised and (template / "supervised").is_dir():  # A track without that folder has no other kind.
        template /= "supervised"
    own_name = folder.resolve().name
    if not re.fullmatch(r"\w[\w.-]{0,59}", own_name):
        raise BadInput(f"{folder}: name a detector with up to 60 letters, digits, dots, dashes and underscores.")
    if own_name in (*built_in_names("detectors", "detector.toml"), *STOCK_IMAGES):
        raise BadInput(f"{name}: is the name of a built-in detector or image. Choose another.")
    files = {
        "detector.py": (template / "detector.py.txt").read_bytes(),
        "detector.toml": f'name = "{own_name}"\n'.encode() + (template / "detector.toml.txt").read_bytes(),
    } | {file: (STOCK / "numpy" / file).read_bytes() for file in (RECIPE_FILE, REQUIREMENTS_FILE)}
    with as_bad_input(folder):
        folder.mkdir(parents=True, exist_ok=True)
        if any(not file.name.startswith(".") for file in folder.iterdir()):
            raise BadInput(f"{folder}: is not empty. Choose another name.")
        for file, content in files.items():
            (folder / file).write_bytes(content)
    return folder


def build(
    detector: str | Path,
    *,
    base: str | Path | None = None,
    cache: str | Path | None = None,
    progress: Progress | None = None,
) -> Path:
    """Returns the image's path. `detector` may also be `numpy` or `gpu`, and `base` replaces the recipe's own base."""
    if detector in STOCK_IMAGES:
        recipe = recipe_for(str(detector), Path())
    else:
        submission = find_submission(detector, {})
        recipe = recipe_of(submission.manifest, submission.folder)
    program = find_program("cleanslide build")
    return build_image(recipe, str(base) if base else None, program, Cache.open(cache), build_progress(progress))
