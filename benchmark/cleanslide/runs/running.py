"""Runs detectors on a data set, from slides to verdicts."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from cleanslide.boards.questions import beside_published, questions
from cleanslide.metrics.result import Result
from cleanslide.pools.pool import Picking
from cleanslide.runs.arms import Lineup
from cleanslide.runs.assembly import trial_result
from cleanslide.runs.cohort import Cohorts
from cleanslide.runs.disk import check_disk
from cleanslide.runs.opening import open_run
from cleanslide.runs.options import Workshop, checked_options, workshop
from cleanslide.runs.output import OutFolder
from cleanslide.runs.plan import raise_bad_input
from cleanslide.runs.planning import Entrant, Trial, plan_detection
from cleanslide.runs.preparing import lay_out
from cleanslide.runs.report import Report, RunFailed
from cleanslide.runs.request import Request, TumorRequest, read_request
from cleanslide.runs.tumor.running import run_tumor
from cleanslide.verdicts.comparing import judge_in
from cleanslide.verdicts.study import Study

DEMO_STUDY = "phantom"


def run(
    study: str | Path | None = None,
    *,
    out: str | Path,
    dataset: str | Path | None = None,
    fit_on: str | Path | None = None,
    detector: str | Path | None = None,
    pools: Sequence[str] = (),
    seeds: Sequence[int] = (),
    experiments: Sequence[int] = (),
    params: Mapping[str, Any] | None = None,
    **options: Any,
) -> Report:
    """Runs a study's arms; or `detector`, on a study's terms or on a bare data set.

    Raises `BadInput`, with every problem that can be known, before the long work. Raises `RunFailed` if an arm
    fails, after the others have been finished and written.
    """
    with workshop(checked_options(options)) as shop:
        request = read_request(study, dataset, detector, pools, seeds, params, fit_on, experiments)
        return _run(request, Report(Path(out)), shop)


def demo(out: str | Path = "cleanslide-demo", **options: Any) -> Report:
    """The built-in study on generated slides. Arms whose weights cannot be fetched are left out, with a note."""
    with workshop(checked_options(options)) as shop:
        return _run(read_request(DEMO_STUDY), Report(Path(out)), shop, offline_ok=True)


def _run(request: Request | TumorRequest, report: Report, shop: Workshop, offline_ok: bool = False) -> Report:
    if isinstance(request, TumorRequest):
        return run_tumor(request.study, request.arms, report, shop)
    folder = OutFolder(report.out, request.lineup.label)
    with request.problems.gather():
        folder.prepare(arm.submission.folder for arm in request.lineup.arms)
    opened = open_run(request, report.out, shop, report.notes if offline_ok else None)
    lineup, cohorts, failures = opened.lineup, opened.cohorts, opened.failures

    trials = run_trials(opened.entrants, cohorts, opened.pickings, shop, failures)
    results = [trial_result(trial) for trial in trials]
    report.results += results
    folder.note_failures(lineup.trials, failures, report)
    _add_verdicts(request.study, lineup, results, report)
    folder.write(report)
    for test_on, cohort in cohorts.items() if shop.options.overlays else ():
        if own := [trial for trial in trials if trial.cohort is cohort]:
            first_seeds = [trial for trial in own if trial.seed == trial.entrant.arm.seeds[0]] or own
            shown = {trial.entrant.arm.name: trial.judgements for trial in first_seeds}
            report.written["overlays"] = folder.write_overlays(shown, cohort, test_on, shop.cache, shop.executor)
    folder.write_board(report, request.study, {cohort.terms for cohort in cohorts.values()})
    if report.failures:
        raise RunFailed(report)
    return report


def run_trials(
    entrants: Sequence[Entrant],
    cohorts: Cohorts,
    pickings: Mapping[str, Picking],
    shop: Workshop,
    failures: dict[str, Exception],
) -> list[Trial]:
    """The trials that were finished. Why the others were not is added to `failures`."""
    if entrants:
        lay_out(cohorts.values(), shop, with_pools=any(entrant.abilities.fits for entrant in entrants))
    plan, trials = plan_detection(entrants, cohorts, pickings, shop.cache)
    check_disk(plan, shop)
    failures |= shop.executor.execute(plan)
    raise_bad_input(failures)
    return [trial for trial in trials if trial.goal not in failures]


def _add_verdicts(study: Study, lineup: Lineup, every: Sequence[Result], report: Report) -> None:
    """A verdict needs every seed of both its arms: one on the seeds that happened to finish would be another."""
    results = {arm.name: [result for result in every if result.arm == arm.name] for arm in lineup.arms}
    whole = [arm for arm in lineup.arms if len(results[arm.name]) == len(arm.seeds)]
    report.verdicts += [judge_in(study, each, every) for each in lineup.keeping(whole).comparisons]
    report.tables += filter(None, [questions(report.verdicts), beside_published(every, study.design.published)])
