"""Judges maps or masks that another tool made, on the harness's own windows and regions."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cleanslide.cache.digests import digest
from cleanslide.counts.judging import Judgement, SlideMap
from cleanslide.errors import Problems
from cleanslide.maps.supplied import find_maps, import_map, output_of
from cleanslide.metrics.envelope import DetectorRecord
from cleanslide.metrics.result import PoolRecord
from cleanslide.runs.assembly import assemble
from cleanslide.runs.options import checked_options, workshop
from cleanslide.runs.output import OutFolder
from cleanslide.runs.plan import Plan, complete
from cleanslide.runs.preparing import Listings, lay_out, open_cohorts
from cleanslide.runs.report import Report
from cleanslide.runs.request import chosen_study
from cleanslide.runs.tasks import Count
from cleanslide.userfiles import blaming


def score(
    study: str | Path | None = None,
    *,
    maps: str | Path,
    name: str,
    out: str | Path,
    dataset: str | Path | None = None,
    training_data: Sequence[str] = (),
    **options: Any,
) -> Report:
    """`maps` is a folder with `<slide>.npy` (scores) or `<slide>.png` (a finished mask) for every labelled slide.

    It may instead be the folder that GrandQC or HistoQC wrote.
    """
    settings, chosen, problems = checked_options(options), chosen_study(study, dataset), Problems()
    folder, report = OutFolder(Path(out), name), Report(Path(out))
    if not name.strip():
        problems.add("--name: is empty. Give the tool's name.")
    with problems.gather():
        folder.prepare(())
    with workshop(settings) as shop:
        cache, executor = shop.cache, shop.executor
        with problems.gather():
            listings = Listings.read(chosen, (), shop, problems)
            listing = listings.scored
            folder.check_room([(name, None, listing.name)], problems)
            with problems.gather():
                files, tool = find_maps(Path(maps), listing.slide_names(), problems)
            cohort = open_cohorts(listings, chosen.design.protocol, shop, problems)[None]
        problems.raise_any()
        contents, imported = {}, {}
        for slide, layout in cohort.layouts.items():
            with problems.gather(), blaming(files[slide]):
                contents[slide] = cache.content_digest([files[slide]])
                imported[slide] = SlideMap(
                    layout, import_map(files[slide], contents[slide], layout.slide.pixels.slide, tool, cache)
                )
        problems.raise_any()
        lay_out([cohort], shop, with_pools=False)

        output, plan = output_of(next(iter(files.values()))), Plan()
        judgements = [
            Judgement.of(fold, [imported[each.slide.name] for each in cohort.held_out(fold)], output, cache)
            for fold in cohort.dataset.folds
        ]
        for judgement in judgements:
            plan.add(Count(judgement.entry, judgement), goal=name)
        complete(executor, plan)
        detector = DetectorRecord(name=name, digest=digest(contents), output=output, training_data=[*training_data])
        report.results = [
            assemble(
                name,
                detector,
                PoolRecord(name="none"),
                None,
                judgements,
                cohort,
                [tool.note] if tool else [],
                runtime="supplied",
            )
        ]
        folder.write(report)
        if settings.overlays:
            report.written["overlays"] = folder.write_overlays({name: judgements}, cohort, None, cache, executor)
        folder.write_board(report, chosen, {cohort.terms})
    return report
