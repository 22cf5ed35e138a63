"""`inject` turns clean slides into a new data set, with artifacts whose truth is exact."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from cleanslide.artifact.cohort import Cohort, open_cohort
from cleanslide.artifact.plan import lay_out
from cleanslide.artifact.pools.layout import RANKED, Layout
from cleanslide.artifact.protocol import ProtocolOptions
from cleanslide.cache.digests import seed_from
from cleanslide.data.constants import CELL_PX
from cleanslide.data.datasets.listing import CARD_FILE, LIST_FILE, Listing, read_listing
from cleanslide.data.datasets.slide_list import table_bytes
from cleanslide.data.phantom.artifacts import KINDS
from cleanslide.data.phantom.injection import MIN_BOX_PX, Spot, choose_spots, write_copy
from cleanslide.errors import BadInput, Problems
from cleanslide.execution.context import RunContext, run_context
from cleanslide.execution.disk import check_free
from cleanslide.execution.plan import Plan, Task, TaskContext, complete
from cleanslide.outputs import LEDGER, STAGING, OutputFolder, check_writable

STRENGTHS = (0.25, 0.5, 1.0)
MAX_STRENGTH = 4
_BYTES_A_PIXEL = 2


@dataclass(frozen=True)
class Injection:
    folder: Path
    sources: int
    strengths: list[float]
    artifacts: dict[str, int]  # By kind, at each strength.
    notes: list[str]

    def __str__(self) -> str:
        strengths = ", ".join(f"{strength:g}" for strength in self.strengths)
        counts = ", ".join(f"{count} {kind}" for kind, count in self.artifacts.items())
        return "\n".join(
            [
                f"Wrote {self.folder}: a control of each of {self.sources} slides, and copies at strength {strengths}.",
                f"Artifacts at each strength: {counts}.",
                *(f"Note: {note}" for note in self.notes),
            ]
        )


def _pixels(layout: Layout) -> int:
    return prod(CELL_PX * (span.stop - span.start) for span in layout.slide.pixels.slide.scanned_cells)


def _tissue(layout: Layout) -> np.ndarray:
    return layout.region(RANKED)[layout.slide.pixels.slide.scanned_cells]


@dataclass(frozen=True)
class _Copy(Task):
    stage = "Injecting"
    layout: Layout
    spots: tuple[Spot, ...]
    strength: float
    folder: Path

    @property
    def key(self) -> str:
        return f"{self.layout.slide.name}-{f'strength-{self.strength:g}' if self.spots else 'control'}"

    def row(self, prefix: str) -> dict[str, str]:
        return {
            "slide": f"{prefix}slides/{self.key}.tiff",
            "annotation": f"{prefix}masks/{self.key}.png" if self.spots else "clean",
            "case": self.layout.slide.case,
            "source": self.layout.slide.identity,
            "strength": f"{self.strength:g}",
        }

    def done(self) -> bool:
        return False

    def run(self, context: TaskContext) -> Iterator[float]:
        files = self.folder / "slides" / f"{self.key}.tiff", self.folder / "masks" / f"{self.key}.png"
        write_copy(self.layout.slide.pixels, _tissue(self.layout), self.spots, self.strength, *files)
        yield 1

    @property
    def memory_mb(self) -> float:
        return 700 + _pixels(self.layout) * 0.6e-6


def inject(
    dataset: str | Path,
    *,
    out: str | Path,
    kinds: Sequence[str] = tuple(KINDS),
    strengths: Sequence[float] = STRENGTHS,
    seed: int = 0,
    assume_clean: bool = False,
    **options: Any,
) -> Injection:
    """Takes the data set's clean slides, and with `assume_clean` its unlabelled ones. `out` must be new or empty."""
    folder, kinds, strengths = Path(out), list(dict.fromkeys(kinds)), sorted({float(f"{s:g}") for s in strengths})
    problems = _checked(folder, kinds, strengths)
    with run_context(options) as context:
        listing = read_listing(dataset, Path(), context.store, problems)
        cohort = _clean_slides(listing, assume_clean, context, problems)
        check_writable(folder)
        pixels = sum(_pixels(layout) for layout in cohort.layouts.values())
        check_free(folder, pixels * (len(strengths) + 1) * _BYTES_A_PIXEL, "Take fewer slides or strengths.")
        lay_out([cohort], context, with_pools=False)
        spots = {
            name: tuple(choose_spots(_tissue(layout), kinds, seed_from(seed, layout.slide.identity)))
            for name, layout in cohort.layouts.items()
        }
        if not any(spots.values()):
            raise BadInput(f"{listing.path}: no clean slide has {MIN_BOX_PX} px of tissue at 10x. Check 'mpp'.")
        copies = [
            _Copy(cohort.layouts[name], spots[name] if strength else (), strength, folder / STAGING)
            for name in spots
            for strength in ([0.0, *strengths] if spots[name] else [])
        ]
        with OutputFolder(folder).creating(LIST_FILE) as staging:
            _write(staging, copies, cohort, seed, context)
        (folder / LEDGER).unlink()  # The slides are the user's data from now on, and other commands must find them.
    notes = []
    if unused := len(listing.rows) - len(cohort.layouts):
        notes.append(f"Slides that are not known to be clean ({unused}) were left out.")
    if small := [name for name, found in spots.items() if not found]:
        notes.append(f"These slides have too little tissue for an artifact, and were left out: {', '.join(small)}.")
    counts = {kind: sum(spot.kind == kind for found in spots.values() for spot in found) for kind in kinds}
    return Injection(folder, len(spots) - len(small), strengths, counts, notes)


def _checked(folder: Path, kinds: Sequence[str], strengths: Sequence[float]) -> Problems:
    problems = Problems()
    if not kinds or not set(kinds) <= KINDS.keys():
        problems.add(f"--kind: must be among {', '.join(KINDS)}.")
    if not strengths or not all(0.01 <= strength <= MAX_STRENGTH for strength in strengths):
        problems.add(f"--strength: must be from 0.01 to {MAX_STRENGTH}. The phantom's artifacts have 1.")
    with problems.gather():
        OutputFolder(folder).check_unused(LIST_FILE)
    return problems


def _clean_slides(listing: Listing, assume_clean: bool, context: RunContext, problems: Problems) -> Cohort:
    none = f"{listing.path}: no slide is clean. Write 'clean' in the column 'annotation', or give --assume-clean."
    if not (assume_clean or listing.card.generator or any(row.labelled for row in listing.rows)):
        raise BadInput(*problems.found, none)
    cohort = open_cohort(
        listing.all_labelled() if assume_clean else listing.without_folds(), ProtocolOptions(), context, problems
    )
    # A mark too small to matter to a clean slide would still make the truth of its copies wrong.
    layouts = {name: each for name, each in cohort.layouts.items() if not each.slide.truth.touched().any()}
    if not layouts:
        raise BadInput(none)
    return replace(cohort, layouts=layouts)


def _write(folder: Path, copies: Sequence[_Copy], cohort: Cohort, seed: int, context: RunContext) -> None:
    for name in ("slides", "masks"):
        (folder / name).mkdir(parents=True)
    complete(context.executor, Plan.of({copy.key: copy for copy in copies}))
    _describe(folder, [copy.row("") for copy in copies], "injected", cohort, seed)
    if len(strengths := sorted({copy.strength for copy in copies} - {0})) > 1:
        for strength in strengths:
            rows = [copy.row("../") for copy in copies if copy.strength in (0, strength)]
            _describe(folder / f"strength-{strength:g}", rows, f"injected-{strength:g}", cohort, seed)


def _describe(folder: Path, rows: Sequence[dict[str, str]], suffix: str, cohort: Cohort, seed: int) -> None:
    source = cohort.dataset_record
    card = {
        "name": f"{source.name[:90]}-{suffix}",
        "description": f"Artifacts injected with seed {seed} into the clean slides of {source.label}.",
        "origin": "injected",
        "licence": cohort.listing.card.licence,
        "sources": cohort.listing.card.sources,
        "drawn_from": [source.name, *source.drawn_from],
        "clean_share": 0,
    }
    folder.mkdir(exist_ok=True)
    lines = (f"{key} = {json.dumps(value, ensure_ascii=False)}\n" for key, value in card.items())
    (folder / CARD_FILE).write_text("".join(lines), encoding="utf-8")
    (folder / LIST_FILE).write_bytes(table_bytes(rows))
