"""Puts a tumour result together from its patches' scores."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping

import numpy as np

from cleanslide.detection.cost import combined
from cleanslide.metrics.tumor_measures import (
    SCORED,
    SlidePatches,
    TumorMetrics,
    at_or_above,
    confusion,
    curve_thresholds,
    resample_tumor,
    youden_threshold,
)
from cleanslide.metrics.tumor_result import TumorResult
from cleanslide.patches.store import Lot
from cleanslide.runs.assembly import detector_record, provenance_of, runtime_of
from cleanslide.runs.tumor.planning import TumorTrial
from cleanslide.runs.tumor.stock import Stock
from cleanslide.tumor_protocol import CLASSES, NORMAL

_INVERTED_BELOW = 0.45


def tumor_result(trial: TumorTrial, stock: Stock) -> TumorResult:
    arm, detector, classify = trial.entrant.arm, trial.entrant.detector, trial.classify
    scores = {split: classify.scores(split) for split in SCORED}
    threshold = youden_threshold(*_sides(scores["validation"]))
    thresholds = {split: curve_thresholds(*_sides(scores[split])) for split in SCORED}
    by_slide: dict[str, dict[str, np.ndarray]] = defaultdict(dict)
    for lot, found in (item for split in SCORED for item in scores[split].items()):
        by_slide[lot.slide][CLASSES[lot.kind]] = found
    slides = [
        SlidePatches(
            name=member.name,
            case=member.case,
            split=member.split,
            patches={name: len(found) for name, found in own.items()},
            flagged={name: int(np.count_nonzero(found >= threshold)) for name, found in own.items()},
            at_or_above=at_or_above(np.concatenate([*own.values()]), thresholds[member.split]).tolist() if own else [],
        )
        for member in stock.catalogue.members
        if member.split != "train"
        for own in [by_slide[member.name]]
    ]
    training = Counter[str]()
    for lot in classify.fit.pool.train if classify.fit.pool else ():
        training[CLASSES[lot.kind]] += lot.count
    cost = combined([*(entry.facts["cost"] for entry in trial.encoded), *classify.entry.facts["costs"]])
    metrics = TumorMetrics.of(resample_tumor(slides))
    return TumorResult(
        schema_version=1,
        task="tumor",
        arm=arm.name,
        dataset=stock.dataset_record,
        protocol=stock.protocol_record(arm.experiment),
        detector=detector_record(detector),
        seed=classify.fit.seed,
        incomplete=None,
        notes=[*stock.notes, *_remarks(metrics)],
        metrics=metrics,
        provenance=provenance_of(cost, **runtime_of(detector)),
        experiment=arm.experiment,
        training=dict(sorted(training.items())),
        threshold=threshold,
        confusion={split: confusion(slides, split) for split in SCORED},
        thresholds={split: cuts.tolist() for split, cuts in thresholds.items()},
        slides=slides,
    )


def _sides(scores: Mapping[Lot, np.ndarray]) -> list[np.ndarray]:
    return [np.concatenate([x for lot, x in scores.items() if (lot.kind == NORMAL) == side]) for side in (True, False)]


def _remarks(metrics: TumorMetrics) -> Iterator[str]:
    if all((each.high or 0) < _INVERTED_BELOW for each in (metrics.auroc, metrics.validation["auroc"])):
        yield "Tumour scores below normal tissue. If the scores are inverted, negate them."
