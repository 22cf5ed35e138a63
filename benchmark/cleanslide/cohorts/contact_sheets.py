"""The page on which a pool is reviewed for ink."""

from collections.abc import Sequence
from pathlib import Path

from cleanslide.boards.pages import data_uri, write_page
from cleanslide.cache.digests import digest
from cleanslide.cohorts.comparison import Patch
from cleanslide.pools.boxes import tiles_of
from cleanslide.pools.ink_list import COLUMNS, InkList, place_on_level_0
from cleanslide.pools.looks import looks_in
from cleanslide.protocol import POOL_STRIDE_PX
from cleanslide.runs.cohort import Cohort
from cleanslide.slides.reader import Corner
from cleanslide.slides.table import table_line

MAX_PATCHES = 20_000  # About 150 MB of page.


def write_contact_sheets(
    path: Path, patches: Sequence[Patch], title: str, listed: InkList | None, cohort: Cohort
) -> Path:
    """Likely ink comes first. The rest keep their order, in which a stroke's faint neighbours lie side by side."""
    shown = sorted(patches, key=lambda patch: -patch.ink)[:MAX_PATCHES]
    quarters: dict[tuple[str, Corner], int] = {}

    def line(slide: str, corner: Corner) -> str:
        return table_line([slide, *map(str, place_on_level_0(corner, cohort.layouts[slide].slide.pixels.slide))])

    items = [
        {
            "line": line(patch.slide, patch.corner),
            "slide": patch.slide,
            "likely": patch.inky,
            "quarters": [
                quarters.setdefault((patch.slide, tile), len(quarters))
                for tile in tiles_of(patch.corner, POOL_STRIDE_PX)
            ],
        }
        for patch in shown
    ]
    excluded = (
        [line(name, corner) for name, corners in listed.patches.items() for corner in sorted(corners)] if listed else []
    )
    review = {
        "key": "cleanslide-ink-" + digest(cohort.dataset.digest, cohort.protocol.level, excluded),
        "header": table_line(COLUMNS),
        "patches": items,
        "excluded": excluded,
        "pictures": [data_uri(looks_in(cohort.layouts[name].looks).picture(tile)) for name, tile in quarters],
    }
    return write_page(path, "ink.html", name=cohort.dataset_record.label, pool=title, total=len(patches), review=review)
