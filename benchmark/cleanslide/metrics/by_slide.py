"""An artifact metric, slide by slide."""

from collections.abc import Sequence

import numpy as np

from cleanslide.counts.records import SlideCounts
from cleanslide.metrics import roc
from cleanslide.metrics.bootstrap import mean_of_defined, share
from cleanslide.metrics.curves import fold_curves
from cleanslide.metrics.measures import artifact_types, pooled_counts
from cleanslide.protocol import OTHER, UNANNOTATED


def by_slide(slides: Sequence[SlideCounts], name: str) -> np.ndarray:
    """NaN where a slide has no say in the metric. Without the rule, its artifacts stand against its fold's tissue."""
    if counts := pooled_counts(slides).get(name):
        return share(*counts)
    metric, _, kind = name.partition(".")
    types, values = artifact_types(slides), np.full(len(slides), np.nan)
    groups = [[kind]] if kind else [[each] for each in types] if metric.startswith("mean") else [[*types, OTHER]]
    measure = roc.METRICS[metric.removeprefix("mean_").removesuffix("_by_class")]
    for fold in fold_curves(slides).values():
        negatives = np.tile(fold.of([UNANNOTATED]).sum(axis=0), (len(fold.members), 1))
        values[fold.members] = mean_of_defined([measure(negatives, fold.of(each)) for each in groups], len(negatives))
    return values
