"""Runs detectors on a data set, from slides to verdicts."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from cleanslide.cache.store import Cache
from cleanslide.detection.calls import Abilities
from cleanslide.detection.detector import Detector, settle
from cleanslide.errors import BadInput, Problems, WeightsUnavailable
from cleanslide.runs.arms import Arm, Lineup, entrant_lineup, study_lineup
from cleanslide.runs.assembly import trial_result
from cleanslide.runs.cohort import Cohort, raise_bad_input
from cleanslide.runs.options import Options, checked_options, chosen_study
from cleanslide.runs.output import OutFolder
from cleanslide.runs.plan import Executor, Plan
from cleanslide.runs.planning import Entrant, plan_detection, trial_goal
from cleanslide.runs.report import Report, RunFailed
from cleanslide.runs.tasks import Probe
from cleanslide.slides.dataset import Listing, read_listing
from cleanslide.verdicts.study import Study, read_study
from cleanslide.verdicts.verdict import judge

DEMO_STUDY = "phantom"


def run(
    study: str | Path | None = None,
    *,
    out: str | Path,
    dataset: str | Path | None = None,
    detector: str | Path | None = None,
    pools: Sequence[str] = (),
    seeds: Sequence[int] = (),
    params: Mapping[str, Any] | None = None,
    **options: Any,
) -> Report:
    """Runs a study's arms; or `detector`, on a study's terms or on a bare data set.

    Raises `BadInput`, with every problem that can be known, before the long work. Raises `RunFailed` if an arm
    fails, after the others have been finished and written.
    """
    settings, chosen = checked_options(options), chosen_study(study, dataset, seeds)
    if detector is None and (params or study is None):
        raise BadInput("--dataset and --set need --detector.")
    pools = [pools] if isinstance(pools, str) else pools
    params = {name: str(value) if isinstance(value, Path) else value for name, value in (params or {}).items()}
    problems, lineup = Problems(), Lineup([], [])
    with problems.gather():
        if detector is None:
            lineup = study_lineup(chosen, pools, seeds, problems)
        else:
            lineup = entrant_lineup(chosen, detector, params, pools, seeds)
    return _run(chosen, lineup, Report(Path(out)), settings, problems)


def demo(out: str | Path = "cleanslide-demo", **options: Any) -> Report:
    """The built-in study on generated slides. Arms whose weights cannot be fetched are left out, with a note."""
    settings, study, problems = checked_options(options), read_study(DEMO_STUDY), Problems()
    return _run(study, study_lineup(study, (), (), problems), Report(Path(out)), settings, problems, offline_ok=True)


def _run(
    study: Study, lineup: Lineup, report: Report, options: Options, problems: Problems, offline_ok: bool = False
) -> Report:
    cache, folder = Cache.open(options.cache), OutFolder(report.out, lineup.entrant)
    with problems.gather():
        folder.prepare(arm.submission.folder for arm in lineup.arms)
    detectors = _settle_all(lineup.arms, cache, problems, report.notes if offline_ok else None)
    lineup = lineup.keeping([arm for arm in lineup.arms if arm.name in detectors])
    wanted = [(arm.name, seed) for arm in lineup.arms for seed in arm.seeds]
    with options.start(cache) as executor:
        entrants, failures = _probe(lineup.arms, detectors, cache, executor, problems)
        with problems.gather():
            listing = read_listing(study.design.dataset, study.folder, problems)
            _check_pools(listing, entrants, problems)
            folder.check_room(wanted, listing.name, problems)
            cohort = Cohort.open(listing, study.design.protocol, cache, executor, problems)
        problems.raise_any()
        if entrants:
            cohort.lay_out(executor)
        plan, trials = plan_detection(entrants, cohort.dataset, cohort.layouts, cache)
        failures |= executor.execute(plan)
        raise_bad_input(failures)

        trials = [trial for trial in trials if trial.goal not in failures]
        report.results = [trial_result(trial, cohort, cache) for trial in trials]
        for arm, seed in wanted:
            if error := failures.get(goal := trial_goal(arm, seed)):
                report.failures[goal] = str(error)
                folder.set_aside(arm, seed, report)
        _add_verdicts(study, lineup, report)
        folder.write(report, cohort)
        if trials and options.overlays:
            first_seeds = [t for t in trials if t.seed == t.entrant.arm.seeds[0]] or trials
            shown = {trial.entrant.arm.name: trial.judgements for trial in first_seeds}
            report.written["overlays"] = folder.write_overlays(shown, cohort, cache, executor)
    if report.failures:
        raise RunFailed(report)
    return report


def _settle_all(
    arms: Sequence[Arm], cache: Cache, problems: Problems, excused: list[str] | None
) -> dict[str, Detector]:
    """By arm. With a list for `excused`, weights that cannot be fetched are noted there and are no problem."""
    detectors: dict[str, Detector] = {}
    for index, arm in enumerate(arms):
        if any(earlier.submission == arm.submission for earlier in arms[:index]):
            continue
        names = [other.name for other in arms if other.submission == arm.submission]
        with problems.gather():
            try:
                detectors |= dict.fromkeys(names, settle(arm.submission, cache))
            except WeightsUnavailable as error:
                if excused is None:
                    raise
                excused.append(f"Left out {', '.join(names)}. {error}")
    return detectors


def _probe(
    arms: Sequence[Arm], detectors: Mapping[str, Detector], cache: Cache, executor: Executor, problems: Problems
) -> tuple[list[Entrant], dict[str, Exception]]:
    """The arms whose detectors can be imported, and why the others' trials fail."""
    plan = Plan()
    entries = {arm.name: cache.entry("abilities", detectors[arm.name].key) for arm in arms}
    for name, entry in entries.items():
        plan.add(Probe(entry, detectors[name]), goal=name)
    failed = executor.execute(plan)
    with problems.gather():
        raise_bad_input(failed)
    sound = [arm for arm in arms if arm.name not in failed]
    return (
        [Entrant(arm, detectors[arm.name], Abilities(**entries[arm.name].facts)) for arm in sound],
        {trial_goal(arm.name, seed): failed[arm.name] for arm in arms if arm.name in failed for seed in arm.seeds},
    )


def _check_pools(listing: Listing, entrants: Sequence[Entrant], problems: Problems) -> None:
    """Finds the empty pools that the slide list alone shows."""
    rows = [row for row in listing.rows if row.labelled]
    fitted = [entrant.arm for entrant in entrants if entrant.abilities.fits]
    if listing.card.generator or not fitted or not rows:
        return
    if len({row.fold or row.case or row.slide for row in rows}) < 2:
        problems.add(f"{listing.path}: all slides are of one fold or case, so its pool is empty. Fitting needs two.")
    lacking = [row.slide.name for row in rows if not row.tissue]
    for pool in {arm.pool for arm in fitted if arm.rule.tissue == "given" and lacking}:
        problems.add(f"{listing.path}: the pool '{pool}' needs a mask in the column 'tissue' for {', '.join(lacking)}.")


def _add_verdicts(study: Study, lineup: Lineup, report: Report) -> None:
    """A verdict needs every seed of both its arms: one on the seeds that happened to finish would be another."""
    results = {arm.name: [result for result in report.results if result.arm == arm.name] for arm in lineup.arms}
    whole = [arm for arm in lineup.arms if len(results[arm.name]) == len(arm.seeds)]
    for each in lineup.keeping(whole).comparisons:
        criteria = study.design.criteria_of(each)
        report.verdicts.append(judge(results[each.baseline], results[each.candidate], criteria, study.record))
