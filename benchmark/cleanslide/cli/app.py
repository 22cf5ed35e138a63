"""The program: its commands, its version, and how errors become messages and an exit status."""

import io
import sys
from typing import Annotated

import typer
from typer import Option

import cleanslide
from cleanslide.cli import benchmark_commands, data_commands
from cleanslide.errors import BadInput, DetectorFailed, TaskFailed

app = typer.Typer(
    help="A fixed benchmark for artifact detectors in digital pathology.",
    epilog="The exit status is 0 on success, 1 if a run or check failed, and 2 for bad input. "
    "Set CLEANSLIDE_CACHE to move the cache.",
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.add_typer(benchmark_commands.group)
app.add_typer(data_commands.group)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"cleanslide {cleanslide.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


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
