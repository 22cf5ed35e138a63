"""Puts a tumour result together from its patches' scores."""

from collections import Counter, defaultdict
from collections.abc import Mapping

import numpy as np

from cleanslide.results import roc
from cleanslide.results.run import detector_record, provenance_of
from cleanslide.runtime.cost import Cost
from cleanslide.tumor.metrics import (
    SCORED,
    Scored,
    SlidePatches,
    confusion,
    curve_thresholds,
    measure_patch_counts,
    youden_threshold,
)
from cleanslide.tumor.patches.dataset import PatchDataset
from cleanslide.tumor.patches.serving import Classify, PatchSet
from cleanslide.tumor.protocol import CLASSES, NORMAL
from cleanslide.tumor.result import TumorResult

_INVERTED_AUROC = 0.45


def assemble_tumor(arm: str, experiment: int, classify: Classify, dataset: PatchDataset) -> TumorResult:
    scores, fit = {split: classify.scores(split) for split in SCORED}, classify.fit
    threshold = youden_threshold(*_sides(scores["validation"]))
    thresholds = {split: curve_thresholds(*_sides(scores[split])) for split in SCORED}
    by_slide: dict[str, dict[str, np.ndarray]] = defaultdict(dict)
    for patches, found in (item for split in SCORED for item in scores[split].items()):
        by_slide[patches.slide][CLASSES[patches.kind]] = found

    def counted(name: str, case: str, split: Scored) -> SlidePatches:
        own = by_slide[name]
        curve = roc.at_or_above(np.sort(np.concatenate([*own.values()])), thresholds[split]).tolist() if own else []
        flagged = {kind: int(np.count_nonzero(found >= threshold)) for kind, found in own.items()}
        patches = {kind: len(found) for kind, found in own.items()}
        return SlidePatches(name=name, case=case, split=split, patches=patches, flagged=flagged, at_or_above=curve)

    slides = [counted(each.name, each.case, each.split) for each in dataset.plan.slides if each.split != "train"]
    training = Counter[str]()
    for patches in dataset.sets("train", experiment) if fit.data else ():
        training[CLASSES[patches.kind]] += patches.count
    metrics = measure_patch_counts(slides)
    inverted = all((each.high or 0) < _INVERTED_AUROC for each in (metrics.auroc, metrics.validation["auroc"]))
    advice = ["Tumour scores below normal tissue. If the scores are inverted, negate them."] if inverted else []
    return TumorResult(
        schema_version=1,
        task="tumor",
        arm=arm,
        dataset=dataset.dataset_record,
        protocol=dataset.protocol_record(experiment),
        detector=detector_record(fit.detector),
        seed=fit.seed,
        incomplete=None,
        notes=[*dataset.notes, *advice],
        metrics=metrics,
        provenance=provenance_of(Cost(**classify.entry.facts["cost"]), fit.detector),
        experiment=experiment,
        training=dict(sorted(training.items())),
        threshold=threshold,
        confusion={split: confusion(slides, split) for split in SCORED},
        thresholds={split: cuts.tolist() for split, cuts in thresholds.items()},
        slides=slides,
    )


def _sides(scores: Mapping[PatchSet, np.ndarray]) -> list[np.ndarray]:
    return [
        np.concatenate([x for each, x in scores.items() if (each.kind == NORMAL) == side]) for side in (True, False)
    ]
