"""An entry's worst slides, and its own panel in the pictures that its run saved of them."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from PIL import Image

from cleanslide.boards.entries import Entry
from cleanslide.counts.records import SlideCounts
from cleanslide.metrics.measures import clean_fp_counts
from cleanslide.protocol import PRIMARY_REGION, SENSITIVITY_REGION, UNANNOTATED

PANELS_KEY = "cleanslide"  # In an overlay's PNG text: where each arm's panel is, and how many cells it flags.
_EACH = 3

Box = tuple[int, int, int, int]


@dataclass(frozen=True)
class Picture:
    file: Path
    size: tuple[int, int]
    boxes: tuple[Box, Box]  # Of the truth, and of the entry's flags.


@dataclass(frozen=True)
class Failing:
    slide: str
    why: str
    picture: Picture | None


class Overlays:
    """Each folder is listed, and each picture's header read, once."""

    def __init__(self) -> None:
        self._files, self._panels = cache(_pictures_in), cache(_panels_of)

    def worst(self, entry: Entry) -> Iterator[Failing]:
        """The clean slides with the most false positives, and the others with the most annotation missed."""
        slides = entry.first.slides
        false = zip(slides, *clean_fp_counts(slides, PRIMARY_REGION), strict=True)
        for shares, what in (
            ([(part / whole, slide) for slide, part, whole in false if part], "of its clean tissue is flagged"),
            ([(share, slide) for slide in slides if (share := _missed(slide))], "of its annotation is missed"),
        ):
            for share, slide in sorted(shares, key=lambda pair: (-pair[0], pair[1].name))[:_EACH]:
                yield Failing(slide.name, f"{share:.1%} {what}", self._picture(entry, slide))

    def _picture(self, entry: Entry, slide: SlideCounts) -> Picture | None:
        for file in self._files(entry.stored[0].folder / "overlays").get(slide.name, ()):
            size, panels = self._panels(file)
            # A picture from another run of the arm shows other flags.
            flagged = {
                sum(s.regions[PRIMARY_REGION].flagged.values())
                for each in entry.stored
                for s in each.result.slides
                if s.name == slide.name
            }
            if (own := panels.get(entry.first.arm)) and own[1] in flagged:
                return Picture(file, size, (panels[""][0], own[0]))
        return None


def _missed(slide: SlideCounts) -> float:
    region = slide.regions[SENSITIVITY_REGION]
    marked = region.total - region.cells.get(UNANNOTATED, 0)
    return 1 - (sum(region.flagged.values()) - region.false_positives) / marked if marked and not slide.clean else 0


def _pictures_in(folder: Path) -> dict[str, list[Path]]:
    found: dict[str, list[Path]] = {}
    for file in sorted(folder.rglob("*.png")):
        if not file.is_symlink():  # A board copies what it shows, and so must not follow a link out of the folder.
            found.setdefault(file.stem, []).append(file)
    return found


def _panels_of(file: Path) -> tuple[tuple[int, int], dict[str, tuple[Box, int]]]:
    """No panels, for a picture that is not ours or is damaged."""
    try:
        with Image.open(file) as image:
            stated = json.loads(image.info[PANELS_KEY])
            panels = {
                arm: ((int(x), int(y), max(1, int(w)), max(1, int(h))), n) for arm, (x, y, w, h, n) in stated.items()
            }
            return image.size, panels if "" in panels else {}
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        return (0, 0), {}
