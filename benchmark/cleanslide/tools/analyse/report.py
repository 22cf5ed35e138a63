"""Writes a finished study's figures and descriptive analyses."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

from cleanslide.artifact.criteria.attribution import Graded, Ladder
from cleanslide.artifact.criteria.base import ArmResults
from cleanslide.artifact.criteria.ranking import ClearSpace
from cleanslide.artifact.criteria.verdict import check_comparable
from cleanslide.artifact.result import Result
from cleanslide.artifact.study import ArtifactStudy, artifact_study
from cleanslide.errors import BadInput
from cleanslide.execution.context import checked_options, run_context
from cleanslide.outputs import Files, OutputFolder
from cleanslide.results.files import read_results
from cleanslide.results.study import read_study
from cleanslide.results.table import UNDEFINED, Table, document, escape, table_section
from cleanslide.tools.analyse import figures
from cleanslide.tools.analyse.adapters import Distance, Spectrum
from cleanslide.tools.analyse.models import GROUPS, ModelAnalysis, Profile, measure_models


@dataclass(frozen=True)
class Analysis:
    page: Path
    figures: list[Path]
    profiles: list[Profile]
    spectra: list[Spectrum]
    distances: list[Distance]
    notes: list[str]

    def __str__(self) -> str:
        return "\n".join([*(f"Note: {note}" for note in self.notes), *map(str, self.figures), f"Analysis: {self.page}"])


def analyse(study: str | Path, *, out: str | Path, figures_only: bool = False, **options: Any) -> Analysis:
    """`out` is the folder that the study was run into. `figures_only` needs nothing but its results."""
    chosen = artifact_study(read_study(study))
    checked_options(options)
    results = [result for result in read_results(Path(out)) if isinstance(result, Result)]
    pictures, models = dict(_result_figures(chosen, results, Path(out))), ModelAnalysis([], [], [], [])
    if (pair := chosen.analysis) and not figures_only:
        with run_context(options) as context:
            models = measure_models(chosen, pair, results, Path(out), context)
        label = next(result.dataset.label for result in results if result.arm == pair.baseline)
        if models.profiles:
            pictures["activations"] = figures.activation_figure(models.profiles, label)
        if models.spectra:
            pictures["spectra"] = figures.spectra_figure(models.spectra, label)
    if not pictures and not models.notes:
        kinds = "'ladder', 'graded' or 'clear-space'"
        raise BadInput(f"{study}: has no criterion of the kind {kinds}, and no [analysis] was run.")
    folder, name = Path(out) / "analysis", "figures" if figures_only else "analysis"
    files: Files = {f"analysis/{title}.png": picture for title, picture in pictures.items()}
    blocks = [
        f"# Analysis: {escape(chosen.record.name if chosen.record else '')}",
        *(f"![{title}]({title}.png)" for title in pictures),
        *map(table_section, _tables(models)),
        *map(escape, models.notes),
    ]
    files[f"analysis/{name}.md"] = document(*blocks)
    if not figures_only:
        parts = {
            part: [each.model_dump() for each in getattr(models, part)] for part in ("profiles", "spectra", "distances")
        }
        files["analysis/analysis.json"] = (json.dumps({"schema_version": 1, **parts}) + "\n").encode()
    OutputFolder(out).write(files)
    paths = [folder / f"{title}.png" for title in pictures]
    return Analysis(folder / f"{name}.md", paths, models.profiles, models.spectra, models.distances, models.notes)


def _result_figures(study: ArtifactStudy, results: Sequence[Result], out: Path) -> Iterator[tuple[str, bytes]]:
    def results_of(name: str, seeds: Sequence[int] | None = None) -> ArmResults:
        if found := tuple(each for each in results if each.arm == name and (not seeds or each.seed in seeds)):
            return ArmResults(found)
        raise BadInput(f"{out}: has no result of the arm '{name}'. Run the study first.")

    titles, on_clear_space = set[str](), list[tuple[ArmResults, ArmResults]]()
    for number, comparison in enumerate(study.comparisons, 1):
        for criterion in study.criteria_of(comparison).values():
            if isinstance(criterion, ClearSpace):
                old, *_, new = (results_of(name, comparison.seeds) for name in comparison.arms)
                check_comparable([old, new])
                on_clear_space.append((old, new))
            if not isinstance(criterion, Ladder | Graded):
                continue
            rungs = []
            for name in comparison.arms:
                judged, own = results_of(name, comparison.seeds), results_of(name).results
                rungs.append((judged, [ArmResults((each,)) for each in own if each not in judged.results]))
            check_comparable([arm for judged, others in rungs for arm in (judged, *others)])
            ladder = isinstance(criterion, Ladder)
            title = "ladder" if ladder else "clear-space"
            titles.add(title := f"{title}-{number}" if title in titles else title)
            yield title, (figures.ladder_figure if ladder else figures.clear_space_figure)(rungs, criterion.region)
    if on_clear_space:
        yield "clear-space-fp", figures.clear_space_fp_figure(on_clear_space)


def _tables(models: ModelAnalysis) -> Iterator[Table]:
    if models.profiles:
        rows = [
            [
                GROUPS[each.group],
                str(each.patches),
                *(", ".join(f"{error:.4f}" for error in errors) for errors in each.errors.values()),
                *(f"{fmean(apart):.3f}" if apart else UNDEFINED for apart in (each.between_pools, each.between_seeds)),
            ]
            for each in models.profiles
        ]
        errors = (f"Mean error of {arm}, by seed" for arm in models.profiles[0].errors)
        yield Table("Activations", ["Group", "Patches", *errors, "Blocks apart: pools", "Blocks apart: seeds"], rows)
    if models.spectra:
        rows = [[each.fit, each.fold, f"{each.mean_energy[0]:.0%}", f"{each.median_rank:g}"] for each in models.spectra]
        yield Table("Adapter spectra", ["Fit", "Fold", "In the first value", "Values that carry 90%"], rows)
    pairs = defaultdict(list)
    for each in models.distances:
        pairs[each.fits].append(each)
    if pairs:
        rows = [
            [*fits, f"{fmean(each.relative for each in folds):.3f}", f"{fmean(each.cosine for each in folds):.3f}"]
            for fits, folds in pairs.items()
        ]
        yield Table("Distances between adapters, averaged over folds", ["Fit", "Fit", "Relative", "Cosine"], rows)
