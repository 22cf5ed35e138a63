"""A checked data set: its labelled slides, each with its pixels, truth, case and fold."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from cleanslide.cache.digests import digest
from cleanslide.cache.store import Cache
from cleanslide.data.annotations.truth import GrandQC, Strengths, Truth, read_grandqc, read_strengths, read_truth
from cleanslide.data.constants import IGNORE, UNANNOTATED, Level, Origin
from cleanslide.data.datasets.card import Card, Shapes
from cleanslide.data.datasets.listing import Listing, tcga_case
from cleanslide.data.datasets.slide_list import Row
from cleanslide.data.datasets.splits import (
    check_cases_whole,
    check_copies,
    check_names,
    draw_folds,
    repeats,
    with_tcga_cases,
)
from cleanslide.data.slides.reader import Pixels
from cleanslide.data.slides.slide import CREDIBLE_MPP, Slide, describe_slide
from cleanslide.errors import Problems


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
    strengths: Strengths | None = None
    control: "LabelledSlide | None" = (
        None  # For an injected copy, the slide that has the same pixels in unmarked cells.
    )

    @property
    def original(self) -> "LabelledSlide":
        return self.control or self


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

    @property
    def types(self) -> list[str]:
        return sorted({name for slide in self.slides for name in slide.truth.types})

    def as_one_fold(self, name: str) -> "Dataset":
        return replace(self, slides=tuple(replace(slide, fold=name) for slide in self.slides))


def open_row(row: Row, card: Card, level: Level, cache: Cache) -> tuple[Slide, Truth, GrandQC | None]:
    """Opens a row's files. Missing files are skipped here, and reported later together with those of other rows."""
    slide = describe_slide(row.slide, row.mpp, card.level or level)
    annotation, tissue, mask = (
        path if path and path.is_file() else None for path in (row.annotation, row.tissue, row.grandqc)
    )
    return slide, read_truth(slide, annotation, tissue, card, cache), read_grandqc(mask, slide, cache) if mask else None


def open_dataset(
    listing: Listing, cache: Cache, problems: Problems, level: Level = "exact", folds: int = 4, fold_seed: int = 0
) -> Dataset:
    """Checks every file and raises all `problems`, the caller's too, before the long work of hashing the slides."""
    listing = with_tcga_cases(listing)
    rows = [row for row in listing.rows if row.labelled]
    if listing.rows and not rows:
        problems.add(f"{listing.path}: no slide is labelled. In the column 'annotation', give a mask or write 'clean'.")
    _check_rows(listing.rows, problems)
    opened: list[tuple[Row, Slide, Truth, GrandQC | None]] = []
    for row in rows:
        with problems.gather():
            if row.slide.is_file():
                opened.append((row, *open_row(row, listing.card, level, cache)))
    for same_size in repeats(opened, lambda item: item[1].path.stat().st_size):
        with problems.gather():
            check_copies([(row, Pixels.of(slide, cache).source.digest) for row, slide, *_ in same_size], problems)
    for (first, *_), (row, *_), *_ in repeats((item for item in opened if item[1].series), lambda item: item[1].series):
        problems.add(f"{row.place}: {row.slide.name} and {first.slide.name} are one DICOM series. List one of them.")
    check_names(listing, problems)
    problems.raise_any()

    slides, controls, names = [], dict[tuple[str, str], LabelledSlide](), listing.slide_names()
    for row, slide, truth, grandqc in opened:
        pixels, name = Pixels.of(slide, cache), names[row.slide]
        identity = listing.recipes[row.slide] if listing.recipes else pixels.identity
        source = row.extra.get("source", "") if slide.injected else ""
        graded = read_strengths(row.strength_map, slide, cache) if row.strength_map else None
        slides.append(LabelledSlide(name, row.case or name, row.fold, identity, pixels, truth, grandqc, source, graded))
        if source and row.extra.get("strength") == "0":
            controls[source, slides[-1].case] = slides[-1]
    slides = [
        replace(each, control=controls.get((each.source, each.case))) if each.strengths else each for each in slides
    ]
    slides.sort(key=lambda slide: slide.name)
    if not slides[0].fold:
        slides = _with_drawn_folds(slides, folds, fold_seed)
    notes = tuple(_notes(listing, slides))
    return Dataset(listing.name, listing.path, _digest(listing, slides), _origin(listing, slides), tuple(slides), notes)


def check_apart(training: Dataset, test: Dataset) -> None:
    """Refuses a test set that shares a slide or a case with the training set."""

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
    if listing.card.generator:
        return "synthetic"
    # The files say so themselves, in case they are listed without their card.
    return "injected" if any(slide.pixels.slide.injected for slide in slides) else listing.card.origin


def _check_rows(rows: list[Row], problems: Problems) -> None:
    for row in rows:
        for kind, path in (
            ("slide", row.slide),
            ("annotation", row.annotation),
            ("tissue", row.tissue),
            ("strength", row.strength_map),
        ):
            if path and not path.is_file():
                problems.add(f"{row.place}: the {kind} file {path} is not there.")
    labelled = [row for row in rows if row.labelled]
    named = {row.case.casefold() for row in labelled}
    # A slide with no case is a case of its own name, which another row may also give as its case.
    in_cases = [row for row in labelled if row.fold and (row.case or row.slide.stem.casefold() in named)]
    check_cases_whole([(row, row.case or row.slide.stem, row.fold) for row in in_cases], "folds", problems)
    for row in labelled if any(row.fold for row in labelled) else ():
        if not row.fold:
            problems.add(f"{row.place}: has no fold, though other slides have one. Fill the column, or empty it.")


def _with_drawn_folds(slides: list[LabelledSlide], folds: int, seed: int) -> list[LabelledSlide]:
    traits = defaultdict(list)
    for slide in slides:
        kinds = {UNANNOTATED} if slide.truth.clean else set(slide.truth.classes) - {UNANNOTATED, IGNORE}
        traits[slide.case].append(frozenset(kinds))
    drawn = draw_folds(traits, folds, seed)
    return [replace(slide, fold=drawn[slide.case]) for slide in slides]


def _digest(listing: Listing, slides: list[LabelledSlide]) -> str:
    """Stored results carry this digest, so bounds and settings must stay out of it where they are the defaults."""
    described = []
    for each in slides:
        slide, truth = each.pixels.slide, None if listing.recipes else each.truth.content
        extras = slide.bounds, truth and each.strengths and each.strengths.content, each.control and each.control.name
        described.append((each.name, each.case, each.identity, slide.mpp, truth, *filter(None, extras)))
    stated = {"classes", "clean_share", "annotation_origin", *(["shapes"] if listing.card.shapes != Shapes() else [])}
    return digest(described, listing.card.model_dump(include=stated, exclude_none=True))


def _notes(listing: Listing, slides: list[LabelledSlide]) -> Iterator[str]:
    if unlabelled := [row.slide.name for row in listing.rows if not row.labelled]:
        yield f"These slides are not labelled, so they are in no pool or metric: {', '.join(unlabelled)}."
    if coarse := [slide.name for slide in slides if slide.pixels.slide.mpp > CREDIBLE_MPP[1]]:
        yield f"These slides are coarser than 5x, and lack the detail that detectors expect: {', '.join(coarse)}."
    clean = [slide for slide in slides if slide.truth.clean]
    if listing.card.clean_slides not in (None, len(clean)):
        yield f"{len(clean)} slides are clean, but the card expects {listing.card.clean_slides}. Check the annotations."
    masked = [slide.name for slide in clean if slide.truth.content[0] and not (listing.recipes or slide.source)]
    if masked and listing.card.clean_slides != len(clean):
        yield f"These slides count as clean, since their annotations mark almost nothing: {', '.join(masked)}."
    for slide in slides:
        yield from (f"{slide.name}: {remark}." for remark in slide.truth.remarks)
