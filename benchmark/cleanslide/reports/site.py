"""Renders pages that work from disk: a board's site, and the pages of other commands."""

import base64
from collections.abc import Iterator, Mapping
from functools import cache
from itertools import permutations
from pathlib import Path
from typing import Any

import jinja2

from cleanslide.cache.digests import digest, slug
from cleanslide.outputs import Files
from cleanslide.reports import plots, tables
from cleanslide.reports.overlays import Overlays, Picture
from cleanslide.reports.standings import BoardEntry, Standings
from cleanslide.results.study import BaseStudy
from cleanslide.results.table import UNDEFINED, Table

ENTRIES = "entries"


def data_uri(jpeg: bytes) -> str:
    return "data:image/jpeg;base64," + base64.b64encode(jpeg).decode()


@cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        auto_reload=False,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"data_uri": data_uri, "percent": "{:.0%}".format, "thousands": "{:,}".format}
    return environment


def render(template: str, **values: Any) -> bytes:
    return _templates().get_template(template).render(**values).encode(errors="replace")


def board_pages(page: str, standings: Standings, study: BaseStudy | None, overlays: Overlays, **shown: Any) -> Files:
    """`shown` holds what the template takes as it is: further tables, and links to other pages and formats."""
    # Each name gets a digest, because names that differ only in case are one file on macOS.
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
            pairs=side_by_side(standings, study),
            **shown,
        )
    }
    for entry, link in links.items():
        worst = [] if entry.incomplete else [*standings.view.worst(entry, overlays)]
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


def _copy_name(picture: Picture, entry: BoardEntry) -> str:
    place = picture.file.relative_to(entry.stored[0].folder).as_posix()
    return f"overlay-{digest(place, entry.first.comparison_key, picture.file.stat().st_size)[:16]}.png"


def _facts(entry: BoardEntry, own: Mapping[str, str]) -> Iterator[Table]:
    first, detector = entry.first, entry.first.detector
    if not entry.incomplete:
        rows = [
            [first.METRICS.label(name), tables.figure(each, True), str(each.n), name, first.METRICS[name].meaning]
            for name, each in entry.estimates.items()
        ]
        yield Table("Metrics", ["Metric", "Value (95% interval)", "Slides", "Name in files", "Meaning"], rows)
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
        f"Digest of the {first.protocol.label}": first.protocol.digest,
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


ALL_PAIRS_OF = 50  # Further entries are judged against the leader alone, or the page would grow with their square.


def side_by_side(standings: Standings, study: BaseStudy | None) -> dict[str, Any]:
    """Returns what the page needs to show any two entries side by side."""
    entries, view = standings.complete, standings.view
    if len(entries) < 2:
        return {}
    places = {*permutations(range(min(len(entries), ALL_PAIRS_OF)), 2)}
    places |= {pair for other in range(1, len(entries)) for pair in ((0, other), (other, 0))}
    verdicts = {f"{a},{b}": view.pair_verdict(entries[a], entries[b], study) for a, b in sorted(places)}
    cells = [
        {label: tables.figure(entry.estimates[metric], intervals=True) for metric, label in standings.columns.items()}
        | dict(view.pair_cells(entry))
        for entry in entries
    ]
    return {
        "names": [entry.name for entry in entries],
        "rows": [[label, *(each[label] for each in cells)] for label in cells[0]],
        "verdicts": {pair: verdict.in_full() for pair, verdict in verdicts.items()},
        "limit": ALL_PAIRS_OF,
    }
