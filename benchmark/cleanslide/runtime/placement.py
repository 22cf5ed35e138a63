"""Decides whether a detector runs in a container, and whether it gets a GPU."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from cleanslide.cache.store import Cache
from cleanslide.errors import BadInput
from cleanslide.runtime.containers.building import build_image
from cleanslide.runtime.containers.container import Container, open_container
from cleanslide.runtime.containers.program import find_program
from cleanslide.runtime.containers.recipe import RECIPE_FILE, REQUIREMENTS_FILE, Recipe, recipe_for
from cleanslide.runtime.hardware import visible_gpus
from cleanslide.runtime.manifest import Manifest

Runtime = Literal["process", "apptainer"]
# With "gpu" the detector must use a GPU. With "offered" it may use one, although the caller did not ask for it.
Device = Literal["cpu", "offered", "gpu"]


def recipe_of(manifest: Manifest, folder: Path) -> Recipe:
    found = [name for name in (RECIPE_FILE, REQUIREMENTS_FILE) if (folder / name).is_file()]
    return recipe_for(manifest.container or (found[0] if found else manifest.stock_image), folder)


def build_progress(progress: Callable[[str, float, int], None] | None) -> Callable[[float], None]:
    return lambda done: progress("Building the image", done, 1) if progress else None


@dataclass(frozen=True)
class Placement:
    """The caller's options for where detectors run. The manifest decides whatever they leave open."""

    store: Cache  # Where images and fetched weights are kept.
    runtime: Runtime | None = None
    image: Path | None = None
    host_python: bool = False
    gpus: int | None = None
    remote: bool = False  # Tasks run on other machines, so this one's GPUs say nothing.
    progress: Callable[[str, float, int], None] | None = None

    def in_container(self, manifest: Manifest) -> bool:
        if self.runtime == "process" and (self.image or self.host_python):
            raise BadInput("--image and --host-python are for containers, and cannot go with --runtime process.")
        return self.runtime == "apptainer" or (
            not self.runtime and bool(self.image or self.host_python or manifest.container)
        )

    def container(self, manifest: Manifest, folder: Path) -> Container | None:
        if not self.in_container(manifest):
            return None
        declared = not (self.runtime or self.image or self.host_python)
        program = find_program(
            f"{folder}: declares a container, and so" if declared else "This command",
            "If you trust the detector, --runtime process runs it without." if declared else "",
        )
        image = self.image
        if image is None:
            recipe = recipe_for("numpy", folder) if self.host_python else recipe_of(manifest, folder)
            image = build_image(recipe, None, program, self.store, build_progress(self.progress))
        return open_container(program, image, self.host_python, self.store)

    def device(self, manifest: Manifest, folder: Path) -> Device:
        present = len(visible_gpus())
        if not self.remote and self.gpus and self.gpus > present:
            raise BadInput(
                f"--gpus {self.gpus}: this machine shows {present}. Check nvidia-smi and CUDA_VISIBLE_DEVICES."
            )
        if manifest.gpu == "required" and (self.gpus == 0 or not (self.remote or present)):
            raise BadInput(
                f"{folder}: requires a GPU, and {'--gpus is 0' if self.gpus == 0 else 'this machine shows none'}."
            )
        if manifest.gpu == "never" or self.gpus == 0:
            return "cpu"
        if self.gpus or manifest.gpu == "required":
            return "gpu"
        return "offered" if present and not self.remote else "cpu"
