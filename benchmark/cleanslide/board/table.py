"""The comparison table, as rows of text."""

from collections.abc import Sequence
from dataclasses import dataclass

from cleanslide.metrics.measures import Estimate
from cleanslide.metrics.result import Result
from cleanslide.protocol import PRIMARY_REGION

UNDEFINED = "-"


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    rows: list[list[str]]


def ranked(results: Sequence[Result]) -> list[tuple[int | None, Result]]:
    """By sensitivity at 5% FP, which flagging nothing cannot win. Masks and incomplete results have no rank."""

    def merit(result: Result) -> float | None:
        return None if result.incomplete else result.metrics.mean_sensitivity_at_5pct_fp.value

    merits = [value for value in map(merit, results) if value is not None]
    ranks = [None if (own := merit(r)) is None else 1 + sum(other > own for other in merits) for r in results]
    pairs = zip(ranks, results, strict=True)
    return sorted(pairs, key=lambda pair: (pair[0] or len(results) + 1, pair[1].arm, pair[1].seed or 0))


def figure(estimate: Estimate | None, intervals: bool = False) -> str:
    if estimate is None or estimate.value is None:
        return UNDEFINED
    bounds = f" ({estimate.low:.3f} to {estimate.high:.3f})" if intervals and estimate.low is not None else ""
    return f"{estimate.value:.3f}{bounds}"


def _names(result: Result) -> list[str]:
    return [result.arm, UNDEFINED if result.seed is None else str(result.seed)]


def headline(results: Sequence[Result], intervals: bool) -> Table:
    rows = []
    for rank, result in ranked(results):
        metrics = result.metrics
        estimates = [metrics.mean_sensitivity_at_5pct_fp, metrics.clean_fp[PRIMARY_REGION], metrics.auroc, metrics.f1]
        rows.append([str(rank or UNDEFINED), *_names(result), *(figure(each, intervals) for each in estimates)])
    header = ["Rank", "Arm", "Seed", "Sensitivity at 5% FP", "Clean FP", "AUROC", "F1"]
    return Table(f"Results on {results[0].dataset.label}", header, rows)


def by_type(results: Sequence[Result], metric: str, title: str) -> Table:
    types = sorted({name for result in results for name in result.metrics.sensitivity})
    rows = [[*_names(r), *(figure(getattr(r.metrics, metric).get(name)) for name in types)] for _, r in ranked(results)]
    return Table(title, ["Arm", "Seed", *types], rows)


def _pool_name(result: Result) -> str:
    how = {"colour": " (ink by colour)", "reviewed": " (ink reviewed)", None: ""}
    return result.pool.name + how[result.pool.ink]


def entries(results: Sequence[Result]) -> Table:
    rows = []
    for _, result in ranked(results):
        whole = result.pool.whole
        pool = [str(whole.patches), f"{whole.clear_space:.3f}"] if whole else [UNDEFINED] * 2
        rows.append([*_names(result), result.detector.label, _pool_name(result), *pool, result.provenance.runtime])
    return Table("Detectors and pools", ["Arm", "Seed", "Detector", "Pool", "Patches", "Clear space", "Run as"], rows)


def remarks(results: Sequence[Result]) -> list[str]:
    """Each result's notes and any reason for having no rank. What all results share is said once."""
    shared = [note for note in results[0].notes if all(note in result.notes for result in results)]
    own = []
    for result in results:
        own += [f"{result.arm}: {note}" for note in result.notes if note not in shared]
        if result.incomplete:
            own.append(f"{result.arm} is incomplete, and has no rank: {result.incomplete}")
        elif result.detector.output == "mask":
            own.append(f"{result.arm} is a mask, with one operating point, and has no rank among score maps.")
    return list(dict.fromkeys(shared + own))
