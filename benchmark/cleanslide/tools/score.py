"""`score` judges maps or masks that another tool made, on the harness's own windows and regions."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, Literal

from cleanslide.artifact.counts import Declared, FoldEvaluation, SlideMap
from cleanslide.artifact.maps.supplied import find_maps, import_map, output_of
from cleanslide.artifact.overlay import overlay_tasks
from cleanslide.artifact.result import PoolRecord
from cleanslide.artifact.run import ArtifactRun, assemble
from cleanslide.artifact.study import artifact_study
from cleanslide.cache.digests import digest
from cleanslide.data.phantom.recipes import read_recipes
from cleanslide.errors import BadInput, Problems
from cleanslide.execution.context import run_context
from cleanslide.execution.plan import Plan, complete
from cleanslide.reports.run_folder import Report, RunFolder
from cleanslide.results.base import DetectorRecord
from cleanslide.results.study import choose_study
from cleanslide.runtime.manifest import Manifest
from cleanslide.userfiles import as_bad_input


def score(
    study: str | Path | None = None,
    *,
    maps: str | Path,
    name: str,
    out: str | Path,
    dataset: str | Path | None = None,
    protocol: str | None = None,
    training_data: Sequence[str] = (),
    classes: str | Sequence[str] = (),
    threshold: float | None = None,
    cross_validated: Literal["supervised", "one-class"] | None = None,
    **options: Any,
) -> Report:
    """`maps` is a folder with `<slide>.npy` (scores) or `<slide>.png` (a finished mask) for every labelled slide.

    It may instead be the folder that GrandQC or HistoQC wrote. With `classes`, scores are (classes, rows, columns), and
    a mask holds k + 1 for `classes[k]`. `cross_validated` says that each map is from a fit on the other folds alone.
    """
    chosen = artifact_study(choose_study(study, dataset, protocol=protocol))
    folder, problems = RunFolder(out), Problems()
    if not name.strip():
        problems.add("--name: is empty. Give the tool's name.")
    if cross_validated not in (None, "supervised", "one-class"):
        problems.add("--cross-validated: must be 'supervised' or 'one-class'.")
    with problems.gather():
        folder.prepare()
    with run_context(options) as context:
        run, cache = ArtifactRun(chosen, context), context.cache
        with problems.gather():
            listing, *_ = run.read_listings(problems)
            folder.check_room([(name, None, listing.name)], problems)
            with problems.gather():
                files, tool = find_maps(Path(maps), read_recipes(listing, cache)[0].slide_names(), problems)
            run.open_data(problems)
        problems.raise_any()
        output = output_of(next(iter(files.values())))
        if tool and classes:
            raise BadInput(f"--classes: {maps} is {tool.name}'s output, whose classes are known.")
        named = tool.classes if tool else classes.split(",") if isinstance(classes, str) else classes
        with as_bad_input("options"):
            declared = Declared.of(Manifest(name="maps", output=output, classes=[*named], threshold=threshold))
        cohort, digests, imported = run.cohorts[None], {}, {}
        for slide, layout in cohort.layouts.items():
            with problems.gather(), as_bad_input(files[slide]):
                digests[slide] = (source := cache.hashed(files[slide])).digest
                imported[slide] = SlideMap(
                    layout, import_map(source, layout.slide.pixels.slide, tool, declared.classes)
                )
        problems.raise_any()
        run.prepare()

        evaluations = [
            FoldEvaluation.of(fold, [imported[each.slide.name] for each in cohort.held_out(fold)], declared, cache)
            for fold in cohort.dataset.folds
        ]
        complete(context.executor, Plan.of({each.fold: each for each in evaluations}))
        stated = (declared.classes, threshold) if classes or threshold is not None else ()
        record = DetectorRecord(
            name=name,
            digest=digest(digests, *stated),
            training_data=[*training_data],
            supervised=cross_validated == "supervised",
            cross_validated=bool(cross_validated),
            **asdict(declared),
        )
        notes = [tool.note] if tool else []
        folder.write_results([assemble(name, record, PoolRecord(name="none"), None, evaluations, cohort, notes)])
        if context.options.overlays:
            folder.write_overlays(overlay_tasks({name: evaluations}, cohort, cache), name, context.executor)
        folder.write_board(chosen, run.comparison_keys())
    return folder.report
