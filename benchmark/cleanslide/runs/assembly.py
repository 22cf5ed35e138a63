"""Puts a result together from its folds' counts."""

from collections.abc import Sequence
from typing import Any

from cleanslide.counts.judging import Judgement
from cleanslide.detection.cost import combined, precision_of
from cleanslide.detection.detector import Detector
from cleanslide.detection.machine import harness_versions
from cleanslide.metrics.envelope import DetectorRecord, Provenance
from cleanslide.metrics.measures import measure
from cleanslide.metrics.remarks import remarks_on
from cleanslide.metrics.result import PoolRecord, Result
from cleanslide.runs.cohort import Cohort
from cleanslide.runs.planning import Trial
from cleanslide.runs.pooling import pool_notes, pool_record, stain_record


def trial_result(trial: Trial) -> Result:
    arm, detector, cohort = trial.entrant.arm, trial.entrant.detector, trial.cohort
    records = detector_record(detector), pool_record(arm.pool, trial.picking, trial.pools, cohort)
    notes = [*pool_notes(trial.picking, trial.pools, cohort)]
    result = assemble(arm.name, *records, trial.seed, trial.judgements, cohort, notes, **runtime_of(detector))
    return result.model_copy(update={"stain": stain_record(trial.pools, cohort)})


def assemble(
    arm: str,
    detector: DetectorRecord,
    pool: PoolRecord,
    seed: int | None,
    judgements: Sequence[Judgement],
    cohort: Cohort,
    notes: Sequence[str] = (),
    **provenance: Any,
) -> Result:
    rules, by_fold, costs = zip(*(judgement.records() for judgement in judgements), strict=True)
    slides = sorted((slide for fold in by_fold for slide in fold), key=lambda slide: slide.name)
    metrics, cost = measure(slides), combined(costs)
    result = Result(
        schema_version=1,
        task="artifact",
        arm=arm,
        dataset=cohort.dataset_record,
        protocol=cohort.protocol_record,
        detector=detector,
        pool=pool,
        seed=seed,
        incomplete=None,
        notes=[*cohort.notes(), *notes, *remarks_on(metrics, slides, detector.output)],
        metrics=metrics,
        folds=list(rules),
        slides=slides,
        provenance=provenance_of(cost, **provenance),
    )
    return result.model_copy(update={"incomplete": result.gap()})


def runtime_of(detector: Detector) -> dict[str, Any]:
    precision = str(detector.params.get("precision") or detector.manifest.precision or "") or None
    if not (container := detector.container):
        return {"runtime": "process", "precision": precision}
    return {
        "runtime": "apptainer",
        "precision": precision,
        "runtime_version": container.program.version,
        "image_digest": container.digest,
        "host_python": container.host_python,
    }


def provenance_of(cost: dict[str, Any], **runtime: Any) -> Provenance:
    return Provenance(
        versions=cost["versions"] or harness_versions(),
        detector_versions=cost["detector_versions"],
        hardware=cost["hardware"],
        seconds={stage: round(seconds, 1) for stage, seconds in cost["seconds"].items()},
        peak_memory_mb=round(cost["peak_memory_mb"]) or None,
        **runtime | {"precision": precision_of(cost) or runtime.get("precision")},
    )


def detector_record(detector: Detector) -> DetectorRecord:
    manifest, training_data = detector.manifest, detector.submission.chosen.training_data
    return DetectorRecord(
        **manifest.model_dump(include={"name", "output", "version", "licence", "source", "commit", "container"}),
        digest=detector.digest,
        code_digest=detector.code_digest,
        preset=detector.submission.preset,
        params=detector.params,
        weights=detector.weight_digests,
        training_data=manifest.training_data if training_data is None else training_data,
    )
