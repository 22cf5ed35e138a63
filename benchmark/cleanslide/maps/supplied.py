"""Maps and masks that another tool made."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from cleanslide.cache.digests import code_digest
from cleanslide.cache.store import Cache, Draft, Entry
from cleanslide.errors import BadInput, Problems
from cleanslide.maps.scoring import MAP_FILE
from cleanslide.protocol import Output
from cleanslide.slides import grid
from cleanslide.slides.listing import plain_name
from cleanslide.slides.masks import read_binary_mask
from cleanslide.slides.slide import Slide
from cleanslide.userfiles import blaming

_OUTPUTS: dict[str, Output] = {".npy": "scores", ".png": "mask"}


def find_maps(folder: Path, names: Sequence[str], problems: Problems) -> dict[str, Path]:
    """Each slide's file. Tools exit 0 when single slides fail, so every one must be there."""
    with blaming(folder):
        files = sorted(file for file in folder.iterdir() if file.suffix.lower() in _OUTPUTS)
    by_stem: dict[str, list[Path]] = {}
    for file in files:
        by_stem.setdefault(plain_name(file.stem), []).append(file)
    found = {}
    for name in names:
        match by_stem.get(plain_name(name), []):
            case [file]:
                found[name] = file
            case []:
                problems.add(f"{folder}: has no {name}.npy or {name}.png. Every labelled slide needs one.")
            case several:
                problems.add(f"{folder}: has {' and '.join(file.name for file in several)}. Keep one.")
    if len({output_of(file) for file in found.values()}) > 1:
        problems.add(f"{folder}: mixes score maps (.npy) and masks (.png). One result is of one kind.")
    return found


def output_of(file: Path) -> Output:
    return _OUTPUTS[file.suffix.lower()]


def import_map(file: Path, content: str, slide: Slide, cache: Cache) -> Entry:
    def make(draft: Draft) -> None:
        is_mask = output_of(file) == "mask"
        array = read_binary_mask(file, two_valued=True) if is_mask else _read_scores(file)
        grid.check_aspect(file, array.shape, slide)
        with np.errstate(invalid="ignore", over="ignore"):
            cells = grid.nearest(array, slide) if is_mask else grid.averaged(array, slide)
        if not is_mask and (np.abs(cells) > np.finfo(np.float32).max / 2).any():
            raise BadInput(f"{file}: holds infinite scores. Use NaN for what was not scored.")
        np.save(draft.path / MAP_FILE, cells)

    code = code_digest("maps/supplied.py", "slides", libraries=("pillow",))
    return cache.entry("supplied", code, content, output_of(file), slide.levels[0], slide.size_px).ensure(make)


def _read_scores(file: Path) -> np.ndarray:
    try:
        scores = np.squeeze(np.lib.format.open_memmap(file, mode="r"))
    except (ValueError, OSError):
        raise BadInput(f"{file}: not a whole .npy file of numbers. Write it with numpy.save.") from None
    if scores.dtype == bool:
        raise BadInput(f"{file}: holds True and False, which is a mask. Save it as {file.stem}.png.")
    if scores.ndim != 2 or scores.dtype.kind not in "iuf" or not scores.size:
        raise BadInput(f"{file}: holds {scores.dtype} of shape {scores.shape}. A map is floats in rows and columns.")
    return scores
