"""Draws folds by case."""

from collections import Counter
from collections.abc import Mapping, Sequence

from cleanslide.cache.digests import digest


def draw_folds(slides_of_case: Mapping[str, Sequence[frozenset[str]]], count: int, seed: int) -> dict[str, str]:
    """The fold of each case. A slide is given as its traits: being clean, or its artifact types.

    Each case goes to the fold that has the least of what it brings, the rarest traits first and counting most.
    Ties are broken by digests, so the draw depends on neither the order of the rows nor a library's generator.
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
