"""Finds an entry's worst slides, and its own panel in the pictures that its run saved of them."""

import json
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from PIL import Image
from PIL.PngImagePlugin import PngInfo

from cleanslide.reports.standings import BoardEntry

PANELS_KEY = "cleanslide"  # In an overlay's PNG text: where each arm's panel is, and how many cells it flags.
_EACH = 3

_Box = tuple[int, int, int, int]


OVERLAY_FILE = "overlay.png"  # The picture's name in its cache entry.


@dataclass(frozen=True)
class Picture:
    file: Path
    size: tuple[int, int]
    boxes: tuple[_Box, _Box]  # Of the truth, and of the entry's flags.


@dataclass(frozen=True)
class WorstSlide:
    slide: str
    why: str
    picture: Picture | None


class Overlays:
    """Finds pictures. It lists each folder, and reads each picture's header, only once."""

    def __init__(self) -> None:
        self._files, self._panels = cache(_pictures_in), cache(_panels_of)

    def picture(self, entry: BoardEntry, slide: str, panel: str, flagged: Collection[int]) -> Picture | None:
        """A picture from another run of the arm is passed over, since its number of flagged cells differs."""
        for file in self._files(entry.stored[0].folder / "overlays").get(slide, ()):
            size, panels = self._panels(file)
            if (own := panels.get(panel)) and own[1] in flagged:
                return Picture(file, size, (panels[""][0], own[0]))
        return None


def the_worst(shares: Mapping[str, Mapping[str, float]]) -> Iterator[tuple[str, str]]:
    """Yields the worst slides and the reason for each, given each slide's share of each kind of fault."""
    for what, by_slide in shares.items():
        faulty = sorted((name for name in by_slide if by_slide[name] > 0), key=lambda name: (-by_slide[name], name))
        yield from ((name, f"{by_slide[name]:.1%} {what}") for name in faulty[:_EACH])


def save_with_panels(sheet: Image.Image, panels: Mapping[str, list[int]], file: Path) -> None:
    (text := PngInfo()).add_text(PANELS_KEY, json.dumps(panels))
    sheet.save(file, compress_level=3, pnginfo=text)


def _pictures_in(folder: Path) -> dict[str, list[Path]]:
    found: dict[str, list[Path]] = {}
    for file in sorted(folder.rglob("*.png")):
        if not file.is_symlink():  # A board copies what it shows, and so must not follow a link out of the folder.
            found.setdefault(file.stem, []).append(file)
    return found


def _panels_of(file: Path) -> tuple[tuple[int, int], dict[str, tuple[_Box, int]]]:
    """Returns a picture's size and panels. A damaged picture, or one that is not ours, has no panels."""
    try:
        with Image.open(file) as image:
            stated = json.loads(image.info[PANELS_KEY])
            panels = {
                arm: ((int(x), int(y), max(1, int(w)), max(1, int(h))), n) for arm, (x, y, w, h, n) in stated.items()
            }
            return image.size, panels if "" in panels else {}
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        return (0, 0), {}
