"""A data set, checked and ready: its labelled slides, each with its pixels, truth, case and fold."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

from cleanslide.cache.digests import digest
from cleanslide.cache.store import Cache
from cleanslide.errors import Problems
from cleanslide.protocol import IGNORE, UNANNOTATED, Level, Origin, Protocol
from cleanslide.slides.card import Card, Shapes
from cleanslide.slides.folds import draw_folds
from cleanslide.slides.grandqc import GrandQC, read_grandqc
from cleanslide.slides.listing import Listing, tcga_case
from cleanslide.slides.reader import Pixels
from cleanslide.slides.slide import CREDIBLE_MPP, Slide, describe_slide
from cleanslide.slides.slide_list import Row
from cleanslide.slides.truth import Truth, read_truth
from cleanslide.userfiles import blaming

Item = TypeVar("Item")


@dataclass(frozen=True)
class LabelledSlide:
    name: str
    case: str
    fold: str
    identity: str  # The same on every machine. Window seeds and orders come from it.
    pixels: Pixels
    truth: Truth
    grandqc: GrandQC | None = None
    source: str = ""  # For an injected copy, the identity of the slide that it was made from.


@dataclass(frozen=True)
class Dataset:
    name: str
    path: Path
    digest: str
    origin: Origin
    slides: tuple[LabelledSlide, ...]
    notes: tuple[str, ...]

    @property
    def folds(self) -> list[str]:
        return sorted({slide.fold for slide in self.slides})

    def as_one_fold(self, name: str) -> "Dataset":
        return replace(self, slides=tuple(replace(slide, fold=name) for slide in self.slides))


def open_row(row: Row, card: Card, level: Level, cache: Cache) -> tuple[Slide, Truth, GrandQC | None]:
    """Files that are not there are passed over, to be named together with the other rows'."""
    slide = describe_slide(row.slide, row.mpp, card.level or level)
    annotation, tissue, mask = (
        path if path and path.is_file() else None for path in (row.annotation, row.tissue, row.grandqc)
    )
    return slide, read_truth(slide, annotation, tissue, card, cache), read_grandqc(mask, slide, cache) if mask else None


def open_dataset(listing: Listing, protocol: Protocol, cache: Cache, problems: Problems) -> Dataset:
    """Checks every file, then raises all `problems`, the caller's too, before the long work of hashing slides."""
    listing = with_tcga_cases(listing)
    rows = [row for row in listing.rows if row.labelled]
    if listing.rows and not rows:
        problems.add(f"{listing.path}: no slide is labelled. In the column 'annotation', give a mask or write 'clean'.")
    _check_rows(listing.rows, problems)
    opened: list[tuple[Row, Slide, Truth, GrandQC | None]] = []
    for row in rows:
        with problems.gather():
            if row.slide.is_file():
                opened.append((row, *open_row(row, listing.card, protocol.level, cache)))

    def content(slide: Slide) -> str:
        with blaming(slide.path):
            return cache.content_digest(slide.files())

    for same_size in _repeats(opened, lambda item: item[1].path.stat().st_size):
        with problems.gather():
            for (first, *_), *copies in _repeats(same_size, lambda item: content(item[1])):
                for row, *_ in copies:
                    if row.slide.resolve() != first.slide.resolve():
                        problems.add(f"{row.place}: {row.slide.name} is a copy of {first.slide.name}. List it once.")
    for (first, *_), (row, *_), *_ in _repeats(
        [item for item in opened if item[1].series], lambda item: item[1].series
    ):
        problems.add(f"{row.place}: {row.slide.name} and {first.slide.name} are one DICOM series. List one of them.")
    check_names(listing, problems)
    problems.raise_any()

    slides, names = [], listing.slide_names()
    for row, slide, truth, grandqc in opened:
        found, name = content(slide), names[row.slide]
        identity = listing.recipes[row.slide] if listing.recipes else found
        pixels, source = Pixels.of(slide, found, cache), row.extra.get("source", "") if slide.injected else ""
        slides.append(LabelledSlide(name, row.case or name, row.fold, identity, pixels, truth, grandqc, source))
    slides.sort(key=lambda slide: slide.name)
    if not slides[0].fold:
        slides = _with_drawn_folds(slides, protocol)
    return Dataset(
        name=listing.name,
        path=listing.path,
        digest=_digest(listing, slides),
        origin=_origin(listing, slides),
        slides=tuple(slides),
        notes=tuple(_notes(listing, slides)),
    )


def with_tcga_cases(listing: Listing) -> Listing:
    """Slides with one barcode are of one patient, though the list names no case."""
    shared = Counter(tcga_case(row.slide) for row in listing.rows if row.labelled)
    rows = [
        replace(row, case=barcode) if not row.case and shared[barcode := tcga_case(row.slide)] > 1 else row
        for row in listing.rows
    ]
    return replace(listing, rows=rows)


def check_apart(training: Dataset, test: Dataset) -> None:
    """A detector must not be tested on a case that it was fitted on."""

    def marks(slide: LabelledSlide) -> list[str]:
        return [slide.identity, slide.source, slide.case.casefold(), tcga_case(slide.pixels.slide.path).casefold()]

    seen = {mark: slide for slide in training.slides for mark in marks(slide) if mark}
    problems = Problems()
    for slide in test.slides:
        if twin := next((seen[mark] for mark in marks(slide) if mark in seen), None):
            same = "the same slide" if twin.identity == slide.identity else "of the same case"
            problems.add(
                f"{test.path}: {slide.name} (case {slide.case}) is {same} as {twin.name} in {training.name}, "
                "which is fitted on. Take it out of one or, if the cases differ, name them in the column 'case'."
            )
    problems.raise_any()


def _origin(listing: Listing, slides: list[LabelledSlide]) -> Origin:
    if listing.recipes:
        return "synthetic"
    # The files say so themselves, in case they are listed without their card.
    return "injected" if any(slide.pixels.slide.injected for slide in slides) else listing.card.origin


def _repeats(items: Sequence[Item], key: Callable[[Item], Hashable]) -> list[list[Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return [group for group in groups.values() if len(group) > 1]


def check_names(listing: Listing, problems: Problems) -> None:
    for first, *again in _repeats(listing.rows, lambda row: row.slide.resolve()):
        problems.add(f"{again[0].place}: {first.slide.name} is listed twice. List it once.")
    names = listing.slide_names()
    for one, another, *_ in _repeats(list(names), lambda path: names[path].casefold()):
        problems.add(f"{listing.path}: {one} and {another} would share one name. Rename one.")


def _check_rows(rows: list[Row], problems: Problems) -> None:
    for row in rows:
        for kind, path in (("slide", row.slide), ("annotation", row.annotation), ("tissue", row.tissue)):
            if path and not path.is_file():
                problems.add(f"{row.place}: the {kind} file {path} is not there.")
    labelled = [row for row in rows if row.labelled]
    named = {row.case.casefold() for row in labelled}
    # A slide with no case is a case of its own name, which another row may have given too.
    in_cases = [row for row in labelled if row.fold and (row.case or row.slide.stem.casefold() in named)]
    for case in _repeats(in_cases, lambda row: (row.case or row.slide.stem).casefold()):
        if len(folds := sorted({row.fold for row in case})) > 1:
            name = case[0].case or case[0].slide.stem
            problems.add(f"{case[-1].place}: case {name} is in folds {', '.join(folds)}. Keep it in one.")
    if any(row.fold for row in labelled):
        for row in labelled:
            if not row.fold:
                problems.add(f"{row.place}: no fold, though other slides have one. Fill the column, or empty it.")


def _with_drawn_folds(slides: list[LabelledSlide], protocol: Protocol) -> list[LabelledSlide]:
    traits = defaultdict(list)
    for slide in slides:
        kinds = {UNANNOTATED} if slide.truth.clean else set(slide.truth.classes) - {UNANNOTATED, IGNORE}
        traits[slide.case].append(frozenset(kinds))
    drawn = draw_folds(traits, protocol.folds, protocol.fold_seed)
    return [replace(slide, fold=drawn[slide.case]) for slide in slides]


def _digest(listing: Listing, slides: list[LabelledSlide]) -> str:
    described = [
        (
            slide.name,
            slide.case,
            slide.identity,
            slide.pixels.slide.mpp,
            None if listing.recipes else slide.truth.content,
            *filter(None, [slide.pixels.slide.bounds]),
        )
        for slide in slides
    ]
    stated = {"classes", "clean_share", "annotation_origin"} | (
        {"shapes"} if listing.card.shapes != Shapes() else set()
    )
    return digest(described, listing.card.model_dump(include=stated, exclude_none=True))


def _notes(listing: Listing, slides: list[LabelledSlide]) -> Iterator[str]:
    if unlabelled := [row.slide.name for row in listing.rows if not row.labelled]:
        yield f"Not labelled, so in no pool or metric: {', '.join(unlabelled)}."
    if coarse := [slide.name for slide in slides if slide.pixels.slide.mpp > CREDIBLE_MPP[1]]:
        yield f"Coarser than 5x, so without the detail that detectors expect: {', '.join(coarse)}."
    clean = [slide for slide in slides if slide.truth.clean]
    if listing.card.clean_slides not in (None, len(clean)):
        yield f"{len(clean)} slides are clean, but the card expects {listing.card.clean_slides}. Check the annotations."
    masked = [slide.name for slide in clean if slide.truth.content[0] and not listing.recipes]
    if masked and listing.card.clean_slides != len(clean):
        yield f"Counted as clean, since their annotations mark next to nothing: {', '.join(masked)}."
    for slide in slides:
        yield from (f"{slide.name}: {remark}." for remark in slide.truth.remarks)
