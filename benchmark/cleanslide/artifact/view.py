"""The artifact track's part of a board."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import fmean

from cleanslide.artifact.compare import arm_of, judge_pair, questions, study_verdicts
from cleanslide.artifact.criteria.verdict import Verdict
from cleanslide.artifact.metrics import (
    METRICS,
    FoldCurves,
    SlideCounts,
    artifact_types,
    clean_fp_counts,
    fold_curves,
    mask_point,
    mean_sensitivity_at,
)
from cleanslide.artifact.protocol import PRIMARY_REGION, SENSITIVITY_REGION
from cleanslide.artifact.result import Result
from cleanslide.artifact.study import ArtifactStudy
from cleanslide.errors import BadInput
from cleanslide.reports.collection import Collection
from cleanslide.reports.overlays import Overlays, WorstSlide, the_worst
from cleanslide.reports.plots import Plot, leading_curves, scatter_plot
from cleanslide.reports.standings import BoardEntry, Standings
from cleanslide.reports.tables import declared
from cleanslide.reports.view import View
from cleanslide.results.bootstrap import Estimate, Resampled
from cleanslide.results.table import UNDEFINED, Table, number
from cleanslide.userfiles import as_bad_input, read_json


def _missed(slide: SlideCounts) -> float:
    region = slide.regions[SENSITIVITY_REGION]
    return 1 - region.true_positives / region.annotated if region.annotated and not slide.clean else 0


RANKED_BY = "mean_sensitivity_at_5pct_fp"
CLEAN_FP = f"clean_fp.{PRIMARY_REGION}"
BY_TYPE = ("sensitivity_at_5pct_fp", "sensitivity", "auroc_by_class")


def _detail_tables(standings: Standings[Result]) -> list[Table]:
    types, entries = artifact_types(standings.first.slides), standings.complete
    found = [_at_masks(entries, types)]
    for metric in BY_TYPE if types else ():
        rows = [[each.name, *(number(each.value(f"{metric}.{name}")) for name in types)] for each in entries]
        found.append(Table(METRICS[f"{metric}.*"].label, ["Arm", *types], rows))
    return [*found, _detectors_and_pools(standings.entries)]


def mask_points(
    entries: Sequence[BoardEntry[Result]], types: Sequence[str]
) -> dict[BoardEntry, tuple[dict[str, float], float]]:
    points = {each: [mask_point(s.result.slides, types) for s in each.stored] for each in entries if each.is_mask}
    return {
        each: ({fold: fmean(rates[fold] for rates, _ in seeds) for fold in seeds[0][0]}, fmean(s for _, s in seeds))
        for each, seeds in points.items()
        if all(rates and rates.keys() == seeds[0][0].keys() for rates, _ in seeds)
    }


def entry_sensitivity_at(entry: BoardEntry[Result], rates: dict[str, float], types: Sequence[str]) -> float:
    return fmean(mean_sensitivity_at(rates, curves, types) for curves in entry.derived(_pooled_curves))


def _pooled_curves(entry: BoardEntry[Result]) -> list[dict[str, FoldCurves]]:
    return [{name: fold.pooled() for name, fold in fold_curves(each.result.slides).items()} for each in entry.stored]


def _at_masks(entries: Sequence[BoardEntry[Result]], types: Sequence[str]) -> Table:
    points = mask_points(entries, types)
    rows = [
        ["Its FP", *(number(fmean(rates.values())) for rates, _ in points.values())],
        ["Its own sensitivity", *(number(own) for _, own in points.values())],
        *(
            [each.name, *(number(entry_sensitivity_at(each, rates, types)) for rates, _ in points.values())]
            for each in entries
            if points and not each.is_mask
        ),
    ]
    note = "A mask has one operating point. Each score map is cut to that mask's FP on all slides, fold by fold."
    return Table(
        "Sensitivity at each mask's FP", ["Mask", *(each.name for each in points)], rows if points else [], note
    )


def pool_name(entry: BoardEntry[Result]) -> str:
    how = {"colour": " (ink by colour)", "reviewed": " (ink reviewed)", None: ""}
    return entry.first.pool.name + how[entry.first.pool.ink]


def _detectors_and_pools(entries: Sequence[BoardEntry[Result]]) -> Table:
    rows = []
    for entry in entries:
        whole, detector = entry.first.pool.whole, entry.first.detector
        pool = [str(whole.patches), number(whole.clear_space)] if whole else [UNDEFINED] * 2
        rows.append([entry.name, entry.seeds or UNDEFINED, detector.label, pool_name(entry), *pool, declared(entry)])
    header = ["Arm", "Seeds", "Detector", "Pool", "Patches", "Clear space", "Training data"]
    return Table("Detectors and pools", header, rows)


def _trade_off_plot(standings: Standings[Result]) -> Plot | None:
    def point(entry: BoardEntry[Result]) -> tuple[Estimate, Estimate]:
        by_type = [entry.resampled(name) for name in entry.estimates if name.startswith("sensitivity.")]
        return entry.estimates[CLEAN_FP], Resampled.mean(by_type).estimate()

    title = "Under the threshold rule. Up and to the left is better. Circles are score maps, and boxes are masks."
    return scatter_plot(standings, point, title, METRICS.label(CLEAN_FP), "Mean sensitivity")


def _curve_plot(standings: Standings[Result]) -> Plot | None:
    types, folds = artifact_types(standings.first.slides), sorted({slide.fold for slide in standings.first.slides})
    points = mask_points(standings.complete, types).items()
    return leading_curves(
        standings,
        lambda entry, rate: entry_sensitivity_at(entry, dict.fromkeys(folds, rate), types),
        *("At every threshold, for the leading score maps.", "FP on all slides", "Mean sensitivity"),
        {entry: (fp, own) for entry, (rates, own) in points if not math.isnan(own + (fp := fmean(rates.values())))},
    )


class ArtifactView(View):
    metrics = METRICS
    columns = (RANKED_BY, CLEAN_FP, "auroc", "f1")
    how_ranked = (
        "Ranked by sensitivity at 5% false positives, averaged over artifact types. Clean FP, the paper's endpoint, is "
        "the share of the entropy region that the threshold rule flags on clean slides: lower is better."
    )
    counted = {CLEAN_FP: "clean FP", RANKED_BY: "sensitivity and ranks"}
    plots_title = "False positives against sensitivity"
    picture_key = (
        "Annotations are outlined. Blue is flagged and annotated, orange is flagged and not annotated, and grey is "
        "outside the region."
    )

    def design(self, standings: Standings[Result]) -> str:
        slides = standings.first.slides
        fit_on = next((each.first.pool.dataset for each in standings.entries if each.first.pool.dataset), None)
        design = f"Fitted on {fit_on.label}" if fit_on else f"Folds: {len({slide.fold for slide in slides})}"
        return f"Slides: {len(slides)}. Clean slides: {sum(slide.clean for slide in slides)}. {design}."

    def details(self, standings: Standings[Result]) -> list[Table]:
        return _detail_tables(standings)

    def is_external(self, study: ArtifactStudy, result: Result) -> bool:
        return bool(study.test_of(result))

    def read_verdicts(self, file: Path) -> list[Verdict]:
        if not isinstance(content := read_json(file), list):
            raise BadInput(f"{file}: not a list of verdicts.")
        with as_bad_input(file):
            return [Verdict.model_validate(each) for each in content]

    def verdicts(
        self, collection: Collection, standings: Standings[Result]
    ) -> tuple[list[Verdict], Table | None, list[str]]:
        verdicts, unjudged = study_verdicts(collection, standings)
        return verdicts, questions(verdicts, every=True), unjudged

    def plots(self, standings: Standings[Result]) -> list[Plot | None]:
        return [_trade_off_plot(standings), _curve_plot(standings)]

    def pair_cells(self, entry: BoardEntry[Result]) -> Iterator[tuple[str, str]]:
        arm = entry.derived(arm_of)
        for fold in arm.folds:
            yield f"{self.headline[CLEAN_FP]}, fold {fold}", number(arm.rate(arm.clean_fp(PRIMARY_REGION), [fold]))
        for fold in arm.folds:
            yield (
                f"{self.headline[RANKED_BY]}, fold {fold}",
                number(entry_sensitivity_at(entry, {fold: 0.05}, arm.types)),
            )

    def pair_verdict(self, old: BoardEntry[Result], new: BoardEntry[Result], study: ArtifactStudy | None) -> Verdict:
        return judge_pair(old.derived(arm_of), new.derived(arm_of), study)

    def facts(self, entry: BoardEntry[Result]) -> dict[str, str]:
        pool = entry.first.pool.whole
        size = f": {pool.patches} patches, {pool.clear_space:.3f} clear space" if pool else ""
        return {"Pool": pool_name(entry) + size}

    def worst(self, entry: BoardEntry[Result], overlays: Overlays) -> Iterator[WorstSlide]:
        """Yields the clean slides with the most false positives, and the others with the most missed annotation."""
        slides = entry.first.slides
        false = zip(slides, *clean_fp_counts(slides, PRIMARY_REGION), strict=True)
        shares = {
            "of its clean tissue is flagged": {slide.name: part / whole for slide, part, whole in false if part},
            "of its annotation is missed": {slide.name: _missed(slide) for slide in slides},
        }
        for name, why in the_worst(shares):
            seeds = (slide for each in entry.stored for slide in each.result.slides if slide.name == name)
            flagged = {slide.regions[PRIMARY_REGION].total_flagged for slide in seeds}
            yield WorstSlide(name, why, overlays.picture(entry, name, entry.first.arm, flagged))
