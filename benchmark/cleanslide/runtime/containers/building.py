"""Builds an image from a recipe, once."""

import os
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from cleanslide.cache.store import Cache, Draft, Entry
from cleanslide.errors import TaskFailed, log_tail
from cleanslide.outputs import write_atomically
from cleanslide.runtime.containers.program import PREFIXES, Program
from cleanslide.runtime.containers.recipe import Recipe

IMAGE_FILE = "image.sif"
_NETWORK = ("http_proxy", "https_proxy", "no_proxy", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "SSL_CERT_FILE")


def built_image(recipe: Recipe, cache: Cache) -> Path | None:
    """Returns the image that was last built from this recipe and its files, whatever base it was built on."""
    pointer = _pointer(recipe, cache)
    name = pointer.read_text(errors="replace") if pointer.exists() else ""
    entry = Entry(pointer.parent / name) if name.isalnum() else None
    return entry.path / IMAGE_FILE if entry and entry.done else None


def build_image(
    recipe: Recipe, base: str | None, program: Program, cache: Cache, announce: Callable[[float], None]
) -> Path:
    if base is None and (image := built_image(recipe, cache)):
        return image
    chosen = recipe.on(base) if base else recipe
    content = cache.tree_digest(Path(chosen.base)) if Path(chosen.base).is_absolute() else None

    def make(draft: Draft) -> None:
        announce(0)
        _build(chosen, program, draft.path / IMAGE_FILE)
        announce(1)

    entry = Entry(cache.place("images", chosen.key(cache), content)).ensure(make)
    write_atomically(_pointer(recipe, cache), entry.key.encode())
    return entry.path / IMAGE_FILE


def _pointer(recipe: Recipe, cache: Cache) -> Path:
    return cache.root / "images" / f"{recipe.key(cache)}.latest"


def _build(recipe: Recipe, program: Program, target: Path) -> None:
    with tempfile.TemporaryDirectory(prefix="cleanslide-") as folder:
        context = Path(folder, "context")
        context.mkdir()
        for name, file in recipe.files.items():
            (context / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(file, context / name)
        Path(folder, "recipe.def").write_text(recipe.text(), encoding="utf-8")
        # %test would run with the builder's home mounted.
        options = ["--notest"]
        if program.is_apptainer:
            options += ["--mksquashfs-args", "-comp lz4"]  # Several times as quick as gzip, to write and to read.
        elif os.geteuid() and recipe.body:
            options += ["--fakeroot"]
        inside = {}
        if bundle := os.environ.get("PIP_CERT"):
            Path(folder, "certificates").mkdir()
            shutil.copy(bundle, Path(folder, "certificates", "bundle.crt"))
            options += ["--bind", f"{folder}/certificates:/mnt:ro"]
            inside["PIP_CERT"] = "/mnt/bundle.crt"
        if (
            index := os.environ.get("PIP_INDEX_URL")
        ) and "@" not in index:  # A mirror's address is passed on, but never its password.
            inside["PIP_INDEX_URL"] = index
        prefix = PREFIXES[0 if program.is_apptainer else 1]
        environment = program.environment(*_NETWORK) | {f"{prefix}ENV_{name}": value for name, value in inside.items()}
        run_builder(program, [*options, str(target), f"{folder}/recipe.def"], recipe.source, context, environment)


def run_builder(
    program: Program, arguments: Sequence[str], source: Path, folder: Path, environment: dict[str, str]
) -> None:
    with tempfile.NamedTemporaryFile() as log:
        command = [str(program.path), "build", *arguments]
        child = subprocess.Popen(
            command,
            cwd=folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
        try:
            status = child.wait()
        except BaseException:
            with suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGTERM)
            raise
        if status:
            raise TaskFailed(
                f"{source}: the image could not be built. Where no registry can be reached, give `cleanslide build` "
                f"a --base; or build elsewhere and pass --image. {log_tail(Path(log.name))}"
            )
