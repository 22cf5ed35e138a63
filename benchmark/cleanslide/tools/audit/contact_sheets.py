"""The page on which a user reviews a pool for ink."""

from collections.abc import Sequence

from cleanslide.artifact.cohort import Cohort
from cleanslide.artifact.pools.boxes import tiles_of
from cleanslide.artifact.pools.ink_list import COLUMNS, InkList, place_on_level_0
from cleanslide.artifact.pools.patch_stats import read_patch_stats
from cleanslide.artifact.protocol import POOL_STRIDE_PX
from cleanslide.cache.digests import digest
from cleanslide.data.datasets.csv_table import table_line
from cleanslide.data.slides.reader import Corner
from cleanslide.reports.pages import data_uri, render
from cleanslide.tools.audit.pools import Patch

MAX_PATCHES = 20_000  # About 150 MB of page.


def contact_sheets(patches: Sequence[Patch], title: str, listed: InkList | None, cohort: Cohort) -> bytes:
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
        "pictures": [data_uri(read_patch_stats(cohort.layouts[name].stats).picture(tile)) for name, tile in quarters],
    }
    return render("ink.html", name=cohort.dataset_record.label, pool=title, total=len(patches), review=review)
