"""A board's pages."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from cleanslide.boards import plots, tables
from cleanslide.boards.entries import Entry
from cleanslide.boards.pages import render
from cleanslide.boards.pairs import side_by_side
from cleanslide.boards.standings import Standings
from cleanslide.boards.table import UNDEFINED, Table
from cleanslide.boards.worst import Overlays, Picture
from cleanslide.cache.digests import digest, slug
from cleanslide.metrics.measures import lower_is_better
from cleanslide.verdicts.tasks import AnyStudy
from cleanslide.verdicts.verdict import Verdict

ENTRIES = "entries"

Files = dict[str, bytes | Path]  # By place in the board's folder: content, or a file to be copied.


def board_pages(
    page: str,
    standings: Standings,
    study: AnyStudy | None,
    shown: Mapping[str, Any],
    verdicts: Sequence[Verdict],
    overlays: Overlays,
) -> Files:
    """`shown` holds what the template takes as it is: further tables, and links to other pages and formats."""
    # With a digest, since names that differ only in case are one file on macOS.
    links = {each: f"{ENTRIES}/{slug(each.name)}-{digest(page, each.name)[:6]}.html" for each in standings.entries}
    files: Files = {
        page: render(
            "board.html",
            standings=standings,
            study=study,
            tables=tables,
            links=links,
            labels=plots.labels(standings),
            plots=[plot for plot in standings.view.plots(standings) if plot],
            frame=plots,
            lower_is_better=lower_is_better,
            verdicts=verdicts,
            pairs=side_by_side(standings, study),
            **shown,
        )
    }
    for entry, link in links.items():
        worst = [] if entry.gap else [*standings.view.worst(entry, overlays)]
        pictures = {each.picture: _copy_name(each.picture, entry) for each in worst if each.picture}
        files |= {f"{ENTRIES}/{name}": picture.file for picture, name in pictures.items()}
        files[link] = render(
            "entry.html",
            entry=entry,
            rank=standings.ranks.get(entry),
            tables=tables,
            facts=[*_facts(entry, standings.view.facts(entry))],
            key=standings.view.picture_key,
            worst=worst,
            pictures=pictures,
            board=page,
        )
    return files


def _copy_name(picture: Picture, entry: Entry) -> str:
    place = picture.file.relative_to(entry.stored[0].folder).as_posix()
    return f"overlay-{digest(place, entry.first.makings[:2], picture.file.stat().st_size)[:16]}.png"


def _facts(entry: Entry, own: Mapping[str, str]) -> Iterator[Table]:
    first, detector = entry.first, entry.first.detector
    if not entry.gap:
        rows = [[name, tables.figure(each, True), str(each.n)] for name, each in entry.estimates.items()]
        yield Table("Metrics", ["Metric", "Value (95% interval)", "Slides"], rows)
    about = {
        "Detector": detector.label,
        **{
            name.capitalize(): getattr(detector, name)
            for name in ("version", "licence", "source", "commit", "container")
        },
        "Training data": tables.declared(entry),
        "Parameters": ", ".join(f"{name} = {value}" for name, value in detector.params.items()),
        **own,
        "Detector's digest": detector.digest,
        **{f"Weights '{name}'": found for name, found in detector.weights.items()},
        "Data set's digest": first.dataset.digest,
        "Protocol's digest": first.protocol.digest,
    }
    yield Table("What was run", ["", ""], [[name, value] for name, value in about.items() if value])
    for stored in entry.stored:
        result, ran = stored.result, stored.result.provenance
        where = {
            "Run as": " ".join(
                filter(None, [ran.runtime, ran.runtime_version, "with the host's Python" * ran.host_python])
            ),
            "Image": ran.image_digest,
            "Precision": ran.precision,
            "Hardware": "; ".join(
                ", ".join([m.processor, f"{m.cores} cores", *m.gpus, m.system]) for m in ran.hardware
            ),
            "Time": ", ".join(f"{stage} {seconds:,.0f} s" for stage, seconds in ran.seconds.items()),
            "Peak memory": ran.peak_memory_mb and f"{ran.peak_memory_mb:,.0f} MB",
            "Harness": ", ".join(f"{name} {version}" for name, version in ran.versions.items()),
            "Detector's libraries": ", ".join(f"{name} {version}" for name, version in ran.detector_versions.items()),
            "File's SHA-256": stored.sha256,
        }
        title = "Provenance and cost" + ("" if result.seed is None else f", seed {result.seed}")
        yield Table(title, ["", ""], [[name, value or UNDEFINED] for name, value in where.items() if value])
