"""The tumour track's part of a board."""

from collections.abc import Iterator, Sequence
from statistics import fmean

import numpy as np

from cleanslide.reports import plots
from cleanslide.reports.overlays import Overlays, WorstSlide, the_worst
from cleanslide.reports.plots import Plot
from cleanslide.reports.standings import BoardEntry, Standings
from cleanslide.reports.tables import declared, figure
from cleanslide.reports.view import View
from cleanslide.results import roc
from cleanslide.results.table import UNDEFINED, Table
from cleanslide.tumor.compare import Difference, difference_of
from cleanslide.tumor.metrics import METRICS, SCORED, Confusion, curves_of, in_split
from cleanslide.tumor.protocol import question_of
from cleanslide.tumor.result import TumorResult
from cleanslide.tumor.study import experiment_suffix

CLASS_GRID = "class grid"  # The panel of a slide's picture that is shown beside the first.
_BY_SPLIT = [each.name for each in METRICS.metrics if "." not in each.name]


class TumorView(View):
    metrics = METRICS
    ranked_by = "auroc"
    plots_title = "Validation against test, and ROC"
    picture_key = "Tissue is outlined in green, and tumour in black. Dots are the centres of patches, by class."

    def columns(self, standings: Standings[TumorResult]) -> list[str]:
        return [self.ranked_by, "validation.auroc", "gap.auroc", "accuracy"]

    def how_ranked(self, standings: Standings[TumorResult]) -> str:
        return (
            "Ranked by AUC on the test slides. The gap is validation minus test. Accuracy is on the test slides, at "
            "the threshold that was picked on validation."
        )

    def part(self, result: TumorResult) -> str:
        return f"experiment {result.experiment}"

    def design(self, standings: Standings[TumorResult]) -> str:
        first = standings.first
        sizes = [
            f"{split.capitalize()}: {sum(slide.total for slide in slides)} patches of {len(slides)} slides."
            for split in SCORED
            if (slides := in_split(first.slides, split))
        ]
        return " ".join([f"Experiment {first.experiment}: {question_of(first.experiment)}.", *sizes])

    def details(self, standings: Standings[TumorResult]) -> list[Table]:
        entries = standings.complete
        metrics = [
            [each.name, split, *(figure(each.estimates[prefix + name], True) for name in _BY_SPLIT)]
            for each in entries
            for split, prefix in (("validation", "validation."), ("test", ""), ("gap", "gap."))
        ]
        counts = [
            [each.name, str(one.result.seed), split, *(str(count) for _, count in one.result.confusion[split])]
            for each in entries
            for one in each.stored
            for split in SCORED
        ]
        outcomes = [name.replace("_", " ").capitalize() for name in Confusion.model_fields]
        labels = [METRICS.label(name).removeprefix("Test ") for name in _BY_SPLIT]
        classifiers = [[each.name, each.seeds, each.first.detector.label, declared(each)] for each in standings.entries]
        return [
            Table(
                "Validation and test", ["Arm", "Split", *(label[0].upper() + label[1:] for label in labels)], metrics
            ),
            Table("Confusion matrices", ["Arm", "Seed", "Split", *outcomes], counts),
            Table("Classifiers", ["Arm", "Seeds", "Detector", "Training data"], classifiers),
        ]

    def overview(self, tables: Sequence[Standings[TumorResult]]) -> list[Table]:
        experiments = [each.first.experiment for each in tables]
        if len(tables) < 2 or len({*experiments}) < len(tables) or len({t.first.dataset.digest for t in tables}) > 1:
            return []
        cells = [
            {entry.name.replace(experiment_suffix(number), ""): entry.estimates["auroc"] for entry in each.complete}
            for number, each in zip(experiments, tables, strict=True)
        ]
        names = dict.fromkeys(name for column in cells for name in column)
        rows = [[name, *(figure(column.get(name), True) for column in cells)] for name in names]
        key = " ".join(f"{number}: {question_of(number)}." for number in experiments)
        return [Table("Test AUC in every experiment", ["Arm", *(f"Experiment {n}" for n in experiments)], rows, key)]

    def plots(self, standings: Standings[TumorResult]) -> list[Plot | None]:
        def found(entry: BoardEntry[TumorResult], rate: float) -> float:
            sides = (curves_of(in_split(each.result.slides, "test")) for each in entry.stored)
            return fmean(roc.sensitivity_at(rate, *np.sum(each, axis=1, keepdims=True))[0] for each in sides)

        title, across, up = "Below the diagonal, validation promised too much.", "validation.auroc", "auroc"
        labels = METRICS.label(across), METRICS.label(up)
        return [
            plots.scatter_plot(
                standings, lambda each: (each.estimates[across], each.estimates[up]), title, *labels, square=True
            ),
            plots.leading_curves(standings, found, "On the test slides.", "False-positive rate", "Sensitivity"),
        ]

    def pair_cells(self, entry: BoardEntry[TumorResult]) -> Iterator[tuple[str, str]]:
        return ((METRICS.label(name), figure(entry.estimates[name], True)) for name in ("sensitivity", "specificity"))

    def pair_verdict(self, old: BoardEntry[TumorResult], new: BoardEntry[TumorResult], study: object) -> Difference:
        before, after = ([each.metrics["auroc"] for each in entry.stored] for entry in (old, new))
        return difference_of(old.name, before, new.name, after, old.first.dataset.label)

    def facts(self, entry: BoardEntry[TumorResult]) -> dict[str, str]:
        training = ", ".join(f"{name} {count}" for name, count in entry.first.training.items())
        thresholds = ", ".join(f"{each.result.threshold:.4g}" for each in entry.stored)
        return {"Training patches": training or UNDEFINED, "Threshold": thresholds}

    def worst(self, entry: BoardEntry[TumorResult], overlays: Overlays) -> Iterator[WorstSlide]:
        shares = {
            f"of its patches are {what}": {name: 1 - right for name, right in entry.first.by_slide(metric).items()}
            for what, metric in (("flagged", "specificity"), ("missed", "sensitivity"))
        }
        return (
            WorstSlide(name, why, overlays.picture(entry, name, CLASS_GRID, {0})) for name, why in the_worst(shares)
        )
