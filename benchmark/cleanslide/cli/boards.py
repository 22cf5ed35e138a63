"""The commands that need nothing but result files."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import cleanslide
from cleanslide.cli import arguments as a
from cleanslide.errors import BadInput


def board(
    folders: Annotated[list[Path], Argument(metavar="DIR...", help="Runs' folders, or a folder of them.")],
    out: Annotated[Path, Option(metavar="DIR", help="Where the tables and the site go.")],
    check: Annotated[bool, Option("--check", help="Write nothing, and fail if the tables there are stale.")] = False,
    study: a.StudyOption = None,
    verified: Annotated[
        Path | None, Option(metavar="FILE", help="The maintainers' list.  [default: verified.txt in or beside --out]")
    ] = None,
) -> None:
    """Make Markdown, CSV, LaTeX and a site from results."""
    made = cleanslide.board(folders, out=out, check=check, study=study, verified=verified)
    print(made)
    raise typer.Exit(0 if made else 1)


def check(
    new: Annotated[Path, Argument(metavar="NEW", help="The folder of the new run.")],
    against: Annotated[Path, Option(metavar="OLD", help="The folder of the results to hold it to.")],
    study: a.StudyOption = None,
    markdown: Annotated[
        Path | None, Option(metavar="FILE", help="Also write the table there, for a pull request.")
    ] = None,
) -> None:
    """Fail if an arm is missing, or worse than the study's tolerance allows."""
    from cleanslide.cli.terminal import print_regression
    from cleanslide.gate.checking import report_text

    try:
        found = cleanslide.check(new, against=against, study=study)
    except BadInput as error:
        if markdown:  # Or an earlier pass would stand.
            markdown.write_text(report_text("Not checked.", None, error.problems), encoding="utf-8")
        raise
    print_regression(found)
    if markdown:
        markdown.write_text(found.markdown(), encoding="utf-8")
    raise typer.Exit(0 if found else 1)
