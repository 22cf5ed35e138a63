"""Fetches a detector's weights on the harness's side."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from cleanslide.cache.store import Cache, lock
from cleanslide.errors import BadManifest, WeightsUnavailable
from cleanslide.runtime.fingerprint import check_inside, files_under
from cleanslide.runtime.manifest import Weights


def fetch_all(wanted: Mapping[str, Weights], folder: Path, cache: Cache) -> dict[str, Path]:
    """After one download fails, the others are only checked for access, so that all gated models are named at once."""
    paths, problems = {}, list[str]()
    for name, weights in wanted.items():
        try:
            if not problems or weights.hub:
                paths[name] = fetch_weights(name, weights, folder, cache, only_ask=bool(problems))
        except WeightsUnavailable as error:
            problems += error.problems
    if problems:
        raise WeightsUnavailable(*problems)
    return paths


def fetch_weights(name: str, weights: Weights, folder: Path, cache: Cache, only_ask: bool = False) -> Path:
    if weights.file and not weights.hub:
        path = (folder / weights.file).resolve()
        if not path.is_relative_to(folder.resolve()):
            raise BadManifest(
                f"{folder}: the weights '{name}' lie outside the detector's folder. Use --set {name}=PATH."
            )
        if not path.exists():
            raise BadManifest(f"{path}: the weights '{name}' are not there.")
        check_inside(files_under(path), folder.resolve())
        return path
    try:
        return _from_hub(weights, only_ask) if weights.hub else _from_url(weights, cache)
    except Exception as error:  # Each client, and each transport under it, has error types of its own.
        source = f"https://huggingface.co/{weights.hub}" if weights.hub else weights.url
        raise WeightsUnavailable(
            f"{folder.name}: the weights '{name}' could not be fetched from {source}: {_cause(error)}. "
            f"To use a copy that you have, give --set {name}=PATH."
        ) from None


def _cause(error: BaseException) -> str:
    # The hub's client reports a refusal as a fault of the connection, with the real error as its cause.
    error = error.__cause__ or error
    if getattr(getattr(error, "response", None), "status_code", None) in (401, 403):
        return "access was refused. Ask for access on that page, and log in with `hf auth login`"
    return (str(error).splitlines() or [type(error).__name__])[0].split(". ")[0].rstrip(".")


def _from_hub(weights: Weights, only_ask: bool) -> Path:
    from huggingface_hub import hf_hub_download, snapshot_download

    assert weights.hub
    inner = Path(weights.file or weights.folder or "")
    if inner.is_absolute() or ".." in inner.parts:
        raise ValueError("'file' must be a path inside the repository")
    options: dict[str, Any] = {
        "revision": None if weights.revision == "unpinned" else weights.revision,
        "dry_run": only_ask,
    }
    if weights.file:
        return Path(str(hf_hub_download(weights.hub, weights.file, **options)))
    path = Path(str(snapshot_download(weights.hub, allow_patterns=weights.folder and f"{inner}/*", **options))) / inner
    if not only_ask and not path.is_dir():
        raise ValueError(f"it has no folder '{inner}'")
    return path


def _from_url(weights: Weights, cache: Cache) -> Path:
    import pooch

    pooch.get_logger().setLevel("WARNING")
    with lock(cache.root / "weights" / str(weights.sha256)):
        return Path(pooch.retrieve(weights.url, f"sha256:{weights.sha256}", path=cache.root / "weights"))
