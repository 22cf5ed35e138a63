"""`inject` turns slides into a new data set, with artifacts whose truth is exact."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

from cleanslide.artifact.cohort import Cohort, open_cohort
from cleanslide.artifact.protocol import ProtocolOptions
from cleanslide.cache.store import Draft, Entry
from cleanslide.data.datasets.card import MAX_STRENGTH, MAX_STRENGTHS, MIN_STRENGTH, Injector, card_bytes
from cleanslide.data.datasets.listing import CARD_FILE, LIST_FILE, read_listing
from cleanslide.data.datasets.slide_list import table_bytes
from cleanslide.data.injector import KINDS, STRENGTHS
from cleanslide.data.phantom.injection import CONTROL, InjectionRecipe
from cleanslide.data.phantom.marks import COLOURS
from cleanslide.errors import BadInput, Problems
from cleanslide.execution.context import run_context
from cleanslide.execution.disk import check_free
from cleanslide.execution.plan import Plan, TaskContext, complete
from cleanslide.execution.slides import Inject
from cleanslide.outputs import OutputFolder, check_writable

_PATHS = ("slide", "annotation", "strength_map")


@dataclass(frozen=True)
class Injection:
    folder: Path
    sources: int
    strengths: list[float]
    artifacts: dict[str, int]  # By kind, in each set of copies.
    notes: list[str]
    mixed: bool = False

    def __str__(self) -> str:
        strengths = ", ".join(f"{strength:g}" for strength in self.strengths)
        counts = ", ".join(f"{count} {kind}" for kind, count in self.artifacts.items())
        copies = "a copy with the strengths" if self.mixed else "copies at strength"
        return "\n".join(
            [
                f"Wrote {self.folder}: a control of each of {self.sources} slides, and {copies} {strengths}.",
                f"Artifacts{'' if self.mixed else ' at each strength'}: {counts}.",
                *(f"Note: {note}" for note in self.notes),
            ]
        )


@dataclass(frozen=True)
class _InjectInto(Inject):
    """Writes the slides to the user's folder. Its entry only counts the artifacts."""

    folder: Path

    def make(self, draft: Draft, context: TaskContext) -> None:
        draft.facts.update(Counter(spot.kind for spot in self.recipe.write(self.folder, always=False)))


def inject(
    dataset: str | Path,
    *,
    out: str | Path,
    kinds: Sequence[str] = KINDS,
    strengths: Sequence[float] = STRENGTHS,
    mixed: bool = False,
    seed: int = 0,
    assume_clean: bool = False,
    **options: Any,
) -> Injection:
    """Takes the data set's labelled slides, and with `assume_clean` its unlabelled ones. `out` must be new or empty."""
    folder, kinds, strengths = Path(out), list(dict.fromkeys(kinds)), sorted({round(s, 3) for s in strengths})
    problems = _checked(folder, kinds, strengths, seed)
    with run_context(options) as context, context.cache.temporary() as scratch:
        listing = read_listing(dataset, Path(), context.store, problems)
        if not (assume_clean or listing.card.generator or any(row.labelled for row in listing.rows)):
            advice = "Give a mask or write 'clean' in the column 'annotation', or give --assume-clean."
            raise BadInput(*problems.found, f"{listing.path}: no slide is labelled. {advice}")
        cohort = open_cohort(listing.all_labelled() if assume_clean else listing, ProtocolOptions(), context, problems)
        settings = Injector(source=listing.name, seed=seed, kinds=cast(Any, kinds), strengths=strengths, mixed=mixed)
        recipes = [InjectionRecipe(slide, settings) for slide in cohort.dataset.slides]
        check_writable(folder)
        check_free(folder, sum(recipe.disk_bytes for recipe in recipes), "Take fewer slides or strengths, or --mixed.")
        with OutputFolder(folder).creating(LIST_FILE) as staging:
            tasks = {
                each.name: _InjectInto(Entry(scratch.place("injected", each.name)), each, staging.absolute())
                for each in recipes
            }
            complete(context.executor, Plan.of(tasks))
            placed = {name: task.entry.facts for name, task in tasks.items()}
            if not (written := [recipe for recipe in recipes if placed[recipe.name]]):
                raise BadInput(f"{listing.path}: no slide has room for an artifact on its tissue. Check 'mpp'.")
            _describe_all(staging, written, cohort)
        OutputFolder(folder).hand_over()
    notes = []
    if (unused := len(listing.rows) - len(recipes)) > 0:
        notes.append(f"Slides that are not labelled ({unused}) were left out.")
    if small := [name for name, found in placed.items() if not found]:
        notes.append(f"These slides have too little tissue for an artifact, and were left out: {', '.join(small)}.")
    counts = {kind: sum(found.get(kind, 0) for found in placed.values()) for kind in kinds}
    return Injection(folder, len(written), strengths, counts, notes, mixed)


def _checked(folder: Path, kinds: Sequence[str], strengths: Sequence[float], seed: int) -> Problems:
    problems = Problems()
    if not kinds or not set(kinds) <= {*KINDS}:
        problems.add(f"--kind: must be among {', '.join(KINDS)}.")
    if not 0 < len(strengths) <= MAX_STRENGTHS or not all(MIN_STRENGTH <= each <= MAX_STRENGTH for each in strengths):
        problems.add(f"--strength: give at most {MAX_STRENGTHS}, each from {MIN_STRENGTH} to {MAX_STRENGTH}.")
    if seed < 0:
        problems.add("--seed: must be 0 or more.")
    with problems.gather():
        OutputFolder(folder).check_unused(LIST_FILE)
    return problems


def _describe_all(folder: Path, recipes: Sequence[InjectionRecipe], cohort: Cohort) -> None:
    """Writes the data set of all the copies and, if there is a copy for each strength, one for each of those."""
    in_folds, seed = any(row.fold for row in cohort.listing.rows), recipes[0].settings.seed
    rows = [
        (ending, row | ({"fold": recipe.slide.fold} if in_folds else {}))
        for recipe in recipes
        for ending, row in recipe.rows().items()
    ]
    _describe(folder, [row for _, row in rows], "injected", cohort, seed)
    for copy in recipes[0].copies if len(recipes[0].copies) > 1 else ():
        own = [
            row | {column: f"../{row[column]}" for column in _PATHS if "/" in row[column]}
            for ending, row in rows
            if ending in (CONTROL, copy)
        ]
        _describe(folder / copy, own, copy.replace("strength", "injected"), cohort, seed)


def _describe(folder: Path, rows: Sequence[dict[str, str]], suffix: str, cohort: Cohort, seed: int) -> None:
    source = cohort.dataset_record
    card = {
        "name": f"{source.name[:90]}-{suffix}",
        "description": f"Artifacts injected with seed {seed} into the slides of {source.label}.",
        "origin": "injected",
        "licence": cohort.listing.card.licence,
        "sources": cohort.listing.card.sources,
        "drawn_from": [source.name, *source.drawn_from],
        "clean_share": 0,
    }
    folder.mkdir(exist_ok=True)
    (folder / CARD_FILE).write_bytes(card_bytes(card, {name: {"colour": colour} for name, colour in COLOURS.items()}))
    (folder / LIST_FILE).write_bytes(table_bytes(rows))
