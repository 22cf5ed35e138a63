"""Maps and masks that another tool made."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from cleanslide.cache.digests import code_digest
from cleanslide.cache.store import Cache, Draft, Entry
from cleanslide.errors import BadInput, Problems
from cleanslide.maps.scoring import MAP_FILE
from cleanslide.maps.tools import TOOLS, Tool
from cleanslide.protocol import Output
from cleanslide.slides import grid
from cleanslide.slides.listing import plain_name
from cleanslide.slides.masks import read_binary_mask
from cleanslide.slides.slide import Slide
from cleanslide.userfiles import blaming

_OUTPUTS: dict[str, Output] = {".npy": "scores", ".png": "mask"}


def find_maps(folder: Path, names: Mapping[Path, str], problems: Problems) -> tuple[dict[str, Path], Tool | None]:
    """Each slide's file, and the tool whose folder it is. Tools exit 0 when slides fail, so every one must be there."""
    with blaming(folder):
        files = [(file.stem, file) for file in sorted(folder.iterdir()) if file.suffix.lower() in _OUTPUTS]
    files = [(stem, file) for stem, file in files if not file.is_dir()]  # HistoQC names folders as the slides.
    ours = {plain_name(name) for name in names.values()} & {plain_name(stem) for stem, _ in files}
    tool = None
    for each in () if ours else TOOLS:
        masks = [
            file
            for pattern in each.patterns
            for file in sorted(folder.glob(pattern))
            if file.name.endswith(each.ending)
        ]
        if masks and not tool:
            tool, files = each, [(file.name.removesuffix(each.ending), file) for file in masks]
    by_stem: dict[str, list[Path]] = {}
    for stem, file in files:
        by_stem.setdefault(plain_name(stem), []).append(file)
    found: dict[str, Path] = {}
    for slide, name in names.items():
        match by_stem.get(plain_name(slide.name if tool else name), []):
            case [file] if file in found.values():
                problems.add(f"{file}: could be of several slides named {slide.name}. Rename them.")
            case [file]:
                found[name] = file
            case []:
                wanted = f"{slide.name}{tool.ending} from {tool.name}" if tool else f"{name}.npy or {name}.png"
                problems.add(f"{folder}: has no {wanted}. Every labelled slide needs one.")
            case several:
                problems.add(
                    f"{folder}: has {' and '.join(str(file.relative_to(folder)) for file in several)}. Keep one."
                )
    if len({output_of(file) for file in found.values()}) > 1:
        problems.add(f"{folder}: mixes score maps (.npy) and masks (.png). One result is of one kind.")
    return found, tool


def output_of(file: Path) -> Output:
    return _OUTPUTS[file.suffix.lower()]


def import_map(file: Path, content: str, slide: Slide, tool: Tool | None, cache: Cache) -> Entry:
    def make(draft: Draft) -> None:
        if tool:
            np.save(draft.path / MAP_FILE, tool.flags(file, slide))
            return
        is_mask = output_of(file) == "mask"
        array = read_binary_mask(file, two_valued=True) if is_mask else _read_scores(file)
        grid.check_aspect(file, array.shape, slide)
        with np.errstate(invalid="ignore", over="ignore"):
            cells = grid.nearest(array, slide) if is_mask else grid.averaged(array, slide)
        if not is_mask and (np.abs(cells) > np.finfo(np.float32).max / 2).any():
            raise BadInput(f"{file}: holds infinite scores. Use NaN for what was not scored.")
        np.save(draft.path / MAP_FILE, cells)

    code = code_digest("maps", "slides", libraries=("pillow",))
    reading = output_of(file), tool and tool.name, slide.levels[0], slide.size_px, slide.bounds
    return cache.entry("supplied", code, content, reading).ensure(make)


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
