"""A submission with its preset, parameters and weights settled, and a digest of all of them."""

import platform
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cleanslide.builtin import locate
from cleanslide.cache.digests import code_digest, digest
from cleanslide.cache.store import Cache, Draft
from cleanslide.detection.contents import code_files, package_digest, path_digest, tree_digest
from cleanslide.detection.machine import gpus
from cleanslide.detection.manifest import Encoder, Manifest, Preset, Use
from cleanslide.detection.weights import fetch_weights
from cleanslide.errors import BadInput
from cleanslide.userfiles import blaming, read_toml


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
    digest: str
    key: str  # The digest, and all else that can move its numbers: the harness's side, the runtime, the hardware.

    @property
    def manifest(self) -> Manifest:
        return self.submission.manifest

    def encoders_for(self, use: Use) -> dict[str, int]:
        """Each one's tile size."""
        return {name: encoder.tile for name, encoder in self.encoders.items() if encoder.use in (use, "both")}


def find_submission(name: str | Path, overrides: Mapping[str, Any], base: Path = Path()) -> Submission:
    """`name` is a built-in name or a folder, with `:preset` after it if one is wanted."""
    preset = None
    if isinstance(name, str) and ":" in name and not (base / name).exists():
        name, preset = name.rsplit(":", 1)
    path = locate(name, "detectors", "detector.toml", base)
    manifest = read_toml(path, Manifest)
    if not path.with_name("detector.py").is_file():
        raise BadInput(f"{path.parent}: has no detector.py beside its detector.toml.")
    preset = preset or manifest.default_preset
    if preset and preset not in manifest.presets:
        raise BadInput(f"{path}: has no preset '{preset}'. Its presets: {', '.join(manifest.presets) or 'none'}.")
    return Submission(path.parent.resolve(), manifest, preset, overrides, base)


def settle(submission: Submission, cache: Cache) -> Detector:
    manifest, chosen, folder = submission.manifest, submission.chosen, submission.folder
    declared = manifest.weights | chosen.weights
    params = manifest.params | (chosen.model_extra or {})
    if clash := sorted(params.keys() & declared.keys()):
        raise BadInput(f"{folder / 'detector.toml'}: '{clash[0]}' is both a parameter and weights. Rename one.")
    params |= {name: value for name, value in submission.overrides.items() if name not in declared}
    weights = {}
    for name, source in declared.items():
        if name in submission.overrides:
            weights[name] = (submission.base / Path(str(submission.overrides[name])).expanduser()).absolute()
        else:
            weights[name] = fetch_weights(name, source, folder, cache)
    weight_digests = {}
    for name, path in weights.items():
        with blaming(path):
            weight_digests[name] = path_digest(path, cache)
    packages = {name: package_digest(name, folder / "detector.toml", cache) for name in manifest.depends}
    with blaming(folder):
        code = _snapshot(submission, cache)
    whole = digest(code.parent.name, submission.preset, params, weight_digests, packages)
    key = digest(whole, code_digest("detection", "pools/boxes.py"), "process", platform.python_version(), gpus())
    return Detector(submission, code, params, weights, weight_digests, manifest.encoders | chosen.encoders, whole, key)


def _snapshot(submission: Submission, cache: Cache) -> Path:
    folder, manifest = submission.folder, submission.manifest
    sources = [
        *manifest.weights.values(),
        *(w for preset in manifest.presets.values() for w in preset.weights.values()),
    ]
    files = code_files(folder, {folder / source.file for source in sources if source.file and not source.hub})
    content = tree_digest(folder, files, cache)

    def copy(draft: Draft) -> None:
        for file in files:
            target = draft.path / "detector" / file.relative_to(folder)
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(file, target)
        if tree_digest(folder, files, cache) != content:
            raise BadInput(f"{folder}: changed while it was being read. Run again.")

    return cache.entry("code", content).ensure(copy).path / "detector"
