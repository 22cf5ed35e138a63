"""Compares stored results."""

from collections.abc import Iterable
from pathlib import Path

from cleanslide.errors import Problems
from cleanslide.metrics.files import Source, read_results
from cleanslide.verdicts.criteria import default_criteria
from cleanslide.verdicts.study import read_study
from cleanslide.verdicts.verdict import Verdict, judge


def compare(
    baseline: Source | Iterable[Source], candidate: Source | Iterable[Source], *, study: str | Path | None = None
) -> Verdict:
    """The candidate against the baseline, each one result or several seeds', by a study's criteria or the defaults."""
    problems = Problems()
    sides = []
    for source in (baseline, candidate):
        with problems.gather():
            sides.append(read_results(source))
    with problems.gather():
        found = None if study is None else read_study(study)
    problems.raise_any()
    old, new = sides
    if found is None:
        return judge(old, new, default_criteria(), None)
    # Where the study compares these very arms, it may hold them to only some of its criteria.
    pair = tuple(result.arm for side in sides for result in side[:1])
    own = [
        found.design.criteria_of(each) for each in found.design.comparisons if (each.baseline, each.candidate) == pair
    ]
    criteria = {name: criterion for each in own for name, criterion in each.items()}
    return judge(old, new, criteria or found.design.criteria, found.record, found.departures(*filter(None, sides)))
