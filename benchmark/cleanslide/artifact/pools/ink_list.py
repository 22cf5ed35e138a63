"""A reviewed list of the patches that hold marker ink."""

import math
import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from cleanslide.artifact.protocol import POOL_STRIDE_PX
from cleanslide.cache.digests import digest
from cleanslide.data.constants import WINDOW_PX
from cleanslide.data.datasets.dataset import Dataset
from cleanslide.data.datasets.listing import Listing, plain_name
from cleanslide.data.datasets.slide_list import read_table
from cleanslide.data.slides.reader import Corner
from cleanslide.data.slides.slide import Slide
from cleanslide.errors import BadInput, Problems

COLUMNS = ("slide", "x", "y", "size")
_SLACK_PX = 2
_SHOWN = 10
_NO, _YES = ("0", "no", "n", "false", "clean"), ("1", "yes", "y", "true", "ink", "x")


@dataclass(frozen=True)
class InkList:
    path: Path
    patches: dict[str, frozenset[Corner]]  # By slide.

    @property
    def digest(self) -> str:
        """The digest of the listed patches, which does not depend on how the file was saved."""
        return digest({name: sorted(corners) for name, corners in self.patches.items()})


def place_on_level_0(corner: Corner, slide: Slide) -> tuple[int, int, int]:
    """Returns a patch's x, y and size as the list gives them, and as a slide viewer shows them."""
    across, down = (full / side for full, side in zip(slide.levels[0], slide.size_px, strict=True))
    return round(corner[0] * across), round(corner[1] * down), round(WINDOW_PX * across)


def read_ink_list(path: Path, listing: Listing, dataset: Dataset) -> InkList:
    table, problems = read_table(path, COLUMNS), Problems()
    if not {"x", "y"} <= {*table.header}:
        raise BadInput(f"{path}: needs the columns slide, x and y: each patch's top left corner, in pixels of level 0.")
    for index, name in enumerate(table.header):
        cells = {cells[index].lower() for _, cells in table.lines if cells[index:]}
        if name not in (*COLUMNS, "ink") and cells & {*_NO} and cells <= {"", *_NO, *_YES}:
            raise BadInput(f"{path}: does the column '{name}' say which patches hold ink? Name it 'ink', or remove it.")
    by_file = {slide.pixels.slide.path: slide for slide in dataset.slides}
    spellings = defaultdict(set)
    for names in (listing.slide_names(), listing.all_labelled().slide_names()):
        for file, name in names.items():
            for spelling in (name, file.name, file.stem):
                spellings[plain_name(spelling)].add(file)
    patches = defaultdict(set)
    for place, values in table.records(problems):
        with problems.gather():
            word = values.get("slide", "").removeprefix("./")
            files = spellings[plain_name(word)] or spellings[plain_name(word.replace("\\", "/").split("/")[-1])]
            if len(files := files & by_file.keys() or files) != 1:
                raise BadInput(f"{place}: '{word}' names {len(files) or 'no'} slides of {listing.name}.")
            if (slide := by_file.get(files.copy().pop())) and ("ink" not in table.header or _says_ink(place, values)):
                patches[slide.name].add(_corner(place, values, slide.pixels.slide))
    if problems.found:
        more = [f"{path}: and {len(problems.found) - _SHOWN} more lines."] if problems.found[_SHOWN:] else []
        raise BadInput(*problems.found[:_SHOWN], *more)
    return InkList(path, {name: frozenset(corners) for name, corners in patches.items()})


def _says_ink(place: str, values: dict[str, str]) -> bool:
    """A list of every patch, with a verdict for each, must not be taken for a list of the inked ones."""
    word = values.get("ink", "").lower()
    if word not in _NO + _YES:
        raise BadInput(f"{place}: the column 'ink' has '{word}'. Write 1 or 0, or list only the inked patches.")
    return word in _YES


def _corner(place: str, values: dict[str, str], slide: Slide) -> Corner:
    x, y = (_number(place, values, column) for column in "xy")
    scales = [side / full for full, side in zip(slide.levels[0], slide.size_px, strict=True)]
    left, top = (round(at * scale / POOL_STRIDE_PX) * POOL_STRIDE_PX for at, scale in zip((x, y), scales, strict=True))
    found = place_on_level_0((left, top), slide)
    stated = x, y, _number(place, values, "size") if values.get("size") else found[2]
    within = left + WINDOW_PX <= slide.size_px[0] and top + WINDOW_PX <= slide.size_px[1]
    if not within or math.dist(found, stated) > _SLACK_PX / min(*scales, 1):
        raise BadInput(
            f"{place}: no patch of {slide.path.name} lies there: they are {found[2]} px wide, at a stride of half "
            "that. Review the pool with the 'level' and 'mpp' that it is run with."
        )
    return left, top


def _number(place: str, values: dict[str, str], column: str) -> int:
    text = values.get(column, "")
    # Pixels are whole, so three digits after a mark are thousands, and zeros after one are a spreadsheet's decimals.
    found = re.fullmatch(r"(\d{1,9}|[1-9]\d{0,2}(?:[,.'\s]\d{3}){1,2})(?:[.,]0{1,2})?", text)
    if not found:
        raise BadInput(f"{place}: {column} is '{text}'. Give a whole number of pixels.")
    return int(re.sub(r"\D", "", found[1]))
