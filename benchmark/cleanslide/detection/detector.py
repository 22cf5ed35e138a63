"""A submission with its preset, parameters and weights settled, and a digest of all of them."""

import math
import platform
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cleanslide.builtin import locate
from cleanslide.cache.digests import code_digest, digest
from cleanslide.cache.store import Cache, Draft
from cleanslide.containers.container import Container
from cleanslide.detection.contents import code_files, files_digest, package_places, path_digest
from cleanslide.detection.manifest import Encoder, Manifest, Preset, Use
from cleanslide.detection.placement import Device, Placement
from cleanslide.detection.weights import fetch_all
from cleanslide.errors import BadInput, BadManifest, TaskFailed
from cleanslide.userfiles import blaming, home_expanded, read_toml


@dataclass(frozen=True)
class Submission:
    """A detector's folder and the preset that was asked for. Finding it fetches and hashes nothing."""

    folder: Path
    manifest: Manifest
    preset: str | None
    overrides: Mapping[str, Any]
    base: Path  # What paths among the overrides are relative to.

    @property
    def label(self) -> str:
        return self.manifest.name + (f":{self.preset}" if self.preset else "")

    @property
    def chosen(self) -> Preset:
        return self.manifest.presets[self.preset] if self.preset else Preset()


@dataclass(frozen=True)
class Detector:
    submission: Submission
    code: Path  # A copy in the cache, so that an edit during a run cannot land under the old digest.
    params: dict[str, Any]
    weights: dict[str, Path]
    weight_digests: dict[str, str]
    encoders: dict[str, Encoder]
    container: Container | None
    device: Device
    watched: dict[Path, str]  # The digests of what is used in place: weights and packages.
    cache: Cache
    digest: str
    key: str  # The digest, and all else that can move its numbers: the harness's side, the runtime, the hardware.

    @property
    def manifest(self) -> Manifest:
        return self.submission.manifest

    @property
    def gpu_memory_gb(self) -> float:
        """Without a word from the manifest, all of any GPU."""
        return self.submission.chosen.gpu_memory_gb or self.manifest.gpu_memory_gb or math.inf

    @property
    def code_digest(self) -> str:
        return self.code.parent.name

    def check_unchanged(self) -> None:
        """A task may start hours after it was planned, and must not store new numbers under old digests."""
        now = {path: path_digest(path, self.cache) for path in self.watched}
        changed = [path for path in now if now[path] != self.watched[path]]
        if (
            self.container
            and self.container.root.is_file()
            and self.cache.tree_digest(self.container.root) != self.container.digest
        ):
            changed.append(self.container.root)
        if changed:
            raise TaskFailed(f"{changed[0]}: changed after the run began. Run the command again.")

    def encoders_for(self, use: Use) -> dict[str, int]:
        """Each one's tile size."""
        return {name: encoder.tile for name, encoder in self.encoders.items() if encoder.use in (use, "both")}


def find_submission(name: str | Path, overrides: Mapping[str, Any], base: Path = Path()) -> Submission:
    """`name` is a built-in name or a folder, with `:preset` after it if one is wanted."""
    preset = None
    if isinstance(name, str) and ":" in name and not (base / name).exists():
        name, preset = name.rsplit(":", 1)
    path = locate(name, "detectors", "detector.toml", base)
    try:
        manifest = read_toml(path, Manifest)
    except BadInput as error:
        raise BadManifest(*error.problems) from None
    if not path.with_name("detector.py").is_file():
        raise BadManifest(f"{path.parent}: has no detector.py beside its detector.toml.")
    preset = preset or manifest.default_preset
    if preset and preset not in manifest.presets:
        raise BadInput(f"{path}: has no preset '{preset}'. Its presets: {', '.join(manifest.presets) or 'none'}.")
    return Submission(path.parent.resolve(), manifest, preset, overrides, base)


def settle(submission: Submission, placement: Placement, cache: Cache) -> Detector:
    manifest, chosen, folder = submission.manifest, submission.chosen, submission.folder
    device = placement.device(manifest, folder)
    declared = manifest.weights | chosen.weights
    params = manifest.params | (chosen.model_extra or {})
    if clash := sorted(params.keys() & declared.keys()):
        raise BadManifest(f"{folder / 'detector.toml'}: '{clash[0]}' is both a parameter and weights. Rename one.")
    params |= {name: value for name, value in submission.overrides.items() if name not in declared}
    given = {name: value for name, value in submission.overrides.items() if name in declared}
    weights = {name: (submission.base / home_expanded(str(value))).absolute() for name, value in given.items()}
    wanted = {name: source for name, source in declared.items() if name not in given and not source.optional}
    weights |= fetch_all(wanted, folder, placement.store)
    container = placement.container(manifest, folder)
    own_packages = container is None or container.host_python
    packages = [
        place for name in manifest.depends if own_packages for place in package_places(name, folder / "detector.toml")
    ]
    watched = {}
    for path in (*weights.values(), *packages):
        with blaming(path):
            watched[path] = path_digest(path, cache)
    with blaming(folder):
        code = _snapshot(submission, cache)
    weight_digests = {name: watched[path] for name, path in weights.items()}
    # In an image, the packages that a detector depends on are the image's.
    libraries = (
        [container.digest] if container and manifest.depends and not packages else [watched[p] for p in packages]
    )
    whole = digest(code.parent.name, submission.preset, params, weight_digests, libraries)
    runtime = container and container.digest, own_packages and platform.python_version()
    return Detector(
        submission=submission,
        code=code,
        params=params,
        weights=weights,
        weight_digests=weight_digests,
        encoders=manifest.encoders | chosen.encoders,
        container=container,
        device=device,
        watched=watched,
        cache=cache,
        digest=whole,
        key=digest(whole, code_digest("detection", "pools/boxes.py"), runtime, device),
    )


def _snapshot(submission: Submission, cache: Cache) -> Path:
    folder, manifest = submission.folder, submission.manifest
    sources = [
        *manifest.weights.values(),
        *(w for preset in manifest.presets.values() for w in preset.weights.values()),
    ]
    files = code_files(folder, {folder / source.file for source in sources if source.file and not source.hub})
    content = files_digest(folder, files, cache)

    def copy(draft: Draft) -> None:
        for file in files:
            target = draft.path / "detector" / file.relative_to(folder)
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(file, target)
        if files_digest(folder, files, cache) != content:
            raise BadInput(f"{folder}: changed while it was being read. Run again.")

    return cache.entry("code", content).ensure(copy).path / "detector"
