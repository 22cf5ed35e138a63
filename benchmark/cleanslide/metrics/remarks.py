"""What a reader should be told about a result's numbers."""

from collections.abc import Iterator, Sequence

from cleanslide.counts.records import SlideCounts
from cleanslide.metrics.measures import Metrics
from cleanslide.protocol import SENSITIVITY_REGION, UNANNOTATED, Output

_INVERTED_AUROC = 0.45


def _annotated(slide: SlideCounts) -> int:
    region = slide.regions[SENSITIVITY_REGION]
    return region.total - region.cells.get(UNANNOTATED, 0)


def forced_folds(slides: Sequence[SlideCounts], output: Output) -> list[str]:
    folds = {slide.fold for slide in slides if slide.windows} - {slide.fold for slide in slides if _annotated(slide)}
    if output == "mask" or not folds:
        return []
    return [
        f"No artifact lies in fold {', '.join(sorted(folds))}. The rule flags about 30% of a fold whatever is there, "
        "so clean FP there says little of the detector."
    ]


def remarks_on(metrics: Metrics, slides: Sequence[SlideCounts], output: Output) -> Iterator[str]:
    if not any(slide.clean and slide.windows for slide in slides):
        yield "No clean slide has tissue, so clean FP is undefined."
    if missed := [slide.name for slide in slides if slide.windows and not slide.clean and not _annotated(slide)]:
        yield f"The annotation misses all scored tissue, so adds nothing to sensitivity: {', '.join(missed)}."
    yield from forced_folds(slides, output)
    regions = [slide.regions[SENSITIVITY_REGION] for slide in slides]
    flagged, cells = sum(sum(region.flagged.values()) for region in regions), sum(region.total for region in regions)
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
    worse_than_chance = (metrics.precision.value or 0) * cells < 0.9 * sum(map(_annotated, slides))
    if output == "mask" and 2 * flagged > cells and worse_than_chance:
        yield "The mask flags most tissue, and artifacts less often. If it marks what is usable, invert it."
