"""An image that is ready to run, and the command that runs a program isolated inside it."""

import csv
import io
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from cleanslide.cache.store import Cache, Draft, Entry
from cleanslide.errors import BadInput, TaskFailed
from cleanslide.runtime.containers.building import run_builder
from cleanslide.runtime.containers.program import Program
from cleanslide.userfiles import as_bad_input

_ISOLATION = ("--no-privs", "--containall", "--cleanenv", "--no-home", "--net", "--network", "none", "--pwd", "/")


@dataclass(frozen=True)
class Mount:
    source: Path
    target: str
    writable: bool = False

    def option(self) -> str:
        """Returns a value for --mount, which is read as CSV. --bind would split a path at commas and colons."""
        line = io.StringIO()
        fields = ["type=bind", f"src={self.source}", f"dst={self.target}", *([] if self.writable else ["ro"])]
        csv.writer(line, lineterminator="").writerow(fields)
        return line.getvalue()


@dataclass(frozen=True)
class Container:
    program: Program
    image: Path
    digest: str
    root: Path  # What is run: the image, or a copy of it unpacked.
    host_python: bool  # The caller's Python and its packages are mounted in, and used instead of the image's.

    @property
    def python(self) -> str:
        return sys.executable if self.host_python else "python3"

    def host_folders(self) -> list[Path]:
        return sorted({Path(sys.prefix), Path(sys.base_prefix)}) if self.host_python else []

    def command(self, mounts: Sequence[Mount], work: Path | None = None, gpu: bool = False) -> list[str]:
        """Returns the words that go before a program's own. `work` holds /tmp, which is otherwise only 64 MB."""
        # Sites bind their file systems into every container.
        unwanted = "bind-paths,hostfs,cwd"
        mounts = [*(Mount(folder, str(folder)) for folder in self.host_folders()), *mounts]
        return [
            *(str(self.program.path), "--silent", "exec", *_ISOLATION, "--no-mount", unwanted),
            *(["--workdir", str(work)] if work else []),
            *(["--nv"] if gpu else []),
            *(word for mount in mounts for word in ("--mount", mount.option())),
            str(self.root),
        ]

    def _try(self, *words: str) -> subprocess.CompletedProcess[str]:
        command = [word for word in (*self.command([]), *words) if word != "--silent"]
        environment = self.program.environment()
        return subprocess.run(command, capture_output=True, text=True, errors="replace", env=environment, input="")


def open_container(program: Program, image: Path, host_python: bool, cache: Cache) -> Container:
    image = image.expanduser().absolute()
    with as_bad_input(image):
        container = Container(program, image, cache.tree_digest(image), image, host_python)
    trial = container._try("true")
    # If the user cannot mount a SIF file, it is unpacked once here, rather than for every task.
    if image.is_file() and (trial.returncode or "temporary sandbox" in trial.stderr):

        def unpack(draft: Draft) -> None:
            draft.unlisted = True
            arguments = ["--fix-perms", "--sandbox", str(draft.path / "root"), str(image)]
            run_builder(program, arguments, image, draft.path, program.environment())

        # If unpacking fails too, the first error is reported.
        with suppress(TaskFailed):
            container = replace(
                container, root=Entry(cache.place("images", container.digest)).ensure(unpack).path / "root"
            )
            trial = container._try("true")
    if trial.returncode:
        raise BadInput(
            f"{image}: {program.path.name} cannot run it: {(trial.stderr.strip().splitlines() or ['?'])[-1]}"
        )
    return container
