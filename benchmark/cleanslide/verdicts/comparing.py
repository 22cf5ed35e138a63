"""Compares stored results."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from cleanslide.errors import BadInput, Problems
from cleanslide.metrics.files import Source, read_results
from cleanslide.metrics.result import Result
from cleanslide.metrics.tumor_result import TumorResult
from cleanslide.verdicts.arm import ArmResults
from cleanslide.verdicts.criteria import Bootstrap, Criterion, NotHigher, Ratio, Sensitivity, default_criteria
from cleanslide.verdicts.difference import Difference, difference
from cleanslide.verdicts.study import Comparison, Study
from cleanslide.verdicts.tasks import read_any_study
from cleanslide.verdicts.tumor_study import TumorStudy
from cleanslide.verdicts.verdict import Verdict, judge


def compare(
    baseline: Source | Iterable[Source], candidate: Source | Iterable[Source], *, study: str | Path | None = None
) -> Verdict | Difference:
    """The candidate against the baseline, each one result or several seeds', by a study's criteria or the defaults."""
    problems = Problems()
    sides = []
    for source in (baseline, candidate):
        with problems.gather():
            sides.append(read_results(source))
    with problems.gather():
        found = None if study is None else read_any_study(study)
    problems.raise_any()
    tasks = {result.task for side in sides for result in side} | ({found.design.task} if found else set())
    if len(tasks) > 1:
        raise BadInput("The results, and any study, must all be of one task: artifact or tumor.")
    if tasks == {"tumor"}:
        return difference(*([each for each in side if isinstance(each, TumorResult)] for side in sides))
    assert not isinstance(found, TumorStudy)
    old, new = (ArmResults(tuple(each for each in side if isinstance(each, Result))) for side in sides)
    cautions = found.departures(old.results, new.results) if found else []
    return judge(old, new, criteria_between(found, old, new), found.record if found else None, cautions)


def criteria_between(study: Study | None, old: ArmResults, new: ArmResults) -> dict[str, Criterion]:
    """Those that the study holds these very arms to. For other arms, all that it has for two arms on such data."""
    if study is None:
        return default_criteria()
    design, test_on = study.design, study.test_of(old.results[0])
    own, here, elsewhere = dict[str, Criterion](), set[str](), set[str]()
    for each in design.comparisons:
        own |= design.criteria_of(each) if each.arms == [old.name, new.name] else {}
        (here if design.arms[each.baseline].test_on == test_on else elsewhere).update(design.criteria_of(each))
    general: dict[str, Criterion] = {
        name: criterion
        for name, criterion in design.criteria.items()
        if isinstance(criterion, Ratio | NotHigher | Sensitivity | Bootstrap) and name not in elsewhere - here
    }
    return own or general or default_criteria()


def judge_in(study: Study, comparison: Comparison, results: Sequence[Result]) -> Verdict:
    """One of a study's comparisons, from the results of all its arms."""
    old, *via, new = arms = [ArmResults(tuple(r for r in results if r.arm == name)) for name in comparison.arms]
    criteria, cautions = study.design.criteria_of(comparison), study.departures(*(arm.results for arm in arms))
    alike = [each for each in study.design.comparisons if each.arms == [old.name, new.name]]
    guards = [c for each in alike for c in study.design.criteria_of(each).values() if isinstance(c, Sensitivity)]
    verdict = judge(old, new, criteria, study.record, cautions, via, comparison.seeds, guards)
    return named(verdict, comparison.name, comparison.published)


def named(verdict: Verdict, name: str | None, published: str | None) -> Verdict:
    if not name:
        return verdict
    seeds = f", seed {', '.join(map(str, verdict.seeds))}" if verdict.seeds else ""
    arms = f"{verdict.candidate.arm} against {verdict.baseline.arm}{seeds}, on {verdict.dataset.label}"
    summary = f"{name} {verdict.answer.capitalize()}: {arms}."
    return verdict.model_copy(update={"name": name, "published": published, "summary": summary})
