"""The commands for data."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

import cleanslide
from cleanslide.cli import arguments as a
from cleanslide.errors import BadInput

if TYPE_CHECKING:
    from cleanslide.fetching.fetch import Terms

Pages = Annotated[Path, Option(metavar="DIR", help="Where the pages go.")]
Level = Annotated[str, Option(metavar="exact|nearest", help="How slides reach 10x, as in a study.")]


def fetch(
    dataset: a.DatasetArgument,
    source: Annotated[
        Path | None, Option("--from", metavar="DIR", help="Link to the files in this folder, and download nothing.")
    ] = None,
    only: Annotated[list[str] | None, Option(metavar="PART", help="Such as slides or annotations. Repeatable.")] = None,
    extract: Annotated[
        str | None, Option(metavar="STUDY", help="Take this tumour study's patches from each slide, and delete it.")
    ] = None,
    yes: Annotated[bool, Option("--yes", help="Do not ask. A script is never asked.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Show licences and sizes, and stop.")] = False,
) -> None:
    """Download a public data set, or adopt a copy that you have."""

    def agree(terms: "Terms") -> bool:
        print(terms, flush=True)
        return not dry_run and (
            yes or not terms.files or not sys.stdin.isatty() or typer.confirm("Download?", abort=True)
        )

    if source and dry_run:
        raise BadInput("--dry-run shows what would be downloaded, and --from downloads nothing. Give one.")
    print(
        a.with_progress(
            cleanslide.fetch,
            {"dataset": dataset, "source": source, "only": only or (), "extract": extract, "agree": agree},
        )
    )


def inspect(
    dataset: Annotated[str, Argument(metavar="D", help="A data set, or a folder of slides with no slides.csv yet.")],
    out: Pages = Path("cleanslide-inspect"),
    level: Level = "exact",
    workers: a.Workers = None,
) -> None:
    """Draft a folder's slides.csv, or report on each slide of a data set."""
    found = a.with_progress(cleanslide.inspect, locals())
    from cleanslide.cli.terminal import print_inspection
    from cleanslide.cohorts.inspection import Inspection

    if not isinstance(found, Inspection):
        print(found)
        return
    print_inspection(found)
    if found.problems:
        raise BadInput(*found.problems)


def audit(
    dataset: a.DatasetArgument,
    out: Pages = Path("cleanslide-audit"),
    pool: Annotated[
        str | None, Option(metavar="P", help="The pool on the contact sheets.  [default: every method's patches]")
    ] = None,
    ink: Annotated[
        Path | None, Option(metavar="FILE", help="A reviewed list to go on from.  [default: the data set's ink.csv]")
    ] = None,
    level: Level = "exact",
    executor: a.Executor = "local",
    workers: a.Workers = None,
) -> None:
    """Compare the tissue methods' pools, and write contact sheets for ink."""
    found = a.with_progress(cleanslide.audit, locals())
    from cleanslide.cli.terminal import print_audit

    print_audit(found)


def inject(
    dataset: a.DatasetArgument,
    out: Annotated[Path, Option(metavar="DIR", help="A new folder, for the new data set.")],
    kinds: Annotated[
        list[str] | None, Option("--kind", metavar="K", help="Repeatable.  [default: focus, fold, pen, bubble]")
    ] = None,
    strengths: Annotated[
        list[float] | None, Option("--strength", metavar="S", help="Repeatable.  [default: 0.25, 0.5, 1]")
    ] = None,
    seed: Annotated[int, Option(metavar="N", help="For the artifacts' places and shapes.")] = 0,
    assume_clean: Annotated[bool, Option("--assume-clean", help="Take unlabelled slides as clean too.")] = False,
    executor: a.Executor = "local",
    workers: a.Workers = None,
) -> None:
    """Make a benchmark with exact truth from copies of clean slides."""
    given = {name: value for name, value in locals().items() if value is not None}
    print(a.with_progress(cleanslide.inject, given))


def cache(
    prune: Annotated[bool, Option("--prune", help="Remove what the table shows as prunable.")] = False,
    older_than: Annotated[
        float | None, Option(metavar="DAYS", help="Not used for so long.  [default: 30, or 0 with --part]")
    ] = None,
    parts: Annotated[
        list[str] | None,
        Option(
            "--part", metavar="PART", help="Repeatable.  [default: all but downloads, extracted, weights and images]"
        ),
    ] = None,
) -> None:
    """Show what the cache holds, or prune it."""
    from cleanslide.cli.terminal import print_usage

    print_usage(cleanslide.cache_usage(prune=prune, older_than=older_than, parts=parts or ()))
