"""Loads a submission: fixes its parameters, weights and container, and works out the cache key of each stage."""

import math
import os
import shutil
import sys
import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

from cleanslide.cache.digests import digest
from cleanslide.cache.stages import STAGE_VERSIONS
from cleanslide.cache.store import Cache, Draft, Entry
from cleanslide.data.constants import MPP
from cleanslide.data.slides.frame import Frame
from cleanslide.errors import BadInput, BadManifest, MissingExtra, TaskFailed
from cleanslide.runtime.containers import Container
from cleanslide.runtime.dependencies import Dependencies, users_files
from cleanslide.runtime.fingerprint import Libraries, detector_files, files_digest, path_digest, program_digest
from cleanslide.runtime.manifest import Encoder, Manifest, Submission, Use
from cleanslide.runtime.parameters import unused_parameters
from cleanslide.runtime.placement import Device, Placement
from cleanslide.runtime.weights import fetch_all
from cleanslide.userfiles import as_bad_input, expand_home

IMPORT, FIT, SCORE = "import", "fit", "score"  # The other stages are the encoders, named as their methods are.
_METHODS = {IMPORT: (), FIT: ("fit", "save"), SCORE: ("score", "score_slide", "load", "compare_fits")}
_TORCH_EXTRA = {"torch", "timm", "diffusers", "peft", "accelerate", "faiss"}


@dataclass(frozen=True)
class Stage:
    record: Path  # What its tasks have been seen to depend on.
    paths: tuple[Path, ...]  # The paths that its parameters name.

    @property
    def key(self) -> str:
        return self.record.stem


@dataclass(frozen=True)
class Detector:
    submission: Submission
    params: dict[str, Any]
    weights: dict[str, Path]
    encoders: dict[str, Encoder]
    container: Container | None
    device: Device
    digests: dict[Path, str]  # Of the weights and the packages in `depends`, which are used in place.
    dependencies: Dependencies
    stages: dict[str, Stage]

    @property
    def manifest(self) -> Manifest:
        return self.submission.manifest

    @property
    def cache(self) -> Cache:
        return self.dependencies.cache

    @property
    def code(self) -> Path:
        """A copy of the folder in the cache, so that an edit during a run cannot be stored under the old keys."""
        return self.dependencies.code

    @property
    def gpu_memory_gb(self) -> float:
        """Unless the manifest says otherwise, a task needs a whole GPU."""
        return self.submission.chosen.gpu_memory_gb or self.manifest.gpu_memory_gb or math.inf

    @property
    def weight_digests(self) -> dict[str, str]:
        return {name: self.digests[path] for name, path in self.weights.items()}

    @property
    def code_digest(self) -> str:
        encoders = {name: encoder.model_dump() for name, encoder in self.encoders.items()}
        stated = self.manifest.model_dump(include={"task", "output", "tuner"}) | self.manifest.inputs
        stated |= self.manifest.model_dump(include={"classes", "threshold"}, exclude_defaults=True)
        return digest(self.dependencies.program, stated, encoders)

    @property
    def frame(self) -> Frame:
        return Frame(self.manifest.mpp or MPP, self.manifest.context_um)

    def has_code(self, stored_digest: str | None) -> bool:
        """Results and models from 0.3.0 hold a digest of the folder's exact bytes instead."""
        return stored_digest in (self.code_digest, self.code.parent.name)

    def identity(self) -> str:
        """The digest that the seeds of one arm share. Ask once the tasks have run, since it covers what they read."""
        files = users_files(stage.record for stage in self.stages.values())
        return digest(self.code_digest, self.params, self.weight_digests, files)

    def check_unchanged(self, paths: Iterable[Path]) -> None:
        """A task may start hours after it was planned, and must not store new numbers under old keys."""
        changed = [path for path in paths if _digest_of(path, self.weights, self.cache) != self.digests[path]]
        if (image := self.container) and image.root.is_file() and self.cache.tree_digest(image.root) != image.digest:
            changed.append(image.root)
        if changed:
            raise TaskFailed(f"{changed[0]}: changed after the run began. Run the command again.")

    def encoders_for(self, use: Use) -> dict[str, int]:
        """Returns the tile size of each encoder whose features go to `fit` or to `score`."""
        return {name: encoder.tile for name, encoder in self.encoders.items() if encoder.use in (use, "both")}


def load_detector(submission: Submission, placement: Placement, cache: Cache) -> Detector:
    manifest, folder, began_ns, libraries = submission.manifest, submission.folder, time.time_ns(), Libraries()
    device, declared = placement.device(manifest, folder), submission.declared_weights
    uses_host = placement.host_python or not placement.in_container(manifest)
    packages = [place for name in manifest.depends if uses_host for place in _package(name, submission, libraries)]
    params = manifest.params | (submission.chosen.model_extra or {})
    if clash := sorted(params.keys() & declared.keys()):
        raise BadManifest(f"{folder / 'detector.toml'}: '{clash[0]}' is both a parameter and weights. Rename one.")
    params |= {name: value for name, value in submission.overrides.items() if name not in declared}
    given = {name: value for name, value in submission.overrides.items() if name in declared}
    weights = {name: (submission.base / expand_home(str(value))).absolute() for name, value in given.items()}
    wanted = {name: source for name, source in declared.items() if name not in given and not source.optional}
    weights |= fetch_all(wanted, folder, placement.store)
    container, digests = placement.container(manifest, folder), {}
    for path in (*weights.values(), *packages):
        with as_bad_input(path):
            digests[path] = _digest_of(path, weights, cache)
    with as_bad_input(folder):
        code = _snapshot(submission, cache)
    dependencies = Dependencies(cache, code, program_digest(code, cache), device, began_ns)
    encoders = manifest.encoders | submission.chosen.encoders
    detector = Detector(submission, params, weights, encoders, container, device, digests, dependencies, {})
    _check_tiles(detector)

    runtime = container and container.digest, uses_host and sys.version_info[:2], [digests[path] for path in packages]
    source, arguments = (code / "detector.py").read_bytes(), params | detector.weight_digests

    def add_stage(name: str, *inputs: object) -> None:
        unused = unused_parameters(source, _METHODS.get(name, [name]))
        used = {} if name == IMPORT else {key: value for key, value in arguments.items() if key not in unused}
        on_gpu = name != IMPORT and device != "cpu"
        known = (
            name,
            dependencies.program,
            manifest.task,
            manifest.tuner,
            used,
            runtime,
            on_gpu,
            *manifest.inputs.items(),
        )
        paths = () if container else tuple(_paths_in([value for key, value in params.items() if key in used]))
        detector.stages[name] = Stage(dependencies.open_record(libraries, *known, *inputs), paths)

    def features(use: Use) -> list[object]:
        keys = {name: detector.stages[f"encode_{name}"].key for name in detector.encoders_for(use)}
        return [keys, STAGE_VERSIONS["tiles"]]

    add_stage(IMPORT, sorted(arguments), sorted(encoders))
    for name, encoder in encoders.items():
        add_stage(f"encode_{name}", encoder.tile)
    add_stage(FIT, features("fit"))
    add_stage(SCORE, features("score"), manifest.output, *[len(manifest.classes)] * bool(manifest.classes))
    return detector


def _check_tiles(detector: Detector) -> None:
    frame = detector.frame
    for name, encoder in detector.encoders.items():
        if not frame.tile_px(encoder.tile) or frame.scaled_margin_px % encoder.tile:
            raise BadManifest(
                f"{detector.submission.folder / 'detector.toml'}: encoders.{name}: tiles of {encoder.tile} px do not "
                f"fill a window of {frame.scaled_window_px} px and a margin of {frame.scaled_margin_px}. Make mpp a "
                "power of two, and context_um a whole number of tiles."
            )


def _package(name: str, submission: Submission, libraries: Libraries) -> list[Path]:
    if (places := libraries.locate(name)) or name in sys.stdlib_module_names:
        return places
    if name in _TORCH_EXTRA:
        raise MissingExtra.of(submission.label, name, "torch")
    manifest = submission.folder / "detector.toml"
    raise BadInput(f"{manifest}: depends on '{name}', which is not installed. Give the name that is imported.")


def _digest_of(path: Path, weights: Mapping[str, Path], cache: Cache) -> str:
    """Weights and installed packages count by their bytes, and the user's own packages without their comments."""
    exact = path in weights.values() or path.parent.name.endswith("-packages")
    return path_digest(path, cache) if exact else program_digest(path, cache)


def _paths_in(value: object) -> Iterator[Path]:
    """A task runs in an empty folder, so only an absolute path can name a file of the user's."""
    if isinstance(value, str) and value.startswith(("/", "~/")) and len(value) > 1 and "\0" not in value:
        yield Path(os.path.normpath(expand_home(value)))
    elif isinstance(value, list | dict):
        yield from (path for item in (value.values() if isinstance(value, dict) else value) for path in _paths_in(item))


def _snapshot(submission: Submission, cache: Cache) -> Path:
    folder, manifest = submission.folder, submission.manifest
    sources = chain(manifest.weights.values(), *(preset.weights.values() for preset in manifest.presets.values()))
    files = detector_files(folder, {folder / source.file for source in sources if source.file and not source.hub})
    content = files_digest(folder, files, cache)

    def copy(draft: Draft) -> None:
        for file in files:
            target = draft.path / "detector" / file.relative_to(folder)
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(file, target)
        if files_digest(folder, files, cache) != content:
            raise BadInput(f"{folder}: changed while it was being read. Run the command again.")

    return Entry(cache.place("code", content)).ensure(copy).path / "detector"
