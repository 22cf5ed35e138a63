"""Where a result differs from another that ought to say the same."""

from collections.abc import Iterator

from cleanslide.metrics.envelope import same_slides
from cleanslide.metrics.files import AnyResult
from cleanslide.metrics.measures import clean_fp_counts
from cleanslide.metrics.result import Result
from cleanslide.protocol import REGIONS

_SLIDE_SLACK = 4  # One slide has its own Otsu threshold, and moves more than a pooled figure does.


def figures(result: AnyResult) -> dict[str, float]:
    """Every metric and interval, and each fold's clean FP, on which verdicts rest."""
    found = {
        f"{name}{suffix}": number
        for name, estimate in result.metrics.by_name().items()
        for suffix, number in (("", estimate.value), (".low", estimate.low), (".high", estimate.high))
    }
    slides = result.slides if isinstance(result, Result) else []
    for fold in sorted({slide.fold for slide in slides}):
        for region in REGIONS:
            part, whole = clean_fp_counts([slide for slide in slides if slide.fold == fold], region)
            found[f"clean_fp.{region} in fold {fold}"] = part.sum() / whole.sum() if whole.any() else None
    return {name: number for name, number in found.items() if number is not None}


def _shares(result: AnyResult) -> dict[str, float]:
    if not isinstance(result, Result):
        return {f"the accuracy on {name}": share for name, share in result.by_slide("accuracy").items()}
    found = {
        f"the flagged share of {slide.name}'s {name} region": sum(region.flagged.values()) / region.total
        for slide in result.slides
        for name, region in slide.regions.items()
        if region.total
    }
    if result.stain:
        found |= {
            f"the stain distance of {name}": far for name, far in (result.stain.training | result.stain.slides).items()
        }
    return found | ({"the pool's clear space": result.pool.whole.clear_space} if result.pool.whole else {})


def _gaps(theirs: dict[str, float], ours: dict[str, float], tolerance: float) -> Iterator[str]:
    for name in theirs | ours:
        if name not in theirs or name not in ours or abs(theirs[name] - ours[name]) > tolerance:
            was, now = (f"{side[name]:.4f}" if name in side else "undefined" for side in (theirs, ours))
            yield f"{name} is {was} in the file, but {now}"


def figure_gaps(claimed: AnyResult, found: AnyResult, tolerance: float) -> Iterator[str]:
    yield from _gaps(figures(claimed), figures(found), tolerance)
    yield from _gaps(_shares(claimed), _shares(found), _SLIDE_SLACK * tolerance)


def label_gaps(claimed: AnyResult, found: AnyResult) -> Iterator[str]:
    """True figures under another name would mislead as much as false ones."""

    def labels(result: AnyResult) -> dict[str, object]:
        # The whole digest takes in the libraries, which are the image's in a rerun.
        detector = result.detector.model_dump(exclude={"digest"})
        found: dict[str, object] = {f"detector.{name}": value for name, value in detector.items()}
        found |= {f"dataset.{name}": value for name, value in result.dataset}
        if isinstance(result, Result):
            found |= {f"pool.{name}": x for name, x in result.pool.model_dump(exclude={"folds", "whole"}).items()}
        else:
            found["training"] = result.training
        return found | {"protocol": result.protocol.model_dump(mode="json"), "incomplete": result.incomplete}

    theirs, ours = labels(claimed), labels(found)
    for name in theirs | ours:
        if theirs.get(name) != ours.get(name):
            yield f"{name} is {theirs.get(name)!r:.80} in the file, but {ours.get(name)!r:.80}"
    if not same_slides(claimed, found):
        yield "Its slides, cases, labels or regions are not as they are"
