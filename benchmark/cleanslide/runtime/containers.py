"""Apptainer and SingularityCE: checks recipes, builds images, and runs a program isolated inside one."""

import csv
import io
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from cleanslide.builtin import ROOT
from cleanslide.cache.digests import digest
from cleanslide.cache.store import Cache, Draft, Entry
from cleanslide.errors import BadInput, TaskFailed, log_tail
from cleanslide.outputs import write_atomically
from cleanslide.userfiles import as_bad_input, read_text

# Naming what may pass is the only safe way: APPTAINER_BIND, APPTAINERENV_*, their SINGULARITY twins and the proxy
# variables all get past --containall --cleanenv.
_PASSED = ("HOME", "USER", "LOGNAME", "LD_LIBRARY_PATH", "TMPDIR", "XDG_RUNTIME_DIR")
_PASSED_SETTINGS = ("TMPDIR", "CACHEDIR")
PREFIXES = ("APPTAINER", "SINGULARITY")
RECIPE_FILE, REQUIREMENTS_FILE = "container.def", "requirements.txt"
STOCK = ROOT / "containers"
STOCK_IMAGES = ("numpy", "gpu")
REGISTRIES = ("docker", "library", "oras")
_SECTIONS = ("files", "post", "environment", "labels", "help", "runscript", "test")
_PLAIN_PATH = r"[\w.+/-]+"
IMAGE_FILE = "image.sif"
_NETWORK = ("http_proxy", "https_proxy", "no_proxy", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "SSL_CERT_FILE")
_ISOLATION = ("--no-privs", "--containall", "--cleanenv", "--no-home", "--net", "--network", "none", "--pwd", "/")


@dataclass(frozen=True)
class Program:
    path: Path
    version: str  # As it prints it, with its name.

    @property
    def is_apptainer(self) -> bool:
        """Apptainer installs a `singularity` too, so the file's name does not tell."""
        return self.version.startswith("apptainer")

    def environment(self, *also: str) -> dict[str, str]:
        names = [*_PASSED, *also, *(f"{prefix}_{name}" for prefix in PREFIXES for name in _PASSED_SETTINGS)]
        search_path = os.pathsep.join([str(self.path.parent), os.environ.get("PATH", os.defpath)])
        return {name: os.environ[name] for name in names if name in os.environ} | {"PATH": search_path}


def find_program(needed_by: str, otherwise: str = "") -> Program:
    found = shutil.which("apptainer") or shutil.which("singularity")
    if not found:
        raise BadInput(
            f"{needed_by} needs a container runtime, and neither apptainer nor singularity is on PATH. "
            f"Install one, or load its module. {otherwise}".strip()
        )
    version = subprocess.run([found, "--version"], capture_output=True, text=True).stdout.strip()
    return Program(Path(found).absolute(), version)


@dataclass(frozen=True)
class Recipe:
    source: Path
    base: str  # As in docker://python:3.11, or a local image's path.
    body: str  # All that follows the header.
    files: dict[str, Path]  # What it copies in, by the name that it uses.

    def key(self, cache: Cache) -> str:
        return digest(self.base, self.body, list(self.files), cache.content_digest(list(self.files.values())))

    def on(self, base: str) -> "Recipe":
        if base.partition("://")[0] not in REGISTRIES:
            with as_bad_input(base):
                base = str(Path(base).expanduser().resolve(strict=True))
        return replace(self, base=base)

    def text(self) -> str:
        agent, separator, name = self.base.partition("://")
        return f"Bootstrap: {agent if separator else 'localimage'}\nFrom: {name or self.base}\n{self.body}"


def read_recipe(path: Path, folder: Path) -> Recipe:
    """`folder` holds the files that the recipe copies in."""
    text = read_text(path)
    header, *sections = re.split(r"(?m)^(?=\s*%)", text)
    fields = {key.lower(): value for key, value in re.findall(r"(?m)^\s*(\w+)\s*:\s*(\S+)", header)}
    stages = len(re.findall(r"(?im)^\s*bootstrap\s*:", text))
    if fields.keys() != {"bootstrap", "from"} or fields["bootstrap"] not in REGISTRIES or stages > 1:
        raise BadInput(
            f"{path}: must begin with one 'Bootstrap:' ({', '.join(REGISTRIES)}) and one 'From:'. "
            "A local base is the builder's to name, with --base."
        )
    files: dict[str, Path] = {}
    for title, *lines in (section.strip().splitlines() for section in sections if section.strip()):
        name = title.split()[0][1:].lower()
        if name not in _SECTIONS:
            raise BadInput(f"{path}: has %{name}. Only %{', %'.join(_SECTIONS)} are built: others can run on the host.")
        for line in map(str.strip, lines if name == "files" else ()):
            if line and not line.startswith("#"):
                files |= _copied(path, folder, line)
    return Recipe(path, f"{fields['bootstrap']}://{fields['from']}", text[len(header) :], files)


def _copied(path: Path, folder: Path, line: str) -> dict[str, Path]:
    # Patterns and variables are expanded by a shell on the host, and `..` in a target leads out of the image.
    plain = re.fullmatch(rf"(?!/){_PLAIN_PATH}(\s+{_PLAIN_PATH})?", line) and ".." not in line
    source = folder / line.split()[0]
    found = (
        [source] if source.is_file() else sorted(file for file in source.rglob("*") if file.is_file()) if plain else []
    )
    if not (plain and found and all(file.resolve().is_relative_to(folder.resolve()) for file in found)):
        raise BadInput(f"{path}: %files has '{line}'. It can copy only what is in {folder}, by plain relative paths.")
    return {str(file.relative_to(folder)): file for file in found}


def recipe_for(name: str, folder: Path) -> Recipe:
    """`name` is a stock image, a registry's image, or a recipe or list of requirements in `folder`."""
    if name in STOCK_IMAGES:
        return read_recipe(STOCK / name / RECIPE_FILE, STOCK / name)
    if name.partition("://")[0] in REGISTRIES and re.fullmatch(r"\w+://\S+", name):
        return Recipe(folder, name, "", {})
    path = folder / name
    if path.suffix not in (".def", ".txt") or not path.is_file() or not path.resolve().is_relative_to(folder):
        raise BadInput(
            f"{folder / 'detector.toml'}: container is '{name}'. Give {' or '.join(STOCK_IMAGES)}, "
            "a docker:// address, or a .def recipe or .txt list of requirements in the folder."
        )
    if path.suffix == ".def":
        return read_recipe(path, folder)
    if local := re.search(r"(?m)^\s*(-[rce]|--(requirement|constraint|editable)|[./]|[^\s:]+\.whl).*", read_text(path)):
        raise BadInput(
            f"{path}: '{local[0].strip()}' names another file. Write a {RECIPE_FILE} whose %files copies it."
        )
    return replace(recipe_for("numpy", folder), source=path, files={REQUIREMENTS_FILE: path})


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
