"""Reads a container recipe, and checks that building it takes no file from outside the detector's folder."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

from cleanslide.builtin import ROOT
from cleanslide.cache.digests import digest
from cleanslide.cache.store import Cache
from cleanslide.errors import BadInput
from cleanslide.userfiles import as_bad_input, read_text

RECIPE_FILE, REQUIREMENTS_FILE = "container.def", "requirements.txt"
STOCK = ROOT / "containers"
STOCK_IMAGES = ("numpy", "gpu")
REGISTRIES = ("docker", "library", "oras")
_SECTIONS = ("files", "post", "environment", "labels", "help", "runscript", "test")
_PLAIN_PATH = r"[\w.+/-]+"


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
