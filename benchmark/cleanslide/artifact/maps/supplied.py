"""Reads maps and masks that another tool made, among them the output folders of GrandQC and HistoQC."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cleanslide.artifact.maps.scoring import save_maps
from cleanslide.cache.store import Draft, Entry, HashedFiles
from cleanslide.data.annotations.masks import read_binary_mask, read_values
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
    flags: Callable[[Path, Slide], Iterator[np.ndarray]]  # One mask for each type.
    note: str
    classes: tuple[str, ...] = ()


def _grandqc(file: Path, slide: Slide) -> Iterator[np.ndarray]:
    cells = grandqc_cells(file, slide)
    return (cells == value for value in GRANDQC_ARTIFACTS)


def _histoqc(file: Path, slide: Slide) -> Iterator[np.ndarray]:
    """HistoQC's masks span the scan bounds, unless it was told otherwise."""
    usable = read_binary_mask(file, two_valued=True)
    frame = slide.bounds if grid.has_aspect(usable.shape, *slide.scanned[2:]) else None
    grid.check_aspect(file, usable.shape, slide, frame)
    yield ~grid.nearest(usable, slide, frame)


TOOLS = (
    Tool(
        "GrandQC",
        ("mask_qc/*", "*/mask_qc/*", "*.*_mask.png"),
        "_mask.png",
        _grandqc,
        "Read as GrandQC's output: its five artifact classes are flagged, and its background and margin are not. Its "
        "dark spots are taken as debris, and its edges as bubbles.",
        ("fold", "debris", "pen", "bubble", "focus"),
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
        exported = by_stem.get(plain_name(f"{name}.tiff"), []) if tool else []  # `export` turns zipped tiles into that.
        match by_stem.get(plain_name(slide.name if tool else name), exported):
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


def import_map(source: HashedFiles, slide: Slide, tool: Tool | None, classes: Sequence[str]) -> Entry:
    def make(draft: Draft) -> None:
        with source.reading():
            maps = tool.flags(source.files[0], slide) if tool else _cells(source.files[0], slide, len(classes))
            save_maps(maps, len(classes), draft.path)

    how = output_of(source.files[0]), tool and tool.name, slide.levels[0], slide.size_px, slide.bounds, len(classes)
    return source.cache.entry("supplied", source.digest, how).ensure(make)


def _cells(file: Path, slide: Slide, types: int) -> Iterator[np.ndarray]:
    if output_of(file) == "mask":
        labels = _read_labels(file, types) if types > 1 else read_binary_mask(file, two_valued=True)
        grid.check_aspect(file, labels.shape, slide)
        cells = grid.nearest(labels, slide)
        yield from (cells == value + 1 for value in range(max(1, types)))
        return
    for scores in _read_scores(file, types):
        grid.check_aspect(file, scores.shape, slide)
        with np.errstate(invalid="ignore", over="ignore"):
            cells = grid.averaged(scores, slide)
        if (np.abs(cells) > np.finfo(np.float32).max / 2).any():
            raise BadInput(f"{file}: holds infinite scores. Use NaN for what was not scored.")
        yield cells


def _read_labels(file: Path, types: int) -> np.ndarray:
    values = read_values(file)
    if values is None or values.min() < 0 or values.max() > types:
        raise BadInput(
            f"{file}: is not a label image. With {types} classes, its grey values or indices are 0 to {types}."
        )
    return values


def _read_scores(file: Path, types: int) -> np.ndarray:
    """Returns (types, rows, columns)."""
    try:
        scores = np.squeeze(np.lib.format.open_memmap(file, mode="r"))
    except (ValueError, OSError):
        raise BadInput(f"{file}: not a whole .npy file of numbers. Write it with numpy.save.") from None
    if scores.dtype == bool:
        raise BadInput(f"{file}: holds True and False, which is a mask. Save it as {file.stem}.png.")
    leading = (types,) if types > 1 else ()
    if scores.ndim < 2 or scores.shape[:-2] != leading or scores.dtype.kind not in "iuf" or not scores.size:
        wanted = f"With {types} classes, a map is floats of shape ({types}, rows, columns)."
        plain = "A map is floats in rows and columns." + " For maps by type, give --classes." * (scores.ndim == 3)
        raise BadInput(f"{file}: holds {scores.dtype} of shape {scores.shape}. {wanted if leading else plain}")
    return scores if leading else scores[None]
