"""Compares stored results."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from cleanslide.errors import BadInput, Problems
from cleanslide.metrics.files import Source, read_results
from cleanslide.metrics.result import Result
from cleanslide.verdicts.criteria import default_criteria
from cleanslide.verdicts.study import Comparison, Study, read_study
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
    design = found.design
    own = [design.criteria_of(each) for each in design.comparisons if tuple(each.arms) == pair]
    criteria = {name: criterion for each in own for name, criterion in each.items()}
    of_two = {name: criterion for name, criterion in design.criteria.items() if not criterion.vias[0]}
    if not (criteria := criteria or of_two):
        raise BadInput(f"{study}: each of its criteria takes more than two arms.")
    return judge(old, new, criteria, found.record, found.departures(*filter(None, sides)))


def judge_in(study: Study, comparison: Comparison, results: Sequence[Result]) -> Verdict:
    """One of a study's comparisons, from the results of all its arms."""
    old, *via, new = ([result for result in results if result.arm == name] for name in comparison.arms)
    criteria, cautions = study.design.criteria_of(comparison), study.departures(old, *via, new)
    verdict = judge(old, new, criteria, study.record, cautions, via, comparison.seeds)
    if not comparison.name:
        return verdict
    seeds = f", seed {', '.join(map(str, comparison.seeds))}" if comparison.seeds else ""
    arms = f"{new[0].arm} against {old[0].arm}{seeds}, on {verdict.dataset.label}"
    summary = f"{comparison.name} {verdict.answer.capitalize()}: {arms}."
    return verdict.model_copy(update={"name": comparison.name, "published": comparison.published, "summary": summary})
