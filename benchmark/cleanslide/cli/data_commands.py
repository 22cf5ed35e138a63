"""The commands that work on slides and data sets."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

import cleanslide
from cleanslide.cli import options as a
from cleanslide.cli import terminal
from cleanslide.errors import BadInput

if TYPE_CHECKING:
    from cleanslide.tools.fetch import DownloadSummary

Pages = Annotated[Path, Option(metavar="DIR", help="The folder for the pages.")]
Level = Annotated[
    str, Option(metavar="exact|nearest", help="Resample slides to exactly 10x, or read the nearest level.")
]

group = typer.Typer()


@group.command()
@a.run_options()
def fit(
    dataset: Annotated[str, Option(metavar="D", help="Labelled slides like those that are to be checked.")],
    detector: Annotated[str, Option(metavar="X", help=a.DETECTOR_HELP)],
    out: Annotated[Path, Option(metavar="MODEL", help="A new folder for the model.")],
    pool: Annotated[str, Option(metavar="P", help="Fit on this tissue method's or named pool.")] = "entropy",
    fp: Annotated[
        float | None,
        Option(
            metavar="RATE", help="The share of clean tissue that may be flagged.  [default: X's threshold, or 0.05]"
        ),
    ] = None,
    seed: Annotated[int, Option(metavar="N", help="The seed of the fits.")] = 42,
    params: a.Set = None,
    **options: Any,
) -> None:
    """Fit a detector on a whole pool, and freeze its threshold."""
    print(a.with_progress(cleanslide.fit, locals() | {"params": a.params_of(params)}))


@group.command()
@a.run_options()
def apply(
    model: Annotated[Path, Argument(metavar="MODEL", help="The folder that fit wrote.")],
    slides: Annotated[list[str], Argument(metavar="SLIDE...", help="Files, folders or a data set.")],
    out: Annotated[Path, Option(metavar="DIR", help="The folder for maps, masks, overlays, GeoJSON and the page.")],
    mpp: Annotated[float | None, Option(metavar="UM", help="The µm per pixel of slides that state none.")] = None,
    weights: a.Weights = None,
    **options: Any,
) -> None:
    """Flag artifacts on new slides with a fitted model."""
    found = a.with_progress(cleanslide.apply, locals() | {"weights": a.params_of(weights)})
    terminal.print_quality(found)
    raise typer.Exit(0 if found else 1)


@group.command()
def fetch(
    dataset: a.DatasetArgument,
    source: Annotated[
        Path | None, Option("--from", metavar="DIR", help="Link to the files in this folder, and download nothing.")
    ] = None,
    only: Annotated[
        list[str] | None, Option(metavar="PART", help="Fetch only this part, such as slides. Repeatable.")
    ] = None,
    extract: Annotated[
        str | None, Option(metavar="STUDY", help="Take this tumour study's patches from each slide, and delete it.")
    ] = None,
    yes: Annotated[bool, Option("--yes", help="Do not ask before downloading. A script is never asked.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Show licences and sizes, and stop.")] = False,
) -> None:
    """Download a public data set, or link to a copy that you have."""

    def agree(summary: "DownloadSummary") -> bool:
        print(summary, flush=True)
        unasked = yes or not summary.files or not sys.stdin.isatty()
        return not dry_run and (unasked or typer.confirm("Download?", abort=True))

    if source and dry_run:
        raise BadInput("--dry-run shows what would be downloaded, and --from downloads nothing. Give only one.")
    arguments = {"dataset": dataset, "source": source, "only": only, "extract": extract, "agree": agree}
    print(a.with_progress(cleanslide.fetch, arguments))


@group.command()
def inspect(
    dataset: Annotated[str, Argument(metavar="D", help="A data set, or a folder of slides with no slides.csv yet.")],
    out: Pages = Path("cleanslide-inspect"),
    level: Level = "exact",
    workers: a.Workers = None,
) -> None:
    """Draft a folder's slides.csv, or report on each slide of a data set."""
    found = a.with_progress(cleanslide.inspect, locals())
    from cleanslide.tools.inspect import Inspection

    if not isinstance(found, Inspection):
        print(found)
        return
    terminal.print_inspection(found)
    if found.problems:
        raise BadInput(*found.problems)


@group.command()
def audit(
    dataset: a.DatasetArgument,
    out: Pages = Path("cleanslide-audit"),
    pool: Annotated[
        str | None,
        Option(metavar="P", help="The pool to show on the contact sheets.  [default: every method's patches]"),
    ] = None,
    ink: Annotated[
        Path | None,
        Option(metavar="FILE", help="A reviewed ink list to start from.  [default: the data set's ink.csv]"),
    ] = None,
    level: Level = "exact",
    executor: a.Executor = "local",
    workers: a.Workers = None,
) -> None:
    """Compare the tissue methods' pools, and write contact sheets for ink."""
    terminal.print_audit(a.with_progress(cleanslide.audit, locals()))


@group.command()
def inject(
    dataset: a.DatasetArgument,
    out: Annotated[Path, Option(metavar="DIR", help="A new folder for the new data set.")],
    kinds: Annotated[
        list[str] | None,
        Option("--kind", metavar="K", help="Inject this type. Repeatable.  [default: all five]"),
    ] = None,
    strengths: Annotated[
        list[float] | None,
        Option("--strength", metavar="S", help="Use this strength. Repeatable.  [default: 0.25, 0.5, 1]"),
    ] = None,
    mixed: Annotated[bool, Option("--mixed", help="Put every strength in one copy of each slide.")] = False,
    seed: Annotated[int, Option(metavar="N", help="The seed of the artifacts' places and shapes.")] = 0,
    assume_clean: Annotated[bool, Option("--assume-clean", help="Take unlabelled slides as clean too.")] = False,
    executor: a.Executor = "local",
    workers: a.Workers = None,
) -> None:
    """Make a benchmark with exact truth from copies of your slides."""
    print(a.with_progress(cleanslide.inject, locals()))


@group.command()
def export(
    dataset: a.DatasetArgument,
    out: Annotated[Path, Option(metavar="DIR", help="A new folder for the slides, their masks and their list.")],
    workers: a.Workers = None,
) -> None:
    """Write a data set's slides to a folder, for another tool to read."""
    print(f"Wrote {a.with_progress(cleanslide.export, locals())}. Its slides.csv gives each slide's fold.")


@group.command()
def cache(
    prune: Annotated[bool, Option("--prune", help="Remove what the table shows as prunable.")] = False,
    older_than: Annotated[
        float | None,
        Option(metavar="DAYS", help="Prune what has not been used for this long.  [default: 30, or 0 with --part]"),
    ] = None,
    parts: Annotated[
        list[str] | None,
        Option(
            "--part", metavar="PART", help="Prune only this part. Repeatable.  [default: all that needs no download]"
        ),
    ] = None,
) -> None:
    """Show what the cache holds, or prune it."""
    terminal.print_usage(cleanslide.cache_usage(prune=prune, older_than=older_than, parts=parts or ()))
