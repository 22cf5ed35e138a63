"""Fetches a detector's weights on the harness's side."""

from pathlib import Path

from cleanslide.cache.store import Cache, lock
from cleanslide.detection.contents import check_inside, files_under
from cleanslide.detection.manifest import Weights
from cleanslide.errors import BadManifest, WeightsUnavailable


def fetch_weights(name: str, weights: Weights, folder: Path, cache: Cache) -> Path:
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
        return _from_hub(weights) if weights.hub else _from_url(weights, cache)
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


def _from_hub(weights: Weights) -> Path:
    from huggingface_hub import hf_hub_download, snapshot_download

    assert weights.hub
    if weights.file:
        if Path(weights.file).is_absolute() or ".." in Path(weights.file).parts:
            raise ValueError("'file' must be a path inside the repository")
        return Path(hf_hub_download(weights.hub, weights.file, revision=weights.revision))
    return Path(snapshot_download(weights.hub, revision=weights.revision))


def _from_url(weights: Weights, cache: Cache) -> Path:
    import pooch

    pooch.get_logger().setLevel("WARNING")
    with lock(cache.root / "weights" / str(weights.sha256)):
        return Path(pooch.retrieve(weights.url, f"sha256:{weights.sha256}", path=cache.root / "weights"))
