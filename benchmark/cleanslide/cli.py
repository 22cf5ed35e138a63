"""The command line. It only parses and prints: each command is one call of the Python API."""

import io
import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import cleanslide
from cleanslide.errors import BadInput, TaskFailed

app = typer.Typer(
    help="A fixed benchmark for artifact detectors in digital pathology.",
    epilog="Exit status: 0 done, 1 a run or check failed, 2 bad input. CLEANSLIDE_CACHE moves the cache.",
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

Study = Annotated[str | None, Argument(metavar="[STUDY]", help="A built-in study's name, or the path of a study.toml.")]
Dataset = Annotated[str | None, Option(metavar="D", help="A built-in data set, or a folder with slides.csv.")]
Out = Annotated[Path, Option(metavar="DIR", help="Where results, the leaderboard and overlays go.")]
Workers = Annotated[int | None, Option(metavar="N", help="Tasks at once.  [default: the cores, up to 4]")]
Overlays = Annotated[bool, Option(help="Draw a picture of each slide's truth, flags and region.")]


@app.command()
def demo(out: Out = Path("cleanslide-demo"), workers: Workers = None) -> None:
    """Run both built-in detectors on generated slides."""
    _show_run(cleanslide.demo, out=out, workers=workers)


@app.command()
def run(
    out: Out,
    study: Study = None,
    dataset: Dataset = None,
    detector: Annotated[
        str | None, Option(metavar="X", help="A built-in detector or a folder; X:PRESET picks a preset.")
    ] = None,
    pool: Annotated[
        list[str] | None, Option(metavar="P", help="saturation, entropy, given, or a study's pool. Repeatable.")
    ] = None,
    seed: Annotated[list[int] | None, Option(metavar="N", help="Repeatable.  [default: the study's, or 42]")] = None,
    set_: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="A parameter, or a path for weights. Repeatable.")
    ] = None,
    runtime: Annotated[str | None, Option(metavar="process", help="What the detector runs in.")] = None,
    executor: Annotated[str, Option(metavar="local", help="Where tasks run.")] = "local",
    workers: Workers = None,
    batch_size: Annotated[int, Option(metavar="N", help="Windows in each call of the detector.")] = 4,
    timeout: Annotated[float | None, Option(metavar="SECONDS", help="The limit for each call of the detector.")] = None,
    overlays: Overlays = True,
) -> None:
    """Run a study, or one detector on a study or data set."""
    _show_run(
        cleanslide.run,
        study=study,
        out=out,
        dataset=dataset,
        detector=detector,
        pools=pool or (),
        seeds=seed or (),
        params=_params(set_),
        runtime=runtime,
        executor=executor,
        workers=workers,
        batch_size=batch_size,
        timeout=timeout,
        overlays=overlays,
    )


@app.command()
def score(
    maps: Annotated[Path, Option(metavar="DIR", help="A folder with SLIDE.npy (scores) or SLIDE.png (masks).")],
    name: Annotated[str, Option("--name", metavar="NAME", help="What to call the tool.")],
    out: Out,
    study: Study = None,
    dataset: Dataset = None,
    workers: Workers = None,
    overlays: Overlays = True,
) -> None:
    """Judge maps or masks that another tool made."""
    _show_run(
        cleanslide.score,
        study=study,
        dataset=dataset,
        maps=maps,
        name=name,
        out=out,
        workers=workers,
        overlays=overlays,
    )


@app.command()
def compare(
    a: Annotated[str, Argument(metavar="A", help="The baseline: a result, or its seeds as a folder, 'arm.*' or a,b.")],
    b: Annotated[str, Argument(metavar="B", help="The candidate, likewise.")],
    study: Annotated[str | None, Option("--study", metavar="STUDY", help="Take the criteria from this study.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print the verdict as JSON.")] = False,
) -> None:
    """Say whether B is confirmed as better than A."""
    verdict = cleanslide.compare(a, b, study=study)
    print(verdict.model_dump_json(indent=2) if as_json else verdict)


def _params(settings: list[str] | None) -> dict[str, Any]:
    params = {}
    for setting in settings or ():
        key, equals, text = setting.partition("=")
        if not equals or not key.isidentifier():
            raise BadInput(f"--set {setting}: write it as KEY=VALUE.")
        try:
            # As text, "False" would be true.
            params[key] = json.loads(text.lower() if text.lower() in ("true", "false") else text)
        except ValueError:
            params[key] = text
    return params


def _show_run(call: Callable[..., "cleanslide.Report"], **arguments: Any) -> None:
    from cleanslide.terminal import print_report, progress_bars

    try:
        with progress_bars() as progress:
            report = call(**arguments, progress=progress)
    except cleanslide.RunFailed as failed:
        print_report(failed.report)
        print(failed, file=sys.stderr)
        raise typer.Exit(1) from None
    print_report(report)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Batch jobs often have an ASCII locale.
    try:
        app(prog_name="cleanslide")
    except BadInput as error:
        print("\n".join(f"error: {problem}" for problem in error.problems), file=sys.stderr)
        sys.exit(2)
    except (TaskFailed, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(1)
