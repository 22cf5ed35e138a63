"""The artifact track's part of a board."""

import math
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from statistics import fmean

from cleanslide.artifact.compare import arm_of, judge_pair, questions, study_verdicts
from cleanslide.artifact.criteria.base import percent
from cleanslide.artifact.criteria.verdict import Verdict
from cleanslide.artifact.metrics import (
    BY_STRENGTH,
    CLEAR_SPACE_FP,
    METRICS,
    RANKED_BY,
    RANKING_FP,
    TISSUES,
    CellSample,
    clean_fp_counts,
    ranked_counts,
)
from cleanslide.artifact.protocol import MIN_TYPE_CASES, MIN_TYPE_MM2, PRIMARY_REGION, SENSITIVITY_REGION
from cleanslide.artifact.result import Result
from cleanslide.artifact.slide_counts import SlideCounts, strength_parts
from cleanslide.artifact.study import ArtifactStudy
from cleanslide.data.constants import UNANNOTATED
from cleanslide.errors import BadInput, shorten_list
from cleanslide.reports.collection import Collection
from cleanslide.reports.overlays import Overlays, WorstSlide, the_worst
from cleanslide.reports.plots import Plot, leading_curves, scatter_plot
from cleanslide.reports.standings import BoardEntry, Standings, ranks_by
from cleanslide.reports.tables import declared, place
from cleanslide.reports.view import View
from cleanslide.results.bootstrap import Estimate, Resampled
from cleanslide.results.table import UNDEFINED, Table, number
from cleanslide.userfiles import as_bad_input, read_json

CLEAN_FP = f"clean_fp.{PRIMARY_REGION}"
_BY_TYPE = ("sensitivity_at_5pct_fp", "dice_by_class", "auroc_by_class", "average_precision_by_class")
_WHOLLY_RANKED = 0.95  # Outlines reach a little past the tissue's edge, so a smaller loss gets no remark.


def _samples(entry: BoardEntry[Result]) -> list[CellSample]:
    return [each.result.sample(0) for each in entry.stored]


def _truth(standings: Standings[Result]) -> CellSample:
    """Returns the counts that stand for the table's slides, the fullest if some results lack newer counts."""
    entries = standings.complete or standings.entries
    return min(entries, key=lambda entry: len(entry.first.uncounted())).derived(_samples)[0]


def _is_paper(standings: Standings[Result]) -> bool:
    return standings.first.protocol.name == "paper"


def _detail_tables(standings: Standings[Result]) -> list[Table]:
    truth, entries = _truth(standings), standings.complete
    types = {name: name for name in truth.ranked}
    types |= {name: f"{name} (not ranked)" for name in truth.classes if name not in types}

    def table(title: str, columns: dict[str, str], note: str = "", places: int = 3) -> Table:
        rows = [[each.name, *(number(each.value(name), places) for name in columns)] for each in entries]
        return Table(title, ["Arm", *columns.values()], [row for row in rows if {*row[1:]} - {UNDEFINED}], note)

    def by_type(metric: str) -> Table:
        columns = {f"{metric}.{name}": label for name, label in types.items()}
        return table(f"{METRICS[f'{metric}.*'].label}, by type", columns)

    fp = {f"fp.{tissue}": METRICS.label(f"fp.{tissue}") for tissue in TISSUES}
    rule = (CLEAN_FP, *(f"rule_fp.{tissue}" for tissue in TISSUES), "precision", "f1")
    return [
        by_type(_BY_TYPE[0]),
        _ranks_by_type(truth, entries),
        _by_strength(truth, entries),
        *map(by_type, _BY_TYPE[1:]),
        table(
            "At each detector's own threshold",
            {"dice_at_threshold": "Dice", "fp_at_threshold": "FP"}
            | {f"sensitivity_at_threshold.{name}": f"Sensitivity, {name}" for name in types},
        ),
        by_type("typed_dice"),
        by_type("typed_iou"),
        *(_confusion(entry) for entry in entries if entry.first.detector.classes),
        table(
            "False positives on all slides",
            fp | {CLEAR_SPACE_FP: METRICS.label(CLEAR_SPACE_FP)},
            "But for the last column, score maps are cut where their Dice is best, and masks are taken as they are. In "
            "clear-space tissue, such as fat and alveoli, at least half of the area is as pale as glass.",
            places=4,
        ),
        _at_masks(entries),
        table(
            "Under the paper's threshold rule",
            {name: METRICS.label(name).removesuffix(" (paper's rule)") for name in rule},
            "The rule cuts each fold at its 65th to 75th percentile, so a perfect map does not win here. Clean FP is "
            "on clean slides only. Masks skip the rule.",
        ),
        by_type("sensitivity"),
        _detectors_and_pools(standings.entries),
    ]


def _ranks_by_type(truth: CellSample, entries: Sequence[BoardEntry[Result]]) -> Table:
    """Is shown only if there is a specialist, which has no other rank."""
    entries = [each for each in entries if not each.first.knows_the_injector]
    places: dict[BoardEntry, list[str]] = {each: [] for each in entries if not each.is_mask}
    for name in truth.ranked:
        rivals = [each for each in places if not each.first.missing_types([name])]
        ranks = ranks_by(f"{_BY_TYPE[0]}.{name}", rivals)
        for each, row in places.items():
            row.append(place(ranks.get(each)))
    wanted = any(each.first.missing_types(truth.ranked) for each in places)
    rows = [[each.name, *row] for each, row in places.items() if wanted]
    note = "By sensitivity at 5% FP, among the entries that look for that type."
    return Table("Rank by type", ["Arm", *truth.ranked], rows, note)


def _confusion(entry: BoardEntry[Result]) -> Table:
    types, rows = entry.first.detector.classes, []
    slides = [slide for each in entry.stored for slide in each.result.slides]
    for name in (*entry.derived(_samples)[0].classes, UNANNOTATED):
        if cells := sum(slide.ranked.get(name, 0) for slide in slides):
            called = [sum((slide.confusion or {}).get(name, {}).get(each, 0) for slide in slides) for each in types]
            rows.append([name, *(number(count / cells) for count in (*called, cells - sum(called)))])
    cut = "at each fold's best Dice" if not entry.first.slides[0].point else "at the detector's own threshold"
    note = f"Each row shares out the cells of one class by the type that they were flagged as, {cut}."
    return Table(f"Confusion of types: {entry.name}", ["Annotated as", *types, "Not flagged"], rows, note)


def _by_strength(truth: CellSample, entries: Sequence[BoardEntry[Result]]) -> Table:
    types = [[*names] for _, names in groupby(strength_parts(truth.slides), lambda name: name.rpartition("@")[0])]
    header = [f"{names[0].rpartition('@')[0]}: {' / '.join(n.rpartition('@')[2] for n in names)}" for names in types]
    rows = [
        [each.name, *(" / ".join(number(each.value(f"{BY_STRENGTH}.{name}"), 2) for name in names) for names in types)]
        for each in entries
        if types and not each.is_mask
    ]
    note = "Each cell gives one figure for each strength in its heading, from the faintest."
    return Table("Sensitivity at 5% FP, by strength", ["Arm", *header], rows, note)


def _losses(truth: CellSample) -> Iterator[str]:
    """Says what is annotated but lies outside the ranked tissue, overall or on single slides."""
    for name in truth.classes:
        ranked, annotated = ranked_counts(truth.slides, name)
        lost = [
            slide.name
            for slide, part, whole in zip(truth.slides, ranked, annotated, strict=True)
            if 2 * part < whole and (whole - part) * slide.cell_mm2 >= MIN_TYPE_MM2
        ]
        if lost or ranked.sum() < _WHOLLY_RANKED * annotated.sum():
            kept = percent(ranked.sum() / annotated.sum(), _WHOLLY_RANKED)
            where = f" Over half is lost on {shorten_list(lost)}." if lost else ""
            yield f"Of the annotated {name}, {kept} is in the metrics. The rest lies outside the ranked tissue.{where}"


def mask_points(entries: Sequence[BoardEntry[Result]]) -> dict[BoardEntry, tuple[dict[str, float], float]]:
    """Returns each mask's FP by fold, and its mean sensitivity."""
    points = {}
    for entry in (entry for entry in entries if entry.is_mask):
        seeds = [sample.mask_fp() for sample in entry.derived(_samples)]
        if all(rates and rates.keys() == seeds[0].keys() for rates in seeds):
            rates = {fold: fmean(each[fold] for each in seeds) for fold in seeds[0]}
            points[entry] = rates, entry_sensitivity_at(entry, rates)
    return points


def entry_sensitivity_at(entry: BoardEntry[Result], rates: dict[str, float]) -> float:
    return fmean(sample.sensitivity_at(rates) for sample in entry.derived(_samples))


def _at_masks(entries: Sequence[BoardEntry[Result]]) -> Table:
    points = mask_points(entries)
    rows = [
        ["Its FP", *(number(fmean(rates.values())) for rates, _ in points.values())],
        ["Its own sensitivity", *(number(own) for _, own in points.values())],
        *(
            [each.name, *(number(entry_sensitivity_at(each, rates)) for rates, _ in points.values())]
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
    if not _is_paper(standings):
        return scatter_plot(
            standings,
            lambda each: (each.estimates[CLEAR_SPACE_FP], each.estimates[RANKED_BY]),
            "Up and to the left is better. Right of 0.05, fat and alveoli are flagged more often than dense tissue.",
            METRICS.label(CLEAR_SPACE_FP),
            METRICS.label(RANKED_BY),
        )

    def point(entry: BoardEntry[Result]) -> tuple[Estimate, Estimate]:
        by_type = [entry.resampled(name) for name in entry.estimates if name.startswith("sensitivity.")]
        return entry.estimates[CLEAN_FP], Resampled.mean(by_type).estimate()

    title = "Under the paper's rule. Up and to the left is better. Circles are score maps, and boxes are masks."
    return scatter_plot(standings, point, title, METRICS.label(CLEAN_FP), "Mean sensitivity")


def _curve_plot(standings: Standings[Result]) -> Plot | None:
    folds, points = {slide.fold for slide in standings.first.slides}, mask_points(standings.complete).items()
    return leading_curves(
        standings,
        lambda entry, rate: entry_sensitivity_at(entry, dict.fromkeys(folds, rate)),
        *("At every threshold, for the leading score maps.", "FP on all slides", "Mean sensitivity"),
        {entry: (fp, own) for entry, (rates, own) in points if not math.isnan(own + (fp := fmean(rates.values())))},
    )


class ArtifactView(View):
    metrics = METRICS
    ranked_by = RANKED_BY
    plots_title = "False positives against sensitivity"
    picture_key = (
        "Annotations are outlined. Blue is flagged and annotated, orange is flagged and not annotated, and grey is "
        "outside the region."
    )

    def columns(self, standings: Standings[Result]) -> list[str]:
        masks = ["dice_at_threshold"] * any(entry.first.slides[0].point for entry in standings.entries)
        others = [CLEAN_FP, "auroc", "f1"] if _is_paper(standings) else ["dice", "auroc", "average_precision"]
        return [RANKED_BY, *others, *masks]

    def how_ranked(self, standings: Standings[Result]) -> str:
        return "Ranked by sensitivity at 5% false positives, averaged over artifact types. " + (
            "Clean FP is the share of the entropy region that the paper's threshold rule flags on clean slides: lower "
            "is better."
            if _is_paper(standings)
            else "Dice is taken at each fold's best threshold, so a fixed threshold would reach at most that."
        )

    def remarks(self, standings: Standings[Result]) -> Iterator[str]:
        truth = _truth(standings)
        if apart := [name for name in truth.classes if name not in truth.ranked]:
            needs = f"{MIN_TYPE_MM2:g} mm² in the tissue and {MIN_TYPE_CASES} cases"
            needs += ", and a place in the data set's card" if truth.allowed else ""
            yield f"These types are shown apart, and not ranked: {', '.join(apart)}. A ranked type needs {needs}."
        if not truth.ranked:
            yield "No artifact type is ranked, so no entry has a rank. A card's [classes] can name and join types."
        elif truth.bare_folds and not all(entry.is_mask for entry in standings.entries):
            yield (
                f"No artifact lies in fold {', '.join(truth.bare_folds)}, so score maps are not judged there, and "
                "their false positives there show only in the paper's columns. Use folds that all have artifacts."
            )
        yield from _losses(truth)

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
        for fold in arm.folds if entry.first.protocol.name == "paper" else ():
            yield f"{METRICS.label(CLEAN_FP)}, fold {fold}", number(arm.rate(arm.clean_fp(PRIMARY_REGION), [fold]))
        for fold in arm.folds:
            found = None if entry.is_mask else entry_sensitivity_at(entry, {fold: RANKING_FP})
            yield f"{METRICS.label(RANKED_BY)}, fold {fold}", number(found)

    def pair_verdict(self, old: BoardEntry[Result], new: BoardEntry[Result], study: ArtifactStudy | None) -> Verdict:
        return judge_pair(old.derived(arm_of), new.derived(arm_of), study)

    def facts(self, entry: BoardEntry[Result]) -> dict[str, str]:
        pool = entry.first.pool.whole
        size = f": {pool.patches} patches, {pool.clear_space:.3f} clear space" if pool else ""
        detector = entry.first.detector
        return {
            "Pool": pool_name(entry) + size + (f", {pool.annotated} annotated" if pool and pool.annotated else ""),
            "Maps by type": ", ".join(detector.classes),
            "Own threshold": "" if detector.threshold is None else f"{detector.threshold:g}",
            "Pixel size": f"{detector.mpp:g} µm" if detector.mpp else "",
            "Margin": f"{detector.context_um:g} µm" if detector.context_um else "",
        }

    def worst(self, entry: BoardEntry[Result], overlays: Overlays) -> Iterator[WorstSlide]:
        """Yields the slides with the most false positives, and those with the most missed annotation."""
        seeds = [*map(_as_drawn, entry.derived(_samples))]
        shares = {
            "of its clean tissue is flagged": {name: false for name, (false, _, _) in seeds[0].items()},
            "of its annotation is missed": {name: missed for name, (_, missed, _) in seeds[0].items()},
        }
        for name, why in the_worst(shares):
            yield WorstSlide(
                name, why, overlays.picture(entry, name, entry.first.arm, {each[name][2] for each in seeds})
            )


def _as_drawn(sample: CellSample) -> dict[str, tuple[float, float, int]]:
    """Returns each slide's shares of false and of missed cells, and the number of cells that its picture flags."""
    if sample.protocol == "paper":
        counts = zip(sample.slides, *clean_fp_counts(sample.slides, PRIMARY_REGION), strict=True)
        return {
            slide.name: (part and part / whole, _missed(slide), slide.regions[PRIMARY_REGION].total_flagged)
            for slide, part, whole in counts
        }
    found, sample = {}, sample.at_point
    for fold in sample.folds:
        step = 1 if sample.is_mask else fold.step_at(RANKING_FP)
        rows = fold.members, fold.of([UNANNOTATED]), fold.of(sample.positives), fold.of(fold.counts)
        for index, false, true, every in zip(*rows, strict=True):
            shares = false[step] / max(1, false[-1]), (true[-1] - true[step]) / max(1, true[-1])
            found[sample.slides[index].name] = (*shares, int(every[step]))
    return found


def _missed(slide: SlideCounts) -> float:
    region = slide.regions[SENSITIVITY_REGION]
    return 1 - region.true_positives / region.annotated if region.annotated and not slide.clean else 0
