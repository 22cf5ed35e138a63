"""`fit` fits a detector on a data set's whole pool, freezes its threshold, and writes both to a folder."""

import shutil
import tempfile
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from cleanslide.artifact import protocol
from cleanslide.artifact.cohort import Cohort
from cleanslide.artifact.counts import SlideMap, SortedValues
from cleanslide.artifact.maps.threshold import unit_of
from cleanslide.artifact.plan import ArtifactTrial, MeasureStain, lay_out
from cleanslide.artifact.pools.layout import EITHER
from cleanslide.artifact.pools.pool import Pool, build_pool
from cleanslide.artifact.pools.records import StainReference, pool_notes, pool_record
from cleanslide.artifact.protocol import DEFAULT_POOL, PERCENTILES
from cleanslide.artifact.run import ArtifactRun
from cleanslide.artifact.study import artifact_study
from cleanslide.cache.store import Cache, Draft
from cleanslide.data.constants import IGNORE, OTHER, UNANNOTATED, Output
from cleanslide.data.tissue import TissueMasks
from cleanslide.errors import BadInput, Problems
from cleanslide.execution.arms import plain_params
from cleanslide.execution.context import RunContext, run_context
from cleanslide.execution.plan import EntryTask, Plan, TaskContext, complete
from cleanslide.execution.tasks import FitModel, plan_encoding
from cleanslide.outputs import OutputFolder, check_writable
from cleanslide.results.bootstrap import FEW_CASES, RESAMPLES, Estimate, Resampled, sample_weights, share
from cleanslide.results.run import RunRequest, detector_record, provenance_of
from cleanslide.results.study import DEFAULT_SEED, choose_study
from cleanslide.runtime.calls import Cost
from cleanslide.runtime.detector import Detector
from cleanslide.runtime.fitting import Fit
from cleanslide.tools.qc.model import (
    CODE,
    FITTED,
    MODEL_FILE,
    WEIGHTS,
    ExpectedRates,
    FittedModel,
    FrozenRule,
    ModelRecord,
    TrainingRange,
    flags_of,
    saved_files,
)
from cleanslide.userfiles import as_bad_input


@dataclass(frozen=True)
class _Counts:
    name: str
    case: str
    clean: bool
    classes: dict[str, tuple[int, int]]  # Flagged cells, and all cells.


@dataclass(frozen=True)
class Calibrate(EntryTask):
    stage = "Freezing the threshold"
    maps: tuple[SlideMap, ...]
    fp: float
    output: Output

    @classmethod
    def of(cls, maps: Sequence[SlideMap], fp: float, output: Output, cache: Cache) -> Self:
        return cls(
            cache.entry("counts", "calibration", [each.key for each in maps], fp, output), tuple(maps), fp, output
        )

    @property
    def memory_mb(self) -> float:
        return max(each.memory_mb for each in self.maps)

    def make(self, draft: Draft, context: TaskContext) -> None:
        with tempfile.TemporaryDirectory(dir=draft.path) as spill:
            rule = self._rule(Path(spill)) if self.output == "scores" else None
        counts = [_counted(each, rule) for each in self.maps]
        draft.facts.update(rule=rule and rule.model_dump(), expected=_expectation(counts).model_dump())

    def _rule(self, spill: Path) -> FrozenRule:
        raw, negatives = SortedValues(spill), SortedValues(spill)
        for each in self.maps:
            scores, cells = each.scored(EITHER)
            raw.add(scores[cells])
        low, high = raw.percentiles(PERCENTILES)
        rule = FrozenRule(fill=low, unit=unit_of(low, high), cut=0)
        for each in self.maps:
            scores, cells = each.scored(EITHER)
            negatives.add(rule.values(scores, cells)[each.layout.slide.truth.labels()[cells] == 0])
        (cut,) = negatives.at([negatives.size - 1 - int(self.fp * negatives.size)])
        return rule.model_copy(update={"cut": float(cut)})


def _counted(each: SlideMap, rule: FrozenRule | None) -> _Counts:
    (scores, cells), slide = each.scored(EITHER), each.layout.slide
    labels, names = slide.truth.labels(), slide.truth.classes
    flagged, every = (
        np.bincount(labels[x], minlength=len(names)).tolist() for x in (flags_of(scores, cells, rule), cells)
    )
    classes = {name: (part, whole) for name, part, whole in zip(names, flagged, every, strict=True) if whole}
    return _Counts(slide.name, slide.case, slide.truth.clean, classes)


def _expectation(slides: Sequence[_Counts]) -> ExpectedRates:
    def rate(name: str, clean_only: bool = False) -> Estimate:
        having = [each for each in slides if name in each.classes and (each.clean or not clean_only)]
        weights = sample_weights(having, RESAMPLES)
        sums = weights @ np.reshape([each.classes[name] for each in having], (-1, 2))
        return Resampled.of(share(*sums.T), having).estimate()

    types = sorted({name for each in slides for name in each.classes} - {UNANNOTATED, IGNORE, OTHER})
    return ExpectedRates(
        fp=rate(UNANNOTATED),
        clean_fp=rate(UNANNOTATED, clean_only=True),
        fp_by_slide={each.name: found[0] / found[1] for each in slides if (found := each.classes.get(UNANNOTATED))},
        sensitivity={name: rate(name) for name in types},
    )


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
