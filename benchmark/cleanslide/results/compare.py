"""Compares two arms' stored results, by the rules of their track."""

import re
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING

from cleanslide.errors import BadInput, Problems, shorten_list
from cleanslide.results.base import BaseResult
from cleanslide.results.files import STALE, Source, read_results
from cleanslide.results.study import read_study
from cleanslide.tracks import TRACK_NAMES, get_track
from cleanslide.userfiles import StrictModel


class Conclusion(StrictModel):
    """The answer to a comparison. Each track has its own fields, among them these two."""

    if TYPE_CHECKING:
        outcome: str
        summary: str

    @abstractmethod
    def lines(self) -> list[str]:
        """Returns the details that are shown under the summary."""

    def in_full(self) -> list[str]:
        """Returns all of its sentences. The first says whether the candidate is better."""
        return [self.summary, *self.lines()]

    def __str__(self) -> str:
        return "\n  ".join(self.in_full())


def compare(
    baseline: Source | Iterable[Source], candidate: Source | Iterable[Source], *, study: str | Path | None = None
) -> Conclusion:
    """Each side is one result, or several seeds of one arm. The criteria are the study's, or else the defaults."""
    problems, sides = Problems(), []
    for source in (baseline, candidate):
        with problems.gather():
            sides.append(read_results(source))
    with problems.gather():
        found = None if study is None else read_study(study)
    problems.raise_any()
    if not all(sides):
        raise BadInput("One side of the comparison has no result.")
    if len({result.task for side in sides for result in side} | ({found.task} if found else set())) > 1:
        raise BadInput(f"The results, and any study, must all be of one task: {' or '.join(TRACK_NAMES)}.")
    return get_track(sides[0][0].task).compare(sides[0], sides[1], found)


def two_sides(sources: Sequence[str]) -> list[list[str]]:
    """Tells a command's baseline from its candidate, after the shell has turned two patterns into all their files."""
    if len(sources) == 2 and not any(source.endswith(STALE) for source in sources):
        return [[source] for source in sources]
    files = [source for source in sources if not source.endswith(STALE)]
    sides = [[*side] for _, side in groupby(files, lambda file: re.sub(r"\.seed\d+\.json$", "", file))]
    if len(sides) != 2:
        found = shorten_list([Path(side[0]).name for side in sides], 4)
        raise BadInput(f"Give two arms, the baseline first. These files are of {len(sides)}: {found}.")
    return sides


def check_one_arm(results: Sequence[BaseResult]) -> None:
    """One side of a comparison must be the complete results of one arm, each seed once."""
    if len({(result.fingerprint[2:], *result.traits.values()) for result in results}) > 1:
        arms = ", ".join(sorted({result.arm for result in results}))
        raise BadInput(f"{arms}: differ in detector, pool or experiment. One side of a comparison is one arm's seeds.")
    if len({result.seed for result in results}) < len(results):
        raise BadInput(f"{results[0].arm}: a seed is given twice. Give each seed's result once.")
    for result in results:
        if reason := result.incomplete_reason():
            raise BadInput(f"{result.arm}: is incomplete, so it cannot be compared: {reason}")
