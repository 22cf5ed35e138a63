"""The commands that run, check and compare detectors. Each passes its arguments to the API call of its name."""

import shlex
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import cleanslide
from cleanslide.cli import options as a
from cleanslide.cli import terminal
from cleanslide.errors import BadInput
from cleanslide.tracks import DEFAULT_TRACK, TRACK_NAMES, get_track, track_of

group = typer.Typer()


@group.command()
def demo(out: a.Out = Path("cleanslide-demo"), workers: a.Workers = None) -> None:
    """Run the built-in detectors on generated slides."""
    _show_run(cleanslide.demo, locals())


@group.command()
@a.run_options()
def run(
    out: a.Out,
    study: a.Study = None,
    dataset: a.Dataset = None,
    fit_on: a.FitOn = None,
    protocol: a.Protocol = None,
    detector: a.DetectorOption = None,
    pools: Annotated[
        list[str] | None, Option("--pool", metavar="P", help="Fit on this tissue method's or named pool. Repeatable.")
    ] = None,
    seeds: Annotated[
        list[int] | None,
        Option("--seed", metavar="N", help="Use this seed. Repeatable.  [default: the study's, or 42]"),
    ] = None,
    experiments: Annotated[
        list[int] | None, Option("--experiment", metavar="N", help="Run this tumour experiment, 1 to 5. Repeatable.")
    ] = None,
    params: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=VALUE", help="Set a parameter, or a path for weights. Repeat a key to sweep it."),
    ] = None,
    overlays: a.Overlays = True,
    maps: Annotated[bool, Option("--maps", help="Also write each slide's score map.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Print the tasks, what is cached, and the disk needed.")] = False,
    **options: Any,
) -> None:
    """Run a study, or one detector on a study or data set."""
    arguments = locals() | a.params_and_sweep(params)
    if arguments.pop("dry_run"):
        del arguments["maps"]
        terminal.print_forecast(a.with_progress(cleanslide.dry_run, arguments))
    else:
        _offer_fetch(study, dataset, fit_on)
        _show_run(cleanslide.run, arguments)


@group.command()
def score(
    maps: Annotated[
        Path,
        Option(
            metavar="DIR", help="A folder of SLIDE.npy scores or SLIDE.png masks, or GrandQC's or HistoQC's output."
        ),
    ],
    name: Annotated[str, Option("--name", metavar="NAME", help="The tool's name on the leaderboard.")],
    out: a.Out,
    study: a.Study = None,
    dataset: a.Dataset = None,
    protocol: a.Protocol = None,
    training_data: Annotated[
        list[str] | None, Option(metavar="NAME", help="Data that the tool was trained on, such as TCGA. Repeatable.")
    ] = None,
    classes: Annotated[
        str | None,
        Option(metavar="A,B", help="The type of each map in SLIDE.npy, or of each value from 1 in SLIDE.png."),
    ] = None,
    threshold: Annotated[float | None, Option(metavar="T", help="The tool's own operating point.")] = None,
    cross_validated: Annotated[
        str | None,
        Option(metavar="supervised|one-class", help="Declare that each map is from a fit on the other folds alone."),
    ] = None,
    workers: a.Workers = None,
    overlays: a.Overlays = True,
) -> None:
    """Judge maps or masks that another tool made."""
    _offer_fetch(study, dataset)
    _show_run(cleanslide.score, locals())


@group.command()
def compare(
    results: Annotated[
        list[str],
        Argument(
            metavar="A B",
            help="The baseline and the candidate. Each is a result, or its seeds as a folder, arm.* or a,b.",
        ),
    ],
    study: a.StudyOption = None,
    as_json: Annotated[bool, Option("--json", help="Print the verdict as JSON.")] = False,
) -> None:
    """Say whether B is better than A, and whether it meets the criteria."""
    from cleanslide.results.compare import two_sides

    verdict = cleanslide.compare(*two_sides(results), study=study)
    print(verdict.model_dump_json(indent=2) if as_json else verdict)


@group.command()
def board(
    folders: Annotated[list[Path], Argument(metavar="DIR...", help="Folders that runs wrote, or a folder of those.")],
    out: Annotated[Path, Option(metavar="DIR", help="The folder for the tables and the site.")],
    check: Annotated[bool, Option("--check", help="Write nothing, and fail if the tables there are stale.")] = False,
    study: a.StudyOption = None,
    verified: Annotated[
        Path | None,
        Option(metavar="FILE", help="The list of verified results.  [default: verified.txt in or beside --out]"),
    ] = None,
) -> None:
    """Make Markdown, CSV, LaTeX and a site from results."""
    _show_check(cleanslide.board(folders, out=out, check=check, study=study, verified=verified))


@group.command()
def check(
    new: Annotated[Path, Argument(metavar="NEW", help="The folder of the new run.")],
    against: Annotated[Path, Option(metavar="OLD", help="The folder of the results to check it against.")],
    study: a.StudyOption = None,
    markdown: Annotated[
        Path | None, Option(metavar="FILE", help="Also write the table here, for a pull request.")
    ] = None,
) -> None:
    """Fail if an arm is missing, or worse than the study's tolerance allows."""
    from cleanslide.results.gate import report_text

    try:
        found = cleanslide.check(new, against=against, study=study)
    except BadInput as error:
        if markdown:  # Otherwise the file would still show an earlier pass.
            markdown.write_text(report_text("Not checked.", None, error.problems), encoding="utf-8")
        raise
    terminal.print_regression(found)
    if markdown:
        markdown.write_text(found.markdown(), encoding="utf-8")
    raise typer.Exit(0 if found else 1)


@group.command()
@a.run_options("batch_size")
def analyse(
    study: Annotated[str, Argument(metavar="STUDY", help="A study that has been run.")],
    out: Annotated[Path, Option(metavar="DIR", help="The folder that it was run into.")],
    figures_only: Annotated[bool, Option("--figures-only", help="Draw only what the result files give.")] = False,
    **options: Any,
) -> None:
    """Draw a study's figures, and look into its fits' activations and adapters."""
    print(a.with_progress(cleanslide.analyse, locals()))


@group.command()
def new(
    name: Annotated[str, Argument(metavar="NAME", help="The folder to create.")],
    task: Annotated[str, Option(metavar="|".join(TRACK_NAMES), help="The track that it is for.")] = DEFAULT_TRACK,
    supervised: Annotated[bool, Option("--supervised", help="Write one that learns from annotations.")] = False,
) -> None:
    """Write a working detector to start from."""
    folder = cleanslide.new(name, task=task, supervised=supervised)
    word, study = shlex.quote(str(folder)), get_track(track_of({"task": task})).first_study
    print(f"Wrote {folder}. Edit its detector.py, and then run:")
    print(f"  cleanslide validate {word}\n  cleanslide run {study} --detector {word} --out out")


@group.command()
@a.run_options("batch_size", "executor", "workers", *a.SLURM_OPTIONS)
def validate(detector: a.Detector, params: a.Set = None, **options: Any) -> None:
    """Check that a detector keeps the contract."""
    _show_check(a.with_progress(cleanslide.validate, locals() | {"params": a.params_of(params)}))


@group.command()
def debug(
    detector: Annotated[str, Option(metavar="X", help=a.DETECTOR_HELP)],
    study: a.Study = None,
    dataset: a.Dataset = None,
    fold: Annotated[str | None, Option(metavar="F", help="The fold to score.  [default: the first]")] = None,
    pool: Annotated[str | None, Option(metavar="P", help="The pool to fit on.  [default: the study's first]")] = None,
    seed: Annotated[int | None, Option(metavar="N", help="The seed.  [default: the study's first, or 42]")] = None,
    params: a.Set = None,
) -> None:
    """Run one fold in this process, for a debugger or profiler. It writes no result."""
    _offer_fetch(study, dataset)
    # Progress bars would take over the terminal that the debugger needs.
    arguments: dict[str, Any] = locals() | {"params": a.params_of(params), "progress": terminal.progress_lines()}
    print(cleanslide.debug(**arguments))


@group.command()
def build(
    detector: Annotated[str, Argument(metavar="X", help="A detector, or one of the stock images numpy and gpu.")],
    base: Annotated[
        str | None, Option(metavar="IMAGE", help="Start from this docker:// address, SIF or folder.")
    ] = None,
) -> None:
    """Build a detector's image, and print its path."""
    print(a.with_progress(cleanslide.build, locals()))


@group.command()
@a.run_options("runtime")
def verify(
    result: Annotated[Path, Argument(metavar="RESULT", help="A result file.")],
    detector: a.DetectorOption = None,
    study: a.StudyOption = None,
    dataset: a.Dataset = None,
    fit_on: a.FitOn = None,
    weights: a.Weights = None,
    tolerance: Annotated[float, Option(metavar="T", help="The most that any figure may differ by.")] = 0.005,
    **options: Any,
) -> None:
    """Rerun a result in a container, and say whether it holds."""
    _show_check(a.with_progress(cleanslide.verify, locals() | {"weights": a.params_of(weights)}))


def _offer_fetch(study: str | None, dataset: str | None, fit_on: str | None = None) -> None:
    """In a terminal, offers to download what a run lacks. A script only gets the run's error, with the command."""
    if not sys.stdin.isatty():
        return
    from cleanslide.tools.fetch import DownloadSummary, unfetched

    def agree(summary: DownloadSummary) -> bool:
        print(summary, flush=True)
        return typer.confirm("The run needs these files. Download them?")

    for lacking in unfetched(study, dataset, fit_on):
        a.with_progress(cleanslide.fetch, {"dataset": lacking, "agree": agree})


def _show_run(call: Callable[..., "cleanslide.Report"], arguments: dict[str, Any]) -> None:
    try:
        terminal.print_report(a.with_progress(call, arguments))
    except cleanslide.RunFailed as failed:
        terminal.print_report(failed.report)
        print(failed, file=sys.stderr)
        raise typer.Exit(1) from None


def _show_check(outcome: object) -> None:
    print(outcome)
    raise typer.Exit(0 if outcome else 1)
