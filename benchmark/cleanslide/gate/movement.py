"""Which slides a metric moved on."""

from collections.abc import Sequence

import numpy as np

from cleanslide.counts.records import SlideCounts
from cleanslide.metrics import roc
from cleanslide.metrics.bootstrap import mean_of_defined, share
from cleanslide.metrics.curves import fold_curves
from cleanslide.metrics.measures import artifact_types, pooled_counts
from cleanslide.protocol import OTHER, UNANNOTATED

_SHOWN = 3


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


def moved_most(old: Sequence[SlideCounts], new: Sequence[SlideCounts], name: str, rise: bool) -> list[str]:
    """In the direction that the whole went. Both lists are of the same slides, in the same order."""
    before, after = by_slide(old, name), by_slide(new, name)
    change = np.nan_to_num(after - before) * (1 if rise else -1)
    order = [index for index in np.argsort(-change, kind="stable")[:_SHOWN] if change[index] >= 5e-4]
    return [f"{old[index].name} {before[index]:.3f} to {after[index]:.3f}" for index in order]
