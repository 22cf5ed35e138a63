"""The tumour track's part of a board."""

from collections.abc import Iterator, Sequence
from statistics import fmean

import numpy as np

from cleanslide.boards import plots
from cleanslide.boards.entries import Entry
from cleanslide.boards.plots import Plot
from cleanslide.boards.standings import Standings
from cleanslide.boards.table import UNDEFINED, Table
from cleanslide.boards.tables import declared, figure
from cleanslide.boards.view import View
from cleanslide.boards.worst import Failing, Overlays, the_worst
from cleanslide.metrics import roc
from cleanslide.metrics.tumor_measures import SCORED, Confusion, curves_of, in_split
from cleanslide.metrics.tumor_result import TumorResult
from cleanslide.tumor_protocol import question_of
from cleanslide.verdicts.difference import difference_of
from cleanslide.verdicts.tumor_study import arm_on

CLASS_GRID = "class grid"  # The panel of a slide's picture that is shown beside the first.
_METRICS = {"auroc": "AUC", "accuracy": "Accuracy", "sensitivity": "Sensitivity", "specificity": "Specificity"}


class TumorView(View):
    headline = {"auroc": "Test AUC", "validation.auroc": "Validation AUC", "gap.auroc": "Gap", "accuracy": "Accuracy"}
    how_ranked = (
        "Ranked by AUC on the test slides. The gap is validation less test. Accuracy is on the test slides, at the "
        "threshold that was picked on validation."
    )
    counted = {"auroc": "the smaller side of the test", "validation.auroc": "of validation"}
    plots_title = "Validation against test, and ROC"
    picture_key = "Tissue is outlined in green, and tumour in black. Dots are the centres of patches, by class."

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
            [each.name, split, *(figure(each.estimates[prefix + name], True) for name in _METRICS)]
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
        makings = [[each.name, each.seeds, each.first.detector.label, declared(each)] for each in standings.entries]
        return [
            Table("Validation and test", ["Arm", "Split", *_METRICS.values()], metrics),
            Table("Confusion matrices", ["Arm", "Seed", "Split", *outcomes], counts),
            Table("Classifiers", ["Arm", "Seeds", "Detector", "Training data"], makings),
        ]

    def overview(self, tables: Sequence[Standings[TumorResult]]) -> list[Table]:
        experiments = [each.first.experiment for each in tables]
        if len(tables) < 2 or len({*experiments}) < len(tables) or len({t.first.dataset.digest for t in tables}) > 1:
            return []
        cells = [
            {entry.name.replace(arm_on("", number), ""): entry.estimates["auroc"] for entry in each.complete}
            for number, each in zip(experiments, tables, strict=True)
        ]
        names = dict.fromkeys(name for column in cells for name in column)
        rows = [[name, *(figure(column.get(name), True) for column in cells)] for name in names]
        key = " ".join(f"{number}: {question_of(number)}." for number in experiments)
        return [Table("Test AUC in every experiment", ["Arm", *(f"Experiment {n}" for n in experiments)], rows, key)]

    def plots(self, standings: Standings[TumorResult]) -> list[Plot | None]:
        def found(entry: Entry[TumorResult], rate: float) -> float:
            sides = (curves_of(in_split(each.result.slides, "test")) for each in entry.stored)
            return fmean(roc.sensitivity_at(rate, *np.sum(each, axis=1, keepdims=True))[0] for each in sides)

        title = "Below the diagonal, validation promised too much."
        return [
            plots.scatter(standings, {"validation.auroc": "Validation AUC", "auroc": "Test AUC"}, title, square=True),
            plots.leading_curves(standings, found, "On the test slides.", "False-positive rate", "Sensitivity"),
        ]

    def pair_cells(self, entry: Entry[TumorResult]) -> Iterator[tuple[str, str]]:
        return ((_METRICS[name], figure(entry.estimates[name], True)) for name in ("sensitivity", "specificity"))

    def pair_verdict(self, old: Entry[TumorResult], new: Entry[TumorResult], study: object) -> list[str]:
        before, after = ([each.metrics["auroc"] for each in entry.stored] for entry in (old, new))
        found = difference_of(old.name, before, new.name, after, old.first.dataset.label)
        return [found.summary, *found.lines()]

    def facts(self, entry: Entry[TumorResult]) -> dict[str, str]:
        training = ", ".join(f"{name} {count}" for name, count in entry.first.training.items())
        thresholds = ", ".join(f"{each.result.threshold:.4g}" for each in entry.stored)
        return {"Training patches": training or UNDEFINED, "Threshold": thresholds}

    def worst(self, entry: Entry[TumorResult], overlays: Overlays) -> Iterator[Failing]:
        shares = {
            f"of its patches are {what}": {name: 1 - right for name, right in entry.first.by_slide(metric).items()}
            for what, metric in (("flagged", "specificity"), ("missed", "sensitivity"))
        }
        return (Failing(name, why, overlays.picture(entry, name, CLASS_GRID, {0})) for name, why in the_worst(shares))
