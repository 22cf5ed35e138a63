"""The commands. Most hand their arguments, which have the API's names, straight on."""

import io
import shlex
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import cleanslide
from cleanslide.cli import arguments as a
from cleanslide.cli import boards, data, screening
from cleanslide.errors import BadInput, DetectorFailed, TaskFailed

app = typer.Typer(
    help="A fixed benchmark for artifact detectors in digital pathology.",
    epilog="Exit status: 0 done, 1 a run or check failed, 2 bad input. CLEANSLIDE_CACHE moves the cache.",
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


@app.command()
def demo(out: a.Out = Path("cleanslide-demo"), workers: a.Workers = None) -> None:
    """Run the built-in detectors on generated slides."""
    _show_run(cleanslide.demo, locals())


@app.command()
@a.run_options()
def run(
    out: a.Out,
    study: a.Study = None,
    dataset: a.Dataset = None,
    fit_on: a.FitOn = None,
    detector: a.DetectorOption = None,
    pools: Annotated[
        list[str] | None,
        Option("--pool", metavar="P", help="A tissue method, a pool of the paper, or a study's. Repeatable."),
    ] = None,
    seeds: Annotated[
        list[int] | None, Option("--seed", metavar="N", help="Repeatable.  [default: the study's, or 42]")
    ] = None,
    experiments: Annotated[
        list[int] | None, Option("--experiment", metavar="N", help="Of the tumour track, 1 to 5. Repeatable.")
    ] = None,
    params: a.Set = None,
    overlays: a.Overlays = True,
    dry_run: Annotated[bool, Option("--dry-run", help="Print the tasks, what is cached, and the disk needed.")] = False,
    **options: Any,
) -> None:
    """Run a study, or one detector on a study or data set."""
    arguments = locals() | {
        "pools": pools or (),
        "seeds": seeds or (),
        "experiments": experiments or (),
        "params": a.params_of(params),
    }
    if arguments.pop("dry_run"):
        from cleanslide.cli.terminal import print_forecast

        print_forecast(a.with_progress(cleanslide.dry_run, arguments))
    else:
        _show_run(cleanslide.run, arguments)


@app.command()
def score(
    maps: Annotated[
        Path, Option(metavar="DIR", help="SLIDE.npy (scores) or SLIDE.png (masks), or GrandQC's or HistoQC's output.")
    ],
    name: Annotated[str, Option("--name", metavar="NAME", help="What to call the tool.")],
    out: a.Out,
    study: a.Study = None,
    dataset: a.Dataset = None,
    training_data: Annotated[
        list[str] | None, Option(metavar="NAME", help="What the tool was trained on, such as TCGA. Repeatable.")
    ] = None,
    workers: a.Workers = None,
    overlays: a.Overlays = True,
) -> None:
    """Judge maps or masks that another tool made."""
    _show_run(cleanslide.score, locals() | {"training_data": training_data or ()})


@app.command()
def compare(
    baseline: Annotated[
        str, Argument(metavar="A", help="The baseline: a result, or its seeds as a folder, 'arm.*' or a,b.")
    ],
    candidate: Annotated[str, Argument(metavar="B", help="The candidate, likewise.")],
    study: a.StudyOption = None,
    as_json: Annotated[bool, Option("--json", help="Print the verdict as JSON.")] = False,
) -> None:
    """Say whether B is confirmed as better than A."""
    verdict = cleanslide.compare(baseline, candidate, study=study)
    print(verdict.model_dump_json(indent=2) if as_json else verdict)


@app.command()
@a.run_options("batch_size")
def analyse(
    study: Annotated[str, Argument(metavar="STUDY", help="A study that has been run.")],
    out: Annotated[Path, Option(metavar="DIR", help="The folder that it was run into.")],
    figures_only: Annotated[bool, Option("--figures-only", help="Only what follows from the result files.")] = False,
    **options: Any,
) -> None:
    """Draw a study's figures, and look into its fits' activations and adapters."""
    print(a.with_progress(cleanslide.analyse, locals()))


@app.command()
def new(
    name: Annotated[str, Argument(metavar="NAME", help="The folder to make.")],
    task: Annotated[str, Option(metavar="artifact|tumor", help="The track.")] = "artifact",
) -> None:
    """Write a working detector to start from."""
    folder = cleanslide.new(name, task=task)
    word, study = shlex.quote(str(folder)), "tumor-phantom" if task == "tumor" else "phantom"
    print(f"Wrote {folder}. Edit its detector.py, and then:")
    print(f"  cleanslide validate {word}\n  cleanslide run {study} --detector {word} --out out")


@app.command()
def validate(
    detector: a.Detector,
    params: a.Set = None,
    runtime: a.Runtime = None,
    image: a.Image = None,
    host_python: a.HostPython = False,
    gpus: a.Gpus = None,
    timeout: a.Timeout = None,
) -> None:
    """Check that a detector keeps the contract."""
    _show_check(cleanslide.validate, locals() | {"params": a.params_of(params)})


@app.command()
def build(
    detector: Annotated[str, Argument(metavar="X", help="A detector, or a stock image: numpy or gpu.")],
    base: Annotated[
        str | None, Option(metavar="IMAGE", help="Start from this docker:// address, SIF or folder.")
    ] = None,
) -> None:
    """Build a detector's image, and print its path."""
    print(a.with_progress(cleanslide.build, locals()))


@app.command()
@a.run_options("runtime")
def verify(
    result: Annotated[Path, Argument(metavar="RESULT", help="A result file.")],
    detector: a.DetectorOption = None,
    study: a.StudyOption = None,
    dataset: a.Dataset = None,
    fit_on: a.FitOn = None,
    weights: a.Weights = None,
    tolerance: Annotated[float, Option(metavar="T", help="How far any figure may differ.")] = 0.005,
    **options: Any,
) -> None:
    """Rerun a result in a container, and say whether it holds."""
    _show_check(cleanslide.verify, locals() | {"weights": a.params_of(weights)})


for command in (
    boards.board,
    boards.check,
    screening.fit,
    screening.apply,
    data.fetch,
    data.inspect,
    data.audit,
    data.inject,
    data.cache,
):
    app.command()(command)


def _show_run(call: Callable[..., "cleanslide.Report"], arguments: dict[str, Any]) -> None:
    from cleanslide.cli.terminal import print_report

    try:
        print_report(a.with_progress(call, arguments))
    except cleanslide.RunFailed as failed:
        print_report(failed.report)
        print(failed, file=sys.stderr)
        raise typer.Exit(1) from None


def _show_check(call: Callable[..., object], arguments: dict[str, Any]) -> None:
    outcome = a.with_progress(call, arguments)
    print(outcome)
    raise typer.Exit(0 if outcome else 1)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Batch jobs often have an ASCII locale.
    try:
        app(prog_name="cleanslide")
    except BadInput as error:
        print("\n".join(f"error: {problem}" for problem in error.problems), file=sys.stderr)
        sys.exit(2)
    except (DetectorFailed, TaskFailed, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(1)
