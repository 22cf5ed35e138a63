"""`run`, `demo` and `dry_run`: from a study to its results, verdicts and board, in any track."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from cleanslide.errors import BadInput, Problems
from cleanslide.execution.arms import plain_params, trial_goal
from cleanslide.execution.context import RunContext, run_context
from cleanslide.execution.disk import Forecast, forecast
from cleanslide.reports.run_folder import Report, RunFailed, RunFolder
from cleanslide.results.run import RunRequest, StudyRun
from cleanslide.results.study import BaseStudy, choose_study, read_study
from cleanslide.runtime.manifest import find_submission
from cleanslide.tracks import DEFAULT_TRACK, TrackName, get_track

DEMO_STUDY = "phantom"


def run(
    study: str | Path | None = None,
    *,
    out: str | Path,
    dataset: str | Path | None = None,
    fit_on: str | Path | None = None,
    protocol: str | None = None,
    detector: str | Path | None = None,
    pools: Sequence[str] = (),
    seeds: Sequence[int] = (),
    experiments: Sequence[int] = (),
    params: Mapping[str, Any] | None = None,
    sweep: Mapping[str, Sequence[Any]] | None = None,
    maps: bool = False,
    **options: Any,
) -> Report:
    """Runs a study's own arms, or runs `detector` in a study or on a bare data set.

    `sweep` gives the detector an arm for each of a parameter's values. With `maps`, score maps are written too.

    Raises `BadInput` before the long work, with every problem that can be known by then. If an arm fails, it raises
    `RunFailed` after the others have been finished and written.
    """
    request = RunRequest(detector, plain_params(params), seeds, pools, experiments, plain_params(sweep))
    with run_context(options) as context:
        return _run(
            choose_study(study, dataset, fit_on, task_of(detector), protocol),
            request,
            RunFolder(out),
            context,
            maps=maps,
        )


def demo(out: str | Path = "cleanslide-demo", **options: Any) -> Report:
    """Runs the built-in study on generated slides. An arm without its weights or libraries is left out."""
    with run_context(options) as context:
        return _run(read_study(DEMO_STUDY), RunRequest(), RunFolder(out), context, skip_unavailable=True)


def dry_run(
    study: str | Path | None = None,
    *,
    out: str | Path | None = None,
    dataset: str | Path | None = None,
    fit_on: str | Path | None = None,
    protocol: str | None = None,
    detector: str | Path | None = None,
    pools: Sequence[str] = (),
    seeds: Sequence[int] = (),
    experiments: Sequence[int] = (),
    params: Mapping[str, Any] | None = None,
    sweep: Mapping[str, Sequence[Any]] | None = None,
    **options: Any,
) -> Forecast:
    """Makes the checks that `run` makes first, fetches weights and builds images, but submits and scores nothing."""
    chosen, problems = choose_study(study, dataset, fit_on, task_of(detector), protocol), Problems()
    with run_context(options) as context:
        planned = get_track(chosen.task).load_run()(chosen, context, dry=True)
        planned.choose_arms(
            RunRequest(detector, plain_params(params), seeds, pools, experiments, plain_params(sweep)), problems
        )
        _preflight(planned, RunFolder(out) if out else None, problems)
        planned.raise_failures()
        plans, notes = planned.dry_plans()
        for each in (each.detector for each in planned.loaded if each.capabilities.saves):
            guess = (
                "taken to be that of the features that it is fitted on" if each.encoders_for("fit") else "not counted"
            )
            notes.append(f"The size of a model of {each.submission.label} is not known, and is {guess}.")
        notes += [
            "Overlays come last, with a task and about 1 MB for each slide, and are not counted."
        ] * context.options.overlays
        return forecast(plans, [*dict.fromkeys(notes)], context)


def task_of(detector: str | Path | None) -> TrackName:
    """On a bare data set, the detector decides the track. Its faults are raised later, together with the data's."""
    with suppress(BadInput):
        return find_submission(detector, {}).manifest.task if detector else DEFAULT_TRACK
    return DEFAULT_TRACK


def _preflight(run: StudyRun, folder: RunFolder | None, problems: Problems, skipped: list[str] | None = None) -> None:
    def check_room() -> None:
        listings = [(arm, listing) for arm in run.arms if (listing := run.listing_of(arm))]
        if folder:
            folder.check_room([(arm.name, seed, each.name) for arm, each in listings for seed in arm.seeds], problems)

    run.preflight(problems, [folder.path] if folder else [], skipped, check_room)


def _run(
    study: BaseStudy,
    request: RunRequest,
    folder: RunFolder,
    context: RunContext,
    skip_unavailable: bool = False,
    maps: bool = False,
) -> Report:
    run, report, problems = get_track(study.task).load_run()(study, context), folder.report, Problems()
    run.choose_arms(request, problems)
    with problems.gather():
        folder.prepare(arm.submission.folder for arm in run.arms)
    if maps and not get_track(study.task).scores_windows:
        problems.add(f"--maps: the task '{study.task}' has none.")
    _preflight(run, folder, problems, report.notes if skip_unavailable else None)
    trials = run.execute()
    failed = [(arm.name, seed) for arm in run.arms for seed in arm.seeds if trial_goal(arm.name, seed) in run.failures]
    report.failures = {goal: str(run.failures[goal]) for goal in (trial_goal(*trial) for trial in failed)}
    folder.write_results([run.result_of(trial) for trial in trials], failed)
    folder.write_verdicts(*run.verdicts(report.results), run.label)
    report.map_files = {(trial.loaded.arm.name, trial.seed): run.map_files(trial) for trial in trials}
    if maps:
        folder.write_maps()
    if trials and context.options.overlays:
        folder.write_overlays(run.overlays(trials), run.label, context.executor)
    folder.write_board(study, run.comparison_keys())
    report.written |= {"logs": logs} if (logs := context.logs) else {}
    if report.failures:
        raise RunFailed(report)
    return report
