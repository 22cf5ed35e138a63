"""Splits slides by case, and checks that no case or copied slide lands on both sides. Both tracks use it."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

from cleanslide.cache.digests import digest
from cleanslide.data.datasets.listing import Listing, tcga_case
from cleanslide.data.datasets.slide_list import Row
from cleanslide.errors import Problems

Item = TypeVar("Item")


def group_by(items: Iterable[Item], key: Callable[[Item], Hashable]) -> list[list[Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return [*groups.values()]


def repeats(items: Iterable[Item], key: Callable[[Item], Hashable]) -> list[list[Item]]:
    return [group for group in group_by(items, key) if len(group) > 1]


def draw_cases(strata: Mapping[str, Hashable], share: float, *seed: object) -> set[str]:
    """Draws that share of the cases of each stratum. It takes at least one and leaves at least one, if it can."""
    drawn: set[str] = set()
    for cases in group_by(strata, strata.__getitem__):
        count = min(max(1, round(share * len(cases))), len(cases) - 1)
        drawn.update(sorted(cases, key=lambda case: digest(*seed, case))[:count])
    return drawn


def with_tcga_cases(listing: Listing) -> Listing:
    """Makes one case of the slides that share a TCGA barcode and have no case in the list."""
    shared = Counter(tcga_case(row.slide) for row in listing.rows if row.labelled)
    rows = [
        replace(row, case=barcode) if not row.case and shared[barcode := tcga_case(row.slide)] > 1 else row
        for row in listing.rows
    ]
    return replace(listing, rows=rows)


def check_cases_whole(slides: Iterable[tuple[Row, str, str]], kind: str, problems: Problems) -> None:
    """Each slide is given as its row, its case, and its fold or split. `kind` is "folds" or "splits"."""
    for case in repeats(slides, lambda slide: slide[1].casefold()):
        if len(groups := sorted({group for *_, group in case})) > 1:
            problems.add(
                f"{case[-1][0].place}: case {case[0][1]} is in {kind} {', '.join(groups)}, "
                "so training would see its test data. Keep it in one."
            )


def check_names(listing: Listing, problems: Problems) -> None:
    for first, *again in repeats(listing.rows, lambda row: row.slide.resolve()):
        problems.add(f"{again[0].place}: {first.slide.name} is listed twice. List it once.")
    names = listing.slide_names()
    for one, another, *_ in repeats(names, lambda path: names[path].casefold()):
        problems.add(f"{listing.path}: {one} and {another} would share one name. Rename one.")


def check_copies(slides: Iterable[tuple[Row, str]], problems: Problems) -> None:
    """Each slide is given as its row and the digest of its content."""
    for (first, _), *copies in repeats(slides, lambda slide: slide[1]):
        for row, _ in copies:
            if row.slide.resolve() != first.slide.resolve():
                problems.add(f"{row.place}: {row.slide.name} is a copy of {first.slide.name}. List it once.")


def draw_folds(slides_of_case: Mapping[str, Sequence[frozenset[str]]], count: int, seed: int) -> dict[str, str]:
    """Returns the fold of each case. A slide is given as its traits: being clean, or its artifact types.

    Each case goes to the fold that has the fewest slides with its traits. Rare traits go first and count most. Ties are
    broken by digests, so the draw depends on neither the order of the rows nor a library's generator.
    """
    traits = {case: Counter(trait for slide in slides for trait in slide) for case, slides in slides_of_case.items()}
    total = sum(traits.values(), Counter[str]())
    folds = [f"F{number + 1}" for number in range(min(count, len(traits)))]
    held = {fold: Counter[str]() for fold in folds}
    size = Counter[str]()

    def turn(case: str) -> tuple[int, int, str]:
        return min((total[trait] for trait in traits[case]), default=0), -len(slides_of_case[case]), digest(seed, case)

    def crowding(case: str, fold: str) -> tuple[float, int]:
        return sum(n * held[fold][trait] / total[trait] for trait, n in sorted(traits[case].items())), size[fold]

    drawn = {}
    for case in sorted(traits, key=turn):
        drawn[case] = fold = min(folds, key=lambda fold: crowding(case, fold))
        held[fold] += traits[case]
        size[fold] += len(slides_of_case[case])
    return drawn
