"""`fit` fits a detector on a data set, freezes its threshold, and writes both to a folder."""

import shutil
import zipfile
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from cleanslide.artifact import protocol
from cleanslide.artifact.cohort import Cohort
from cleanslide.artifact.counts import FoldEvaluation
from cleanslide.artifact.plan import ArtifactTrial, MeasureStain, lay_out
from cleanslide.artifact.pools.pool import Pool, build_pool
from cleanslide.artifact.pools.records import StainReference, pool_notes, pool_record
from cleanslide.artifact.protocol import DEFAULT_POOL, ProtocolOptions
from cleanslide.artifact.run import ArtifactRun
from cleanslide.artifact.study import artifact_study
from cleanslide.data.datasets.listing import Listing
from cleanslide.data.datasets.splits import with_tcga_cases
from cleanslide.data.tissue import TissueMasks
from cleanslide.errors import BadInput, Problems
from cleanslide.execution.arms import plain_params
from cleanslide.execution.context import RunContext, run_context
from cleanslide.execution.plan import Plan, complete
from cleanslide.execution.tasks import FitModel, plan_encoding
from cleanslide.outputs import OutputFolder, check_writable
from cleanslide.results.run import RunRequest, detector_record, provenance_of
from cleanslide.results.study import DEFAULT_SEED, choose_study
from cleanslide.runtime.calls import Cost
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

_USUAL_FP = 0.05


class _FitRun(ArtifactRun):
    """Each fold gets two cases if there are enough, so that each case can be judged by another's threshold."""

    def read_listings(self, problems: Problems) -> list[Listing]:
        super().read_listings(problems)
        folds = {row.case or row.slide: row.fold for row in with_tcga_cases(self.listing).rows if row.labelled}
        if "" in folds.values() or min(Counter(folds.values()).values(), default=2) < 2:
            count = min(self.study.protocol.folds, max(2, len(folds) // 2))
            self.listing = self.listing.without_folds()
            self.study = self.study.model_copy(update={"protocol": ProtocolOptions(folds=count)})
        return [self.listing]


def fit(
    *,
    dataset: str | Path,
    detector: str | Path,
    out: str | Path,
    pool: str = DEFAULT_POOL,
    fp: float | None = None,
    seed: int = DEFAULT_SEED,
    params: Mapping[str, Any] | None = None,
    **options: Any,
) -> FittedModel:
    """`fp` is the share of clean tissue that may be flagged. `out` must be new or empty.

    Without `fp`, a detector keeps the threshold that it declares, and any other is cut at 5%.
    """
    if fp is not None and not 0 < fp <= 0.5:
        raise BadInput(f"--fp {fp:g}: give a share above 0 and up to 0.5, such as 0.05 for 5%.")
    (folder := OutputFolder(out)).check_unused(MODEL_FILE)
    check_writable(folder.path.absolute().parent)
    with run_context(options) as context:
        run, problems = _FitRun(artifact_study(choose_study(None, dataset)), context), Problems()
        run.choose_arms(RunRequest(detector, plain_params(params), [seed], [pool]), problems)
        run.preflight(problems)
        if any(each.capabilities.fits and not each.capabilities.saves for each in run.loaded):
            raise BadInput(f"{run.arms[0].submission.folder}: has no save and load, so its fit cannot be kept.")
        trials = run.execute()
        run.raise_failures()
        return _fit(trials[0], fp, folder, context)


def _fit(trial: ArtifactTrial, fp: float | None, out: OutputFolder, context: RunContext) -> FittedModel:
    cohort, cache = trial.cohort, context.cache
    detector, capabilities, output = trial.loaded.detector, trial.loaded.capabilities, trial.evaluations[0].output
    threshold = detector.manifest.threshold
    chosen_fp = None if output == "mask" or (fp is None and threshold is not None) else fp or _USUAL_FP
    lay_out([cohort], context, with_pools=True)
    folds = sorted(trial.evaluations, key=_evidence, reverse=True)
    groups = [each.maps for each in folds] if capabilities.fits else [tuple(m for each in folds for m in each.maps)]
    # A threshold holds only for the fit whose scores it was chosen on, so a fold's fit is kept, and not a new one.
    on_a_fold = capabilities.fits and chosen_fp
    pool = trial.pools[folds[0].fold] if on_a_fold else build_pool(trial.spec, [*cohort.layouts.values()])
    final = Fit.of(detector, capabilities, pool, trial.seed, cache)
    plan = Plan.of({name: MeasureStain(layout.stain, layout) for name, layout in cohort.layouts.items()})
    plan.add(calibration := Calibrate.of(groups, chosen_fp, threshold, cache), goal="")
    if capabilities.saves:
        plan.add(FitModel(final.entry, final), plan_encoding(plan, final.features(cache)).values(), goal="")
    complete(context.executor, plan)
    if output == "scores" and not calibration.entry.facts["rule"]:
        raise BadInput(f"{cohort.dataset.path}: its held-out slides have no unannotated tissue to set a threshold on.")

    expected = ExpectedRates(**calibration.entry.facts["expected"])
    cost = Cost(**final.entry.facts["cost"]) if capabilities.saves else trial.evaluations[0].records()[2]
    with as_bad_input(out.path), out.creating(MODEL_FILE) as folder:
        local = _copy_parts(detector, final.entry.path / "model" if capabilities.saves else None, folder)
        record = ModelRecord(
            format_version=1,
            protocol_version=protocol.VERSION,
            level=cohort.protocol.level,
            stated_fp=chosen_fp,
            rule=calibration.entry.facts["rule"],
            expected=expected,
            seen=_training_range(pool, cohort),
            detector=detector_record(detector),
            seed=trial.seed,
            pool=pool_record(trial.loaded.arm.pool, trial.spec, trial.pools, cohort),
            dataset=cohort.dataset_record,
            notes=[
                *cohort.notes(),
                *pool_notes(trial.spec, trial.pools, cohort),
                *_cautions(expected, chosen_fp or fp),
            ],
            provenance=provenance_of(cost, detector),
            threshold_from=[each.layout.slide.name for each in groups[0] if chosen_fp],
            local_weights=local,
            fitted=saved_files(folder / FITTED),
        )
        (folder / MODEL_FILE).write_text(record.model_dump_json(indent=2) + "\n", encoding="utf-8")
    return FittedModel(out.path, record)


def _evidence(fold: FoldEvaluation) -> tuple[int, int]:
    """Returns the cases and the windows that a fold's threshold would rest on."""
    layouts = [each.layout for each in fold.maps if each.layout.windows]
    return len({layout.slide.case for layout in layouts}), sum(len(layout.windows) for layout in layouts)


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


def _cautions(expected: ExpectedRates, fp: float | None) -> Iterator[str]:
    found = expected.fp
    if found.value is None:
        yield "No case was left to try the threshold on, so its rates are unknown. That takes two cases in a fold."
        return
    if not expected.sensitivity:
        yield "No artifact is annotated, so sensitivity is unknown. `cleanslide inject` makes slides that show it."
    if fp and not fp / 1.5 < found.value < fp * 1.5:
        yield (
            f"On other cases, {found.value:.1%} of the clean tissue is flagged, and not {100 * fp:g}%. The cases are "
            "few or unlike each other, or the detector gives masks or few distinct scores."
        )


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
