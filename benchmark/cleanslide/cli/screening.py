"""The commands for quality control of new slides."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import cleanslide
from cleanslide.cli import arguments as a


@a.run_options()
def fit(
    dataset: Annotated[str, Option(metavar="D", help="Labelled slides like those that are to be checked.")],
    detector: Annotated[str, Option(metavar="X", help="A built-in detector or a folder; X:PRESET picks a preset.")],
    out: Annotated[Path, Option(metavar="MODEL", help="A new folder.")],
    pool: Annotated[str, Option(metavar="P", help="A tissue method, or a pool of the paper.")] = "entropy",
    fp: Annotated[float, Option(metavar="RATE", help="The share of clean tissue that may be flagged.")] = 0.05,
    seed: Annotated[int, Option(metavar="N")] = 42,
    params: a.Set = None,
    **options: Any,
) -> None:
    """Fit a detector on a whole pool, and freeze its threshold."""
    print(a.with_progress(cleanslide.fit, locals() | {"params": a.params_of(params)}))


@a.run_options()
def apply(
    model: Annotated[Path, Argument(metavar="MODEL", help="The folder that fit wrote.")],
    slides: Annotated[list[str], Argument(metavar="SLIDE...", help="Files, folders or a data set.")],
    out: Annotated[Path, Option(metavar="DIR", help="Where maps, masks, overlays, GeoJSON and the page go.")],
    mpp: Annotated[float | None, Option(metavar="UM", help="µm per pixel, for slides that state none.")] = None,
    weights: a.Weights = None,
    **options: Any,
) -> None:
    """Flag artifacts on new slides with a fitted model."""
    found = a.with_progress(cleanslide.apply, locals() | {"weights": a.params_of(weights)})
    from cleanslide.cli.terminal import print_applied

    print_applied(found)
    raise typer.Exit(0 if found else 1)
