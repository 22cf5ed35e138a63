"""Reads maps and masks that another tool made, among them the output folders of GrandQC and HistoQC."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cleanslide.artifact.maps.scoring import MAP_FILE
from cleanslide.cache.store import Draft, Entry, HashedFiles
from cleanslide.data.annotations.masks import read_binary_mask
from cleanslide.data.annotations.truth import GRANDQC_ARTIFACTS, grandqc_cells
from cleanslide.data.constants import Output
from cleanslide.data.datasets.listing import plain_name
from cleanslide.data.slides import grid
from cleanslide.data.slides.slide import Slide
from cleanslide.errors import BadInput, Problems
from cleanslide.userfiles import as_bad_input


@dataclass(frozen=True)
class Tool:
    name: str
    patterns: tuple[str, ...]  # Where its masks lie in the folder.
    ending: str  # What follows the slide's file name.
    flags: Callable[[Path, Slide], np.ndarray]
    note: str


def _grandqc(file: Path, slide: Slide) -> np.ndarray:
    return np.isin(grandqc_cells(file, slide), GRANDQC_ARTIFACTS)


def _histoqc(file: Path, slide: Slide) -> np.ndarray:
    """HistoQC's masks span the scan bounds, unless it was told otherwise."""
    usable = read_binary_mask(file, two_valued=True)
    frame = slide.bounds if grid.has_aspect(usable.shape, *slide.scanned[2:]) else None
    grid.check_aspect(file, usable.shape, slide, frame)
    return ~grid.nearest(usable, slide, frame)


TOOLS = (
    Tool(
        "GrandQC",
        ("mask_qc/*", "*/mask_qc/*", "*.*_mask.png"),
        "_mask.png",
        _grandqc,
        "Read as GrandQC's output: its five artifact classes are flagged, and its background and margin are not.",
    ),
    Tool(
        "HistoQC",
        ("*/*_mask_use.png",),
        "_mask_use.png",
        _histoqc,
        "Read as HistoQC's output: all that it does not call usable is flagged, tissue that it takes for glass too.",
    ),
)


_OUTPUTS: dict[str, Output] = {".npy": "scores", ".png": "mask"}


def find_maps(folder: Path, names: Mapping[Path, str], problems: Problems) -> tuple[dict[str, Path], Tool | None]:
    """Returns each slide's file, and the tool that wrote the folder. Every slide must have a file."""
    with as_bad_input(folder):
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


def import_map(source: HashedFiles, slide: Slide, tool: Tool | None) -> Entry:
    def make(draft: Draft) -> None:
        with source.reading():
            np.save(draft.path / MAP_FILE, (tool.flags if tool else _cells)(source.files[0], slide))

    how = output_of(source.files[0]), tool and tool.name, slide.levels[0], slide.size_px, slide.bounds
    return source.cache.entry("supplied", source.digest, how).ensure(make)


def _cells(file: Path, slide: Slide) -> np.ndarray:
    is_mask = output_of(file) == "mask"
    array = read_binary_mask(file, two_valued=True) if is_mask else _read_scores(file)
    grid.check_aspect(file, array.shape, slide)
    with np.errstate(invalid="ignore", over="ignore"):
        cells = grid.nearest(array, slide) if is_mask else grid.averaged(array, slide)
    if not is_mask and (np.abs(cells) > np.finfo(np.float32).max / 2).any():
        raise BadInput(f"{file}: holds infinite scores. Use NaN for what was not scored.")
    return cells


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
