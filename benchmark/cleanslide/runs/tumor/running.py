"""Runs classifiers on a tumour data set, from slides to a board."""

from collections.abc import Sequence
from pathlib import Path

from cleanslide.cache.digests import code_digest
from cleanslide.errors import Problems
from cleanslide.runs.admission import admit, check_hidden, settle_all
from cleanslide.runs.options import Workshop
from cleanslide.runs.output import OutFolder
from cleanslide.runs.plan import raise_bad_input
from cleanslide.runs.planning import Entrant
from cleanslide.runs.report import Report, RunFailed
from cleanslide.runs.tumor.assembly import tumor_result
from cleanslide.runs.tumor.planning import TumorArm, TumorTrial, plan_trials
from cleanslide.runs.tumor.stock import Stock, open_stock
from cleanslide.runs.tumor.tasks import DrawPatches
from cleanslide.slides.listing import Listing, find_listing
from cleanslide.tumor_protocol import EXPERIMENTS
from cleanslide.verdicts.tumor_study import TumorStudy


def run_tumor(study: TumorStudy, arms: Sequence[TumorArm], report: Report, shop: Workshop) -> Report:
    folder, problems = OutFolder(report.out, None), Problems()
    with problems.gather():
        folder.prepare(arm.submission.folder for arm in arms)
    listing, entrants, failures = admitted(study, arms, report.out, shop, problems)
    folder.check_room([(arm.name, seed, listing.name) for arm in arms for seed in arm.seeds], problems)
    problems.raise_any()
    stock = open_stock(listing, study, shop)
    report.results = [tumor_result(trial, stock) for trial in finished_trials(entrants, stock, shop, failures)]
    folder.note_failures([(arm.name, seed) for arm in arms for seed in arm.seeds], failures, report)
    folder.write(report)
    if shop.options.overlays:
        report.written["overlays"] = folder.write_pictures(
            _pictures(stock, shop), folder.path / "overlays", shop.executor
        )
    terms = {(stock.dataset_record.digest, stock.protocol_record(number).digest) for number in EXPERIMENTS}
    folder.write_board(report, study, terms)
    if report.failures:
        raise RunFailed(report)
    return report


def admitted(
    study: TumorStudy, arms: Sequence[TumorArm], secret: Path | None, shop: Workshop, problems: Problems
) -> tuple[Listing, list[Entrant[TumorArm]], dict[str, Exception]]:
    entrants, failures = admit(arms, settle_all(arms, shop, problems), shop, problems)
    with problems.gather():
        listing = find_listing(study.design.dataset, study.folder, shop.store, problems)
        if listing.card.task != "tumor" and (listing.card.generator or listing.card.downloads):
            problems.add(f"{listing.name}: is a data set of the artifact track, and these are classifiers of tumour.")
        check_hidden(listing, [shop.store.root, *filter(None, [secret])], entrants, problems)
    problems.raise_any()
    return listing, entrants, failures


def finished_trials(
    entrants: Sequence[Entrant[TumorArm]], stock: Stock, shop: Workshop, failures: dict[str, Exception]
) -> list[TumorTrial]:
    """Why the others were not finished is added to `failures`."""
    stock.check([entrant.arm.experiment for entrant in entrants])
    plan, trials = plan_trials(entrants, stock, shop.cache)
    failures |= shop.executor.execute(plan)
    raise_bad_input(failures)
    return [trial for trial in trials if trial.goal not in failures]


def _pictures(stock: Stock, shop: Workshop) -> dict[str, DrawPatches]:
    code, tasks = code_digest("boards/tumor/picture.py", "boards/drawing.py"), {}
    for each in stock.extractions:
        member, extracted = each.member, each.entry(shop.store)
        state = "tumour" if member.annotation else "normal"
        title = f"{member.name}, {member.split}: {state}. Data set: {stock.dataset_record.label}"
        tasks[member.name] = DrawPatches(shop.cache.entry("overlays", code, extracted.key, title), extracted, title)
    return tasks
