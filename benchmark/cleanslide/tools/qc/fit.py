"""`fit` fits a detector on a data set's whole pool, and writes it to a folder together with its threshold."""

import shutil
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from cleanslide.artifact import protocol
from cleanslide.artifact.cohort import Cohort
from cleanslide.artifact.plan import ArtifactTrial, MeasureStain, lay_out
from cleanslide.artifact.pools.pool import Pool, build_pool
from cleanslide.artifact.pools.records import pool_notes, pool_record
from cleanslide.artifact.pools.stain import StainReference
from cleanslide.artifact.protocol import DEFAULT_POOL
from cleanslide.artifact.run import ArtifactRun
from cleanslide.artifact.study import artifact_study
from cleanslide.data.tissue.masks import TissueMasks
from cleanslide.errors import BadInput, Problems
from cleanslide.execution.arms import plain_params
from cleanslide.execution.context import RunContext, run_context
from cleanslide.execution.plan import Plan, complete
from cleanslide.execution.tasks import FitModel, plan_encoding
from cleanslide.outputs import OutputFolder, check_writable
from cleanslide.results.bootstrap import FEW_CASES
from cleanslide.results.run import RunRequest, detector_record, provenance_of
from cleanslide.results.study import DEFAULT_SEED, choose_study
from cleanslide.runtime.cost import Cost
from cleanslide.runtime.detector import Detector
from cleanslide.runtime.fitting import Fit
from cleanslide.tools.qc.calibration import Calibrate
from cleanslide.tools.qc.model import (
    CODE,
    FITTED,
    MODEL_FILE,
    WEIGHTS,
    ExpectedRates,
    FittedModel,
    ModelRecord,
    TrainingRange,
    saved_files,
)
from cleanslide.userfiles import as_bad_input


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
) -> FittedModel:
    """`fp` is the share of clean tissue that may be flagged. `out` must be new or empty."""
    if not 0 < fp <= 0.5:
        raise BadInput(f"--fp {fp:g}: give a share above 0 and up to 0.5, such as 0.05 for 5%.")
    (folder := OutputFolder(out)).check_unused(MODEL_FILE)
    check_writable(folder.path.absolute().parent)
    with run_context(options) as context:
        run, problems = ArtifactRun(artifact_study(choose_study(None, dataset)), context), Problems()
        run.choose_arms(RunRequest(detector, plain_params(params), [seed], [pool]), problems)
        run.preflight(problems)
        if any(each.capabilities.fits and not each.capabilities.saves for each in run.loaded):
            raise BadInput(f"{run.arms[0].submission.folder}: has no save and load, so its fit cannot be kept.")
        trials = run.execute()
        run.raise_failures()
        return _fit(trials[0], fp, folder, context)


def _fit(trial: ArtifactTrial, fp: float, out: OutputFolder, context: RunContext) -> FittedModel:
    cohort, detector, capabilities, cache = (
        trial.cohort,
        trial.loaded.detector,
        trial.loaded.capabilities,
        context.cache,
    )
    lay_out([cohort], context, with_pools=True)
    whole = build_pool(trial.spec, [*cohort.layouts.values()])
    final, maps = (
        Fit.of(detector, capabilities, whole, trial.seed, cache),
        [m for e in trial.evaluations for m in e.maps],
    )
    plan = Plan.of({name: MeasureStain(layout.stain, layout) for name, layout in cohort.layouts.items()})
    plan.add(calibration := Calibrate.of(maps, fp, detector.manifest.output, cache), goal="")
    if capabilities.saves:
        plan.add(FitModel(final.entry, final), plan_encoding(plan, final.features(cache)).values(), goal="")
    complete(context.executor, plan)

    expected = ExpectedRates(**calibration.entry.facts["expected"])
    cost = Cost(**final.entry.facts["cost"]) if capabilities.saves else trial.evaluations[0].records()[2]
    with as_bad_input(out.path), out.creating(MODEL_FILE) as folder:
        local = _copy_parts(detector, final.entry.path / "model" if capabilities.saves else None, folder)
        record = ModelRecord(
            format_version=1,
            protocol_version=protocol.VERSION,
            level=cohort.protocol.level,
            stated_fp=fp,
            rule=calibration.entry.facts["rule"],
            expected=expected,
            seen=_training_range(whole, cohort),
            detector=detector_record(detector),
            seed=trial.seed,
            pool=pool_record(trial.loaded.arm.pool, trial.spec, trial.pools, cohort),
            dataset=cohort.dataset_record,
            notes=[*cohort.notes(), *pool_notes(trial.spec, trial.pools, cohort), *_cautions(expected, fp, cohort)],
            provenance=provenance_of(cost, detector),
            local_weights=local,
            fitted=saved_files(folder / FITTED),
        )
        (folder / MODEL_FILE).write_text(record.model_dump_json(indent=2) + "\n", encoding="utf-8")
    return FittedModel(out.path, record)


def _copy_parts(detector: Detector, saved: Path | None, folder: Path) -> dict[str, str]:
    """Copies the code, the fit, and the weights that cannot be fetched again. Returns where those weights went."""
    submission, local = detector.submission, {}
    shutil.copytree(detector.code, folder / CODE)
    if saved:
        if pickles := [file.name for file in saved.rglob("*") if file.is_file() and is_pickle(file)]:
            raise BadInput(f"{submission.folder}: saves {pickles[0]} as a pickle. Use safetensors, .npy or JSON.")
        shutil.copytree(saved, folder / FITTED)
    declared = submission.declared_weights
    for name, path in detector.weights.items():
        if name in submission.overrides or not (declared[name].hub or declared[name].url):
            local[name] = f"{WEIGHTS}/{name}/{path.name}"
            (folder / local[name]).parent.mkdir(parents=True)
            (shutil.copytree if path.is_dir() else shutil.copyfile)(path, folder / local[name])
    return local


def _training_range(pool: Pool, cohort: Cohort) -> TrainingRange:
    stats = [look for each in cohort.layouts.values() if (look := TissueMasks.read_appearance(each.masks))]
    stain, clear = StainReference.of(pool, cohort.layouts), [share for _, share in stats] or [0, 1]
    farthest = max(stain.distance(mean) for mean, _ in stats) if stain and stats else None
    return TrainingRange(stain=stain, farthest_stain=farthest, clear_space=(min(clear), max(clear)))


def _cautions(expected: ExpectedRates, fp: float, cohort: Cohort) -> Iterator[str]:
    if (cases := len({slide.case for slide in cohort.dataset.slides})) < FEW_CASES:
        yield f"With only {cases} cases, the intervals are too narrow, and new slides may well fall outside them."
    if not expected.sensitivity:
        yield "No artifact is annotated, so sensitivity is unknown. `cleanslide inject` makes slides that show it."
    if abs((expected.fp.value or 0) - fp) > 0.1 * fp:
        yield f"The detector gives masks or few distinct scores, so no threshold gives {100 * fp:g}% false positives."


def is_pickle(file: Path) -> bool:
    """Recognises a pickle without loading it, also inside a file that `torch.save` or NumPy wrote."""
    if zipfile.is_zipfile(file):
        with zipfile.ZipFile(file) as archive:
            return any(
                name.endswith(".pkl") or _holds_objects(archive.open(name).read(256)) for name in archive.namelist()
            )
    with file.open("rb") as opened:
        start = opened.read(256)
        opened.seek(-min(1, len(start)), 2)
        ends_as_one = opened.read() == b"."
    return _holds_objects(start) or (start[:1] == b"\x80" and start[1:2] in b"\x02\x03\x04\x05" and ends_as_one)


def _holds_objects(start: bytes) -> bool:
    return start.startswith(b"\x93NUMPY") and b"'|O'" in start
