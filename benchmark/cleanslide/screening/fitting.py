"""Fits a detector on a data set's whole pool, and writes it down with its threshold."""

import shutil
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from cleanslide import protocol
from cleanslide.cache.store import MARKER
from cleanslide.detection.cost import combined
from cleanslide.detection.detector import Detector
from cleanslide.detection.fitting import Fit
from cleanslide.errors import BadInput
from cleanslide.metrics.measures import FEW_CASES
from cleanslide.pools.pool import Pool, build_pool
from cleanslide.pools.stain import StainReference
from cleanslide.runs.arms import DEFAULT_POOL
from cleanslide.runs.assembly import detector_record, provenance_of, runtime_of
from cleanslide.runs.cohort import Cohort
from cleanslide.runs.opening import open_run
from cleanslide.runs.options import Workshop, checked_options, workshop
from cleanslide.runs.output import prove_writable
from cleanslide.runs.plan import Plan, complete
from cleanslide.runs.planning import plan_fit
from cleanslide.runs.pooling import pool_notes, pool_record
from cleanslide.runs.preparing import lay_out
from cleanslide.runs.request import Request, read_request, tumor_study
from cleanslide.runs.running import run_trials
from cleanslide.runs.tasks import MeasureStain
from cleanslide.screening.calibration import Calibrate
from cleanslide.screening.model import (
    CODE,
    FITTED,
    MODEL_FILE,
    WEIGHTS,
    Expectation,
    Model,
    ModelRecord,
    Seen,
    saved_files,
)
from cleanslide.screening.pickles import is_pickle
from cleanslide.tissue.survey import Survey
from cleanslide.userfiles import blaming
from cleanslide.verdicts.design import DEFAULT_SEED


def fit(
    *,
    dataset: str | Path,
    detector: str | Path,
    out: str | Path,
    pool: str = DEFAULT_POOL,
    fp: float = 0.05,
    seed: int = DEFAULT_SEED,
    params: Mapping[str, Any] | None = None,
    **options: Any,
) -> Model:
    """`fp` is the share of clean tissue that may be flagged. `out` is a new folder, and appears whole or not at all."""
    if not 0 < fp <= 0.5:
        raise BadInput(f"--fp {fp:g}: give a share above 0 and up to 0.5, such as 0.05 for 5%.")
    if tumor_study(None, dataset, detector):
        raise BadInput(f"{detector}: is a classifier of tumour patches, and fit is for artifact detectors.")
    request, out = read_request(None, dataset, detector, [pool], [seed], params), Path(out)
    assert isinstance(request, Request)
    if out.exists():
        raise BadInput(f"{out}: is there already. Give --out a new folder.")
    prove_writable(out.absolute().parent)
    with workshop(checked_options(options)) as shop:
        return _fit(request, fp, seed, out, shop)


def _fit(request: Request, fp: float, seed: int, out: Path, shop: Workshop) -> Model:
    opened = open_run(request, None, shop)
    if any(each.abilities.fits and not each.abilities.saves for each in opened.entrants):
        raise BadInput(f"{opened.entrants[0].arm.submission.folder}: has no save and load, so its fit cannot be kept.")
    trials = run_trials(opened.entrants, opened.cohorts, opened.pickings, shop, opened.failures)
    for error in opened.failures.values():
        raise error
    (trial,), cohort = trials, opened.cohort
    entrant, layouts = trial.entrant, [*cohort.layouts.values()]
    lay_out([cohort], shop, with_pools=True)
    whole, detector, plan = build_pool(trial.picking, layouts), entrant.detector, Plan()
    final = Fit.of(detector, entrant.abilities, whole if entrant.abilities.fits else None, seed, shop.cache)
    plan_fit(plan, final, shop.cache, goal="model")
    maps = [each for judgement in trial.judgements for each in judgement.maps]
    plan.add(calibration := Calibrate.of(maps, fp, detector.manifest.output, shop.cache), goal="model")
    for layout in layouts:
        plan.add(MeasureStain(layout.stain, layout), goal="model")
    complete(shop.executor, plan)

    expected = Expectation(**calibration.entry.facts["expected"])
    notes = [*cohort.notes(), *pool_notes(trial.picking, trial.pools, cohort), *_cautions(expected, fp, cohort)]
    costs = final.entry.facts["costs"] if entrant.abilities.saves else [trial.judgements[0].records()[2]]
    with blaming(out), tempfile.TemporaryDirectory(prefix=".", dir=out.absolute().parent) as scratch:
        folder = Path(scratch, "model")
        local = _copy_parts(detector, final.entry.path / "model" if entrant.abilities.saves else None, folder)
        record = ModelRecord(
            format_version=1,
            protocol_version=protocol.VERSION,
            level=cohort.protocol.level,
            stated_fp=fp,
            rule=calibration.entry.facts["rule"],
            expected=expected,
            seen=_seen(whole, cohort),
            detector=detector_record(detector),
            seed=seed,
            pool=pool_record(entrant.arm.pool, trial.picking, trial.pools, cohort),
            dataset=cohort.dataset_record,
            notes=notes,
            provenance=provenance_of(combined(costs), **runtime_of(detector)),
            local_weights=local,
            fitted=saved_files(folder / FITTED),
        )
        (folder / MODEL_FILE).write_text(record.model_dump_json(indent=2) + "\n", encoding="utf-8")
        folder.rename(out)
    return Model(out, record)


def _copy_parts(detector: Detector, saved: Path | None, folder: Path) -> dict[str, str]:
    """Returns where the weights went that cannot be fetched again."""
    submission, local = detector.submission, {}
    shutil.copytree(detector.code, folder / CODE)
    (folder / MARKER).touch()
    if saved:
        if pickles := [file.name for file in saved.rglob("*") if file.is_file() and is_pickle(file)]:
            raise BadInput(f"{submission.folder}: saves {pickles[0]} as a pickle. Use safetensors, .npy or JSON.")
        shutil.copytree(saved, folder / FITTED)
    declared = submission.manifest.weights | submission.chosen.weights
    for name, path in detector.weights.items():
        if name in submission.overrides or not (declared[name].hub or declared[name].url):
            local[name] = f"{WEIGHTS}/{name}/{path.name}"
            (folder / local[name]).parent.mkdir(parents=True)
            (shutil.copytree if path.is_dir() else shutil.copyfile)(path, folder / local[name])
    return local


def _seen(pool: Pool, cohort: Cohort) -> Seen:
    looks = [look for each in cohort.layouts.values() if (look := Survey.look_in(each.survey))]
    stain, clear = StainReference.of(pool, cohort.layouts), [share for _, share in looks] or [0, 1]
    farthest = max(stain.distance(mean) for mean, _ in looks) if stain and looks else None
    return Seen(stain=stain, farthest_stain=farthest, clear_space=(min(clear), max(clear)))


def _cautions(expected: Expectation, fp: float, cohort: Cohort) -> Iterator[str]:
    if (cases := len({slide.case for slide in cohort.dataset.slides})) < FEW_CASES:
        yield f"With only {cases} cases, the intervals are too narrow, and new slides may well fall outside them."
    if not expected.sensitivity:
        yield "No artifact is annotated, so sensitivity is unknown. `cleanslide inject` makes slides that show it."
    if abs((expected.fp.value or 0) - fp) > 0.1 * fp:
        yield f"The detector gives masks or few distinct scores, so no threshold gives {100 * fp:g}% false positives."
