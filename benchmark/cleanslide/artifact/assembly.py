"""Puts a result together from its folds' counts, with notes on what a reader should know about its numbers."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from cleanslide.artifact.cohort import Cohort
from cleanslide.artifact.counts.evaluation import FoldEvaluation
from cleanslide.artifact.counts.records import SlideCounts
from cleanslide.artifact.criteria.arm import forced_folds
from cleanslide.artifact.metrics import measure
from cleanslide.artifact.protocol import SENSITIVITY_REGION
from cleanslide.artifact.result import PoolRecord, Result
from cleanslide.data.constants import Output
from cleanslide.results.base import DetectorRecord
from cleanslide.results.metrics import MetricSet
from cleanslide.results.run import detector_record, provenance_of
from cleanslide.runtime.cost import Cost
from cleanslide.runtime.detector import Detector

_INVERTED_AUROC = 0.45


def assemble(
    arm: str,
    detector: Detector | DetectorRecord,
    pool: PoolRecord,
    seed: int | None,
    evaluations: Sequence[FoldEvaluation],
    cohort: Cohort,
    notes: Iterable[str] = (),
) -> Result:
    """For supplied maps, `detector` is only a record."""
    rules, by_fold, costs = zip(*(evaluation.records() for evaluation in evaluations), strict=True)
    slides = sorted((slide for fold in by_fold for slide in fold), key=lambda slide: slide.name)
    ran, record = (detector, detector_record(detector)) if isinstance(detector, Detector) else (None, detector)
    metrics = measure(slides)
    result = Result(
        schema_version=1,
        task="artifact",
        arm=arm,
        dataset=cohort.dataset_record,
        protocol=cohort.protocol_record,
        detector=record,
        pool=pool,
        seed=seed,
        incomplete=None,
        notes=[*cohort.notes(), *notes, *_remarks(metrics, slides, record.output)],
        metrics=metrics,
        folds=list(rules),
        slides=slides,
        provenance=provenance_of(Cost.total(costs), ran),
    )
    return result.model_copy(update={"incomplete": result.incomplete_reason()})


def _remarks(metrics: MetricSet, slides: Sequence[SlideCounts], output: Output) -> Iterator[str]:
    regions = {slide.name: slide.regions[SENSITIVITY_REGION] for slide in slides}
    if not any(slide.clean and slide.windows for slide in slides):
        yield "No clean slide has tissue, so clean FP is undefined."
    if missed := [
        slide.name for slide in slides if slide.windows and not (slide.clean or regions[slide.name].annotated)
    ]:
        yield f"The annotation misses all scored tissue, so adds nothing to sensitivity: {', '.join(missed)}."
    yield from forced_folds(slides, output)
    flagged, cells, annotated = np.sum([(r.total_flagged, r.total, r.annotated) for r in regions.values()], axis=0)
    if not flagged:
        yield "Nothing was flagged, so its clean FP of 0 says nothing of its quality."
    if metrics.auroc.value is not None and metrics.auroc.value < _INVERTED_AUROC:
        below = [name for name, each in metrics.auroc_by_class.items() if each.value is not None and each.value < 0.5]
        found = any((each.value or 0) > 1 - _INVERTED_AUROC for each in metrics.auroc_by_class.values())
        yield f"AUROC is {metrics.auroc.value:.2f}: " + (
            f"{' and '.join(below) or 'other findings'} scored below clean tissue."
            if found
            else "artifacts score below clean tissue. If the scores are inverted, negate them, since higher must mean "
            "more anomalous."
        )
    if output == "mask" and 2 * flagged > cells and (metrics.precision.value or 0) * cells < 0.9 * annotated:
        yield "The mask flags most tissue, and artifacts less often. If it marks what is usable, invert it."
