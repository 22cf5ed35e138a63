"""Puts a result together from its folds' counts."""

from collections.abc import Iterator, Sequence
from typing import Any

from cleanslide.cache.store import Cache
from cleanslide.counts.judging import Judgement
from cleanslide.counts.records import SlideCounts
from cleanslide.detection.cost import combined
from cleanslide.detection.detector import Detector
from cleanslide.detection.machine import harness_versions
from cleanslide.metrics.measures import Metrics, measure
from cleanslide.metrics.result import DetectorRecord, PoolRecord, PoolSize, Provenance, Result
from cleanslide.pools.clear_space import clear_space_entry
from cleanslide.pools.pool import Pool, build_pool
from cleanslide.runs.cohort import Cohort
from cleanslide.runs.planning import Trial

_INVERTED_AUROC = 0.45


def trial_result(trial: Trial, cohort: Cohort, cache: Cache) -> Result:
    arm, detector = trial.entrant.arm, trial.entrant.detector
    precision = str(detector.params.get("precision") or detector.manifest.precision or "") or None
    records = _detector_record(detector), _pool_record(trial, cohort, cache)
    return assemble(arm.name, *records, trial.seed, trial.judgements, cohort, runtime="process", precision=precision)


def assemble(
    arm: str,
    detector: DetectorRecord,
    pool: PoolRecord,
    seed: int | None,
    judgements: Sequence[Judgement],
    cohort: Cohort,
    **provenance: Any,
) -> Result:
    rules, by_fold, costs = zip(*(judgement.records() for judgement in judgements), strict=True)
    slides = sorted((slide for fold in by_fold for slide in fold), key=lambda slide: slide.name)
    metrics, cost = measure(slides), combined(costs)
    return Result(
        schema_version=1,
        task="artifact",
        arm=arm,
        dataset=cohort.dataset_record,
        protocol=cohort.protocol_record,
        detector=detector,
        pool=pool,
        seed=seed,
        incomplete=_incomplete(slides),
        notes=[*cohort.notes(), *_notes(metrics, slides)],
        metrics=metrics,
        folds=list(rules),
        slides=slides,
        provenance=Provenance(
            versions=cost["versions"] or harness_versions(),
            detector_versions=cost["detector_versions"],
            hardware=cost["hardware"],
            seconds={stage: round(seconds, 1) for stage, seconds in cost["seconds"].items()},
            peak_memory_mb=round(cost["peak_memory_mb"]) or None,
            **provenance,
        ),
    )


def _detector_record(detector: Detector) -> DetectorRecord:
    manifest, training_data = detector.manifest, detector.submission.chosen.training_data
    return DetectorRecord(
        **manifest.model_dump(include={"name", "output", "version", "licence", "source", "commit", "container"}),
        digest=detector.digest,
        preset=detector.submission.preset,
        params=detector.params,
        weights=detector.weight_digests,
        training_data=manifest.training_data if training_data is None else training_data,
    )


def _pool_record(trial: Trial, cohort: Cohort, cache: Cache) -> PoolRecord:
    arm = trial.entrant.arm
    if not trial.pools:
        return PoolRecord(name=arm.pool, **arm.rule.model_dump())
    clear = {name: clear_space_entry(layout, cache).facts[arm.rule.tissue] for name, layout in cohort.layouts.items()}

    def size(pool: Pool) -> PoolSize:
        return PoolSize(
            patches=pool.size, clear_space=sum(clear[share.slide.name] for share in pool.shares) / pool.size
        )

    whole = build_pool(arm.rule, list(cohort.layouts.values()))
    folds = {fold: size(pool) for fold, pool in trial.pools.items()}
    return PoolRecord(name=arm.pool, **arm.rule.model_dump(), folds=folds, whole=size(whole))


def _incomplete(slides: Sequence[SlideCounts]) -> str | None:
    gaps = [f"{slide.name} ({slide.unscored_cells})" for slide in slides if slide.unscored_cells]
    return f"cells of tissue are NaN in {', '.join(gaps)}." if gaps else None


def _notes(metrics: Metrics, slides: Sequence[SlideCounts]) -> Iterator[str]:
    if metrics.auroc.value is not None and metrics.auroc.value < _INVERTED_AUROC:
        yield (
            f"AUROC is {metrics.auroc.value:.2f}: artifacts score below clean tissue. "
            "If the scores are inverted, negate them, since higher must mean more anomalous."
        )
    if not any(any(region.flagged.values()) for slide in slides for region in slide.regions.values()):
        yield "Nothing was flagged, so its clean FP of 0 says nothing of its quality."
