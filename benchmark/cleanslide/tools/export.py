"""`export` writes a data set's slides and truth to a folder, where another tool can read them."""

import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from cleanslide.artifact.cohort import open_cohort
from cleanslide.artifact.protocol import ProtocolOptions
from cleanslide.data.constants import IGNORE
from cleanslide.data.datasets.card import card_bytes
from cleanslide.data.datasets.dataset import LabelledSlide
from cleanslide.data.datasets.listing import CARD_FILE, LIST_FILE, read_listing
from cleanslide.data.datasets.slide_list import table_bytes
from cleanslide.data.phantom.scanner import TILE_PX, write_pyramid
from cleanslide.data.slides import deep_zoom
from cleanslide.errors import BadInput, Problems
from cleanslide.execution.context import run_context
from cleanslide.execution.disk import check_free
from cleanslide.execution.plan import Plan, Task, TaskContext, complete
from cleanslide.outputs import OutputFolder, check_writable

_LOSSLESS: dict[str, Any] = {"compression": "deflate", "compressionargs": {"level": 1}, "predictor": True}


@dataclass(frozen=True)
class _Export(Task):
    stage = "Writing slides"
    slide: LabelledSlide
    types: Sequence[str]
    folder: Path

    @property
    def key(self) -> str:
        return self.slide.name

    @property
    def _is_zipped(self) -> bool:
        """Few tools read zipped tiles, so those become a TIFF with the same pixels."""
        return self.slide.pixels.slide.vendor == deep_zoom.VENDOR

    @property
    def size_bytes(self) -> int:
        header = self.slide.pixels.slide
        return 2 * prod(header.levels[0]) if self._is_zipped else sum(file.stat().st_size for file in header.files())

    def row(self) -> dict[str, str]:
        slide, header = self.slide, self.slide.pixels.slide
        name = f"{slide.name}.tiff" if self._is_zipped else header.path.name
        # A slide of several files, or one whose name is shared, gets a folder.
        apart = not self._is_zipped and (header.path.stem != slide.name or len(header.files()) > 1)
        return {
            "slide": f"slides/{slide.name}/{name}" if apart else f"slides/{name}",
            "annotation": f"masks/{slide.name}.png" if slide.truth.touched().any() else "clean",
            "case": slide.case,
            "fold": slide.fold,
            "mpp": str(header.mpp),
        }

    def done(self) -> bool:
        return False

    def run(self, context: TaskContext) -> Iterator[float]:
        row, header, truth = self.row(), self.slide.pixels.slide, self.slide.truth
        (target := self.folder / row["slide"]).parent.mkdir(parents=True, exist_ok=True)
        if self._is_zipped:
            self._convert(target)
        for file in () if self._is_zipped else header.files():
            (copy := target.parent / file.relative_to(header.path.parent)).parent.mkdir(exist_ok=True)
            shutil.copyfile(file, copy)
        if row["annotation"] != "clean":
            mask = truth.mask(self.types)
            (self.folder / "masks").mkdir(exist_ok=True)
            Image.fromarray(np.where(truth.touched() & (mask == 0), 255, mask)).save(self.folder / row["annotation"])
        yield 1

    def _convert(self, target: Path) -> None:
        pixels, header = self.slide.pixels, self.slide.pixels.slide
        (width, height), level = header.levels[0], deep_zoom.levels_of(header.path)[0]
        corners = ((x, y) for y in range(0, height, TILE_PX) for x in range(0, width, TILE_PX))
        tiles = (level.read(x, y, min(TILE_PX, width - x), min(TILE_PX, height - y)) for x, y in corners)
        smaller = (pixels.overview((max(1, round(width / by)), max(1, round(height / by)))) for by in (4, 16))
        with deep_zoom.reading(header.path):
            write_pyramid(target, tiles, (width, height), smaller, "Exported by cleanslide", header.mpp, **_LOSSLESS)


def export(dataset: str | Path, *, out: str | Path, **options: Any) -> Path:
    """Writes the labelled slides, with masks of one pixel a cell, and a list with folds. `out` must be new or empty."""
    folder, problems = OutputFolder(out), Problems()
    with problems.gather():
        folder.check_unused(LIST_FILE)
    with run_context(options) as context:
        listing = read_listing(dataset, Path(), context.store, problems)
        if listing.card.task != "artifact":
            raise BadInput(
                f"{listing.name}: is for the task '{listing.card.task}', and this command is for 'artifact'."
            )
        cohort = open_cohort(listing, ProtocolOptions(), context, problems)
        check_writable(folder.path)
        found, record = cohort.dataset, cohort.dataset_record
        card = listing.card.model_dump(
            include={"description", "licence", "sources", "model_labelled", "ranked_types"}, exclude_none=True
        )
        card |= {
            "name": f"{record.name[:100]}-export",
            "origin": record.origin,
            "drawn_from": [record.name, *record.drawn_from],
        }
        values = {name: {"value": value} for value, name in enumerate(found.types, 1)} | {IGNORE: {"value": 255}}
        with folder.creating(LIST_FILE) as staging:
            tasks = {slide.name: _Export(slide, found.types, staging.absolute()) for slide in found.slides}
            check_free(staging, sum(task.size_bytes for task in tasks.values()), "Give --out a larger disk.")
            complete(context.executor, Plan.of(tasks))
            (staging / CARD_FILE).write_bytes(card_bytes(card, values))
            (staging / LIST_FILE).write_bytes(table_bytes([task.row() for task in tasks.values()]))
        folder.hand_over()
    return folder.path
