"""The artifact track's part of a board."""

from collections.abc import Iterator

from cleanslide.boards.artifact import details, plots
from cleanslide.boards.artifact.details import CLEAN_FP, HEADLINE, RANKED_BY, pool_name, sensitivity_at
from cleanslide.boards.artifact.judged import study_verdicts
from cleanslide.boards.collection import Collection
from cleanslide.boards.entries import Entry
from cleanslide.boards.plots import Plot
from cleanslide.boards.standings import Standings
from cleanslide.boards.table import Table, number
from cleanslide.boards.view import View
from cleanslide.boards.worst import Failing, Overlays, the_worst
from cleanslide.counts.records import SlideCounts
from cleanslide.metrics.measures import clean_fp_counts
from cleanslide.metrics.result import Result
from cleanslide.protocol import PRIMARY_REGION, SENSITIVITY_REGION, UNANNOTATED
from cleanslide.verdicts.comparing import criteria_between
from cleanslide.verdicts.study import Study
from cleanslide.verdicts.verdict import Verdict, judge


class ArtifactView(View):
    headline = HEADLINE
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
        return details.tables(standings)

    def verdicts(self, collection: Collection, standings: Standings[Result]) -> tuple[list[Verdict], list[str]]:
        return study_verdicts(collection, standings)

    def plots(self, standings: Standings[Result]) -> list[Plot | None]:
        return [plots.trade_off(standings), plots.curves(standings)]

    def pair_cells(self, entry: Entry[Result]) -> Iterator[tuple[str, str]]:
        arm = entry.arm
        for fold in arm.folds:
            yield f"{HEADLINE[CLEAN_FP]}, fold {fold}", number(arm.rate(arm.clean_fp(PRIMARY_REGION), [fold]))
        for fold in arm.folds:
            yield f"{HEADLINE[RANKED_BY]}, fold {fold}", number(sensitivity_at(entry, {fold: 0.05}, arm.types))

    def pair_verdict(self, old: Entry[Result], new: Entry[Result], study: Study | None) -> list[str]:
        cautions = study.departures(old.arm.results, new.arm.results) if study else []
        criteria, record = criteria_between(study, old.arm, new.arm), study.record if study else None
        verdict = judge(old.arm, new.arm, criteria, record, cautions)
        return [verdict.summary, *verdict.lines()]

    def facts(self, entry: Entry[Result]) -> dict[str, str]:
        pool = entry.first.pool.whole
        size = f": {pool.patches} patches, {pool.clear_space:.3f} clear space" if pool else ""
        return {"Pool": pool_name(entry) + size}

    def worst(self, entry: Entry[Result], overlays: Overlays) -> Iterator[Failing]:
        """The clean slides with the most false positives, and the others with the most annotation missed."""
        slides = entry.first.slides
        false = zip(slides, *clean_fp_counts(slides, PRIMARY_REGION), strict=True)
        shares = {
            "of its clean tissue is flagged": {slide.name: part / whole for slide, part, whole in false if part},
            "of its annotation is missed": {slide.name: _missed(slide) for slide in slides},
        }
        for name, why in the_worst(shares):
            seeds = (slide for each in entry.stored for slide in each.result.slides if slide.name == name)
            flagged = {sum(slide.regions[PRIMARY_REGION].flagged.values()) for slide in seeds}
            yield Failing(name, why, overlays.picture(entry, name, entry.first.arm, flagged))


def _missed(slide: SlideCounts) -> float:
    region = slide.regions[SENSITIVITY_REGION]
    marked = region.total - region.cells.get(UNANNOTATED, 0)
    return 1 - (sum(region.flagged.values()) - region.false_positives) / marked if marked and not slide.clean else 0
