"""Runs a stored result's arm again, on the terms that it names."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from cleanslide.builtin import built_in_names
from cleanslide.detection.detector import Detector, Submission, find_submission, settle
from cleanslide.errors import BadInput, Problems
from cleanslide.metrics.files import AnyResult
from cleanslide.metrics.result import Result
from cleanslide.metrics.tumor_result import TumorResult
from cleanslide.protocol import Protocol
from cleanslide.runs.admission import admit
from cleanslide.runs.arms import Arm, arm_name
from cleanslide.runs.assembly import trial_result
from cleanslide.runs.opening import open_data
from cleanslide.runs.options import Workshop
from cleanslide.runs.preparing import Listings
from cleanslide.runs.request import chosen_study, tumor_study
from cleanslide.runs.running import run_trials
from cleanslide.runs.tumor.assembly import tumor_result
from cleanslide.runs.tumor.planning import TumorArm
from cleanslide.runs.tumor.running import admitted, finished_trials
from cleanslide.runs.tumor.stock import open_stock
from cleanslide.slides.listing import CARD_FILE
from cleanslide.userfiles import blaming
from cleanslide.verdicts.study import Design, Study
from cleanslide.verdicts.tumor_study import TumorStudy, arm_on


def misnamed(claimed: Result, submission: Submission, study: Study | None) -> Iterator[str]:
    design, pool = study.design if study else Design(dataset=""), claimed.pool
    rule = design.pool_rules.get(pool.name)
    if rule is None or (rule.tissue, rule.balance, rule.size_of) != (pool.tissue, pool.balance, pool.size_of):
        yield f"Its pool is not what '{pool.name}' means. If a study defines it so, give --study."
    if study and (arm := design.arms.get(claimed.arm)):
        theirs = find_submission(arm.detector, {}, study.folder)
        fits = (theirs.label, arm.pool) == (submission.label, pool.name)
    else:
        fits = _is_entrants(claimed.arm, submission, arm_name("", pool.name, study.test_of(claimed) if study else None))
    if not fits:
        yield f"'{claimed.arm}' does not name this detector and pool. If it does in a study, give --study."


def _is_entrants(arm: str, submission: Submission, end: str) -> bool:
    start = submission.label.replace(":", "-")
    return bool(re.fullmatch(rf"{re.escape(start)}(-[0-9a-f]{{6}})?{re.escape(end)}", arm))


def built_in(name: str, shelf: str, filename: str, result: Path, option: str) -> str:
    """A result comes from a stranger, so its names are never taken as paths."""
    if name not in built_in_names(shelf, filename):
        raise BadInput(f"{result}: '{name}' is not built in. Give its folder with {option}.")
    return name


def artifact_terms(
    claimed: Result, result: Path, study: str | Path | None, dataset: str | Path | None, fit_on: str | Path | None
) -> Study:
    if study is not None:
        return chosen_study(study, dataset, fit_on)
    dataset = dataset or built_in(claimed.dataset.name, "datasets", CARD_FILE, result, "--dataset or --study")
    if claimed.pool.dataset and not fit_on:
        fit_on = built_in(claimed.pool.dataset.name, "datasets", CARD_FILE, result, "--fit-on or --study")
    with blaming(result):
        stated = {"level": (claimed.protocol.model_extra or {}).get("level"), "folds": max(2, len(claimed.folds))}
        protocol = Protocol.model_validate(stated)
    bare = chosen_study(None, dataset, fit_on)
    return replace(bare, design=bare.design.model_copy(update={"protocol": protocol}))


def rerun_artifact(
    claimed: Result, result: Path, submission: Submission, study: Study, shop: Workshop
) -> Result | Exception:
    problems, pool = Problems(), claimed.pool.name
    arm = Arm(
        claimed.arm, submission, pool, study.design.pool_rules[pool], (claimed.seed or 0,), study.test_of(claimed)
    )
    detector = settle(submission, shop.placement, shop.cache)
    _check_same_detector(claimed, detector, problems)
    problems.raise_any()
    entrants, failures = admit([arm], {arm.name: detector}, shop, problems)
    listings = Listings.read(study, [arm.test_on], shop, problems)
    cohorts, pickings = open_data(study, listings, entrants, [result], shop, problems)
    cohort = cohorts[arm.test_on]
    _check_same_terms(claimed, result, cohort.dataset.path, cohort.terms)
    trials = run_trials(entrants, cohorts, pickings, shop, failures)
    return trial_result(trials[0]) if trials else next(iter(failures.values()))


def _check_same_detector(claimed: AnyResult, detector: Detector, problems: Problems) -> None:
    record, folder = claimed.detector, detector.submission.folder
    if (detector.code_digest, detector.params) != (record.code_digest, record.params):
        problems.add(
            f"{folder}: is not the code that made the result. Give the same revision, or ask for a new result."
        )
    if detector.weight_digests != record.weights:
        problems.add(f"{folder}: its weights are not those that made the result. Give them with --set NAME=PATH.")


def _check_same_terms(claimed: AnyResult, result: Path, data: Path, terms: tuple[str, str]) -> None:
    if terms[0] != claimed.dataset.digest:
        raise BadInput(f"{data}: is not the data that {result} was made on. Give the same revision of it.")
    if terms[1] != claimed.protocol.digest:
        raise BadInput(f"{result}: was made with other folds, training data or protocol. Give its study with --study.")


def tumor_terms(
    claimed: TumorResult, result: Path, submission: Submission, study: str | Path | None, dataset: str | Path | None
) -> TumorStudy:
    if study is None and dataset is None:  # A built-in data set has a study of its name.
        study = built_in(claimed.dataset.name, "leaderboards", "study.toml", result, "--dataset or --study")
    if not (found := tumor_study(study, dataset, submission.folder)):
        raise BadInput(f"{result}: is of the tumour track. Give either its study or its data set.")
    return found


def tumor_misnamed(claimed: TumorResult, submission: Submission, study: TumorStudy) -> Iterator[str]:
    arms = {arm_on(name, claimed.experiment): arm for name, arm in study.design.arms.items()}
    if arm := arms.get(claimed.arm):
        fits = find_submission(arm.detector, {}, study.folder).label == submission.label
    else:
        fits = _is_entrants(claimed.arm, submission, arm_on("", claimed.experiment))
    if not fits:
        yield f"'{claimed.arm}' does not name this classifier and experiment. If it does in a study, give --study."


def rerun_tumor(
    claimed: TumorResult, result: Path, submission: Submission, study: TumorStudy, shop: Workshop
) -> TumorResult | Exception:
    problems, arm = Problems(), TumorArm(claimed.arm, submission, claimed.experiment, (claimed.seed or 0,))
    _check_same_detector(claimed, settle(submission, shop.placement, shop.cache), problems)
    listing, entrants, failures = admitted(study, [arm], result, shop, problems)
    stock = open_stock(listing, study, shop)
    terms = stock.dataset_record.digest, stock.protocol_record(claimed.experiment).digest
    _check_same_terms(claimed, result, listing.path, terms)
    trials = finished_trials(entrants, stock, shop, failures)
    return tumor_result(trials[0], stock) if trials else next(iter(failures.values()))
