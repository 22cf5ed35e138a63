"""The paper's figures, from a study's own results."""

import io
from collections.abc import Sequence

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cleanslide.artifact.criteria.attribution import clear_and_fp
from cleanslide.artifact.criteria.base import ArmResults
from cleanslide.artifact.metrics import CLEAR_SPACE_FP
from cleanslide.artifact.protocol import Region
from cleanslide.results.bootstrap import Resampled
from cleanslide.results.difference import paired_difference
from cleanslide.results.table import number
from cleanslide.tools.analyse.adapters import Spectrum
from cleanslide.tools.analyse.models import GROUPS, Profile

# Okabe and Ito's colours, each with a marker of its own.
_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00")
_MARKERS = "os^DvP"
_LINEAR_BELOW = 1e-3  # A logarithmic axis has no place for a rate of 0.

Rung = tuple[ArmResults, list[ArmResults]]  # An arm as it is judged, and each of its other seeds.


def _text(name: str) -> str:
    return name.replace("$", r"\$").lstrip("_")  # Matplotlib reads `$` as mathematics, and hides labels with `_`.


def _png(figure: Figure) -> bytes:
    with matplotlib.rc_context({"savefig.dpi": 130}):
        figure.savefig(file := io.BytesIO(), format="png", metadata={"Software": None})
    return file.getvalue()


def clear_space_fp_figure(pairs: Sequence[tuple[ArmResults, ArmResults]]) -> bytes:
    """Shows each candidate's paired change from its baseline, with the two rates in its label."""
    figure, labels = Figure((8, 1.3 + 0.45 * len(pairs)), layout="constrained"), []
    axes = figure.subplots()
    for row, pair in enumerate(pairs):
        old, new = (arm.resampled(CLEAR_SPACE_FP) for arm in pair)
        before, after = (number(Resampled.mean(side).values[0], 4) for side in (old, new))
        labels.append(f"{_text(pair[1].name)}: {after}\nagainst {_text(pair[0].name)}: {before}")
        _, change = paired_difference(old, new)
        value, low, high = np.array([change.value, change.low, change.high], float)
        axes.plot([low, high], [row, row], "-", value, row, "o", color=_COLOURS[0])
    axes.axvline(0, color="k", linewidth=0.8)
    axes.set_yticks(range(len(pairs)), labels, fontsize=9)
    axes.set(ylim=(len(pairs) - 0.5, -0.5), title=_text(pairs[0][0].results[0].dataset.label))
    axes.set_xlabel("Change in clear-space FP, with its 95% interval")
    return _png(figure)


def _by_fold(rungs: Sequence[Rung], region: Region, by_clear_space: bool, title: str) -> tuple[Figure, Axes]:
    figure = Figure((7.5, 4.4), layout="constrained")
    axes, first = figure.subplots(), rungs[0][0]

    def point(place: int, arm: ArmResults, fold: str | None) -> tuple[float, float] | None:
        if by_clear_space:
            return next(iter(clear_and_fp([arm], region, fold)), None)
        rate = arm.rate(arm.clean_fp(region), [fold] if fold else None)
        return None if rate is None else (place, rate)

    rates = []
    for index, fold in enumerate([*(first.folds if len(first.folds) > 1 else ()), None]):
        points = [found for place, (arm, _) in enumerate(rungs) if (found := point(place, arm, fold))]
        others = [found for place, (_, more) in enumerate(rungs) for arm in more if (found := point(place, arm, fold))]
        if not points:
            continue
        style: dict = (
            {"color": _COLOURS[index % 6], "marker": _MARKERS[index % 6]} if fold else {"color": "k", "marker": "o"}
        )
        axes.plot(*np.transpose(sorted(points)), label=_text(fold or "pooled"), linewidth=1.2 if fold else 2.4, **style)
        if others:
            axes.plot(*np.transpose(others), linestyle="", markerfacecolor="none", markersize=9, **style)
        labelled = [] if fold else sorted(zip(points, (arm.pool for arm, _ in rungs), strict=True))
        for place, ((x, y), pool) in enumerate(labelled):
            label = f"{_text(pool)}\n{y:.4f}" if by_clear_space else f"{y:.4f}"
            box = {"facecolor": "white", "alpha": 0.75, "linewidth": 0, "pad": 1}
            above = (8, -26, 34, -52)[place % 4] if by_clear_space else 8  # Pools can lie close together.
            line = {"arrowstyle": "-", "linewidth": 0.4}
            axes.annotate(
                label, (x, y), (0, above), textcoords="offset points", ha="center", size=8, bbox=box, arrowprops=line
            )
        rates += [rate for _, rate in points + others]
    if any(more for _, more in rungs):
        axes.plot([], [], "ko", markerfacecolor="none", label="other seeds")
    if rates and max(rates) > 10 * max(min(rates), _LINEAR_BELOW / 10):
        axes.set_yscale("symlog", linthresh=_LINEAR_BELOW)
    axes.margins(0.1)
    axes.set(ylabel=f"Clean FP, {region} region", title=f"{title}: {_text(first.results[0].dataset.label)}")
    axes.set_ylim(bottom=max(0, axes.get_ylim()[0]))
    figure.legend(loc="outside right center", frameon=False)
    return figure, axes


def ladder_figure(rungs: Sequence[Rung], region: Region) -> bytes:
    figure, axes = _by_fold(rungs, region, False, "One change at a time")
    axes.set_xticks(range(len(rungs)), [_text(arm.pool) for arm, _ in rungs])
    axes.set_xlabel("Pool")
    return _png(figure)


def clear_space_figure(rungs: Sequence[Rung], region: Region) -> bytes:
    figure, axes = _by_fold(rungs, region, True, "False positives and clear space")
    axes.set_xlabel("Clear-space fraction of the pool")
    return _png(figure)


def activation_figure(profiles: Sequence[Profile], label: str) -> bytes:
    figure = Figure((9, 4), layout="constrained")
    panels = figure.subplots(1, len(profiles), sharey=True, squeeze=False)[0]
    for axes, profile in zip(panels, profiles, strict=True):
        blocks = np.arange(len(profile.between_pools)) + 1
        axes.plot(blocks, profile.between_pools, "o-", color=_COLOURS[0], label="between pools, same seed")
        if profile.between_seeds:
            axes.plot(blocks, profile.between_seeds, "s--", color=_COLOURS[1], label="between seeds, same pool")
        axes.set(xlabel="Transformer block", xticks=blocks[:: 1 + len(blocks) // 10])
        axes.set_title(f"{GROUPS[profile.group]} ({profile.patches})", fontsize=10)
    panels[0].set_ylabel("Relative difference of the block's output")
    panels[0].set_ylim(0, 1.1 * panels[0].get_ylim()[1])
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False)
    figure.suptitle(f"Activations, between pools and between seeds: {_text(label)}")
    return _png(figure)


def spectra_figure(spectra: Sequence[Spectrum], label: str) -> bytes:
    figure = Figure((7.5, 4.4), layout="constrained")
    axes = figure.subplots()
    for index, fit in enumerate(dict.fromkeys(each.fit for each in spectra)):
        carried = np.cumsum(np.mean([each.mean_energy for each in spectra if each.fit == fit], axis=0))
        style: dict = {
            "color": _COLOURS[index % 6],
            "marker": _MARKERS[index % 6],
            "linestyle": "-:"[index // 6 % 2],
        }
        axes.plot(np.arange(len(carried)) + 1, carried, label=_text(fit), **style)
    axes.set(xlabel="Largest singular values", ylabel="Share of a module's update that they carry", ylim=(0, 1.02))
    axes.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    axes.set_title(f"Adapter spectra: {_text(label)}")
    figure.legend(loc="outside right center", frameon=False)
    return _png(figure)
