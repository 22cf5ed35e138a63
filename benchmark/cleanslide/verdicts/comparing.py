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
    criteria, record = default_criteria(), None
    with problems.gather():
        if study is not None:
            found = read_study(study)
            criteria, record = found.design.criteria, found.record
    problems.raise_any()
    return judge(sides[0], sides[1], criteria, record)
