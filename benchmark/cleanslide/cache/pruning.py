"""Reports what the cache holds, and removes what is no longer used."""

import os
import re
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from cleanslide.cache.store import DOWNLOADS, Cache
from cleanslide.errors import BadInput, TaskFailed
from cleanslide.outputs import OutputFolder

UNUSED_DAYS = 30

PARTS = {
    DOWNLOADS: ("Fetched data sets", [DOWNLOADS]),
    "extracted": ("The tumour track's patches", ["extracted"]),
    "weights": ("Weights from a URL", ["weights"]),
    "images": ("Container images", ["images"]),
    "phantom": ("Generated and injected slides", ["phantom", "injected"]),
    "decoded": ("Plain images, decoded", ["decoded"]),
    "tissue": ("Truth, tissue and patches", ["truth", "tissue", "layout", "patches"]),
    "tiles": ("Encoders' outputs", ["tiles"]),
    "models": ("Fitted models and checkpoints", ["models", "checkpoints"]),
    "maps": ("Score maps", ["maps", "supplied", "traces"]),
    "counts": ("Counts and overlays", ["counts", "overlays"]),
    "dependencies": ("What detectors read and wrote", ["dependencies"]),
    "other": ("Digests, kernels and logs", []),  # Every folder that is not named above.
}
_NEED_THE_NETWORK = (DOWNLOADS, "extracted", "weights", "images")
# The cache may share its folder with a user's own `models` or `images`, so only these names count as entries.
_ENTRY_NAME = re.compile(r"[0-9a-f]{64}(\.\w+)*|[0-9a-f]{32}-.+|cleanslide-[0-9a-f]{12}|\d{8}-\d{6}-[0-9a-f]{6}")
_TEMPORARY = re.compile(r"temporary-\w{8}")


@dataclass(frozen=True)
class PartUsage:
    part: str
    holds: str
    entries: int
    bytes: int
    pruned_bytes: int


@dataclass(frozen=True)
class CacheUsage:
    path: Path
    parts: list[PartUsage]  # Measured before any pruning.
    free_bytes: int
    pruned: bool  # If not, `pruned_bytes` is what pruning would remove.


def cache_usage(
    *, prune: bool = False, older_than: float | None = None, parts: Sequence[str] = (), cache: str | Path | None = None
) -> CacheUsage:
    """Pruning removes what killed runs left, and what no run has used for `older_than` days.

    The default is 30 days, or 0 for named parts. Parts that need the network to come back are removed only if named.
    """
    if unknown := set(parts) - PARTS.keys():
        raise BadInput(f"--part {min(unknown)}: unknown. The parts are {', '.join(PARTS)}.")
    days = (0 if parts else UNUSED_DAYS) if older_than is None else older_than
    if not days >= 0:
        raise BadInput("--older-than: must be a number of days, 0 or more.")
    store, usage = Cache.open(cache), []
    with ExitStack() as held:
        try:
            if prune:
                held.enter_context(store.in_use(alone=True))
        except BlockingIOError:
            raise TaskFailed(f"{store.root}: a run is using it, so nothing was removed. Try again later.") from None
        for part, (holds, folders) in PARTS.items():
            chosen = part in parts if parts else part not in _NEED_THE_NETWORK
            entries = size = pruned = 0
            for item in _items(store.root, folders):
                taken, used = _size_and_date(item)
                entries, size = entries + (item.suffix != ".lock"), size + taken
                left_behind = part != DOWNLOADS and (item.suffix == ".partial" or item.parent == store.root)
                if (left_behind and (chosen or not parts)) or (chosen and time.time() - used >= days * 86_400):
                    pruned += taken
                    if prune:
                        _remove(item)
            if entries:
                usage.append(PartUsage(part, holds, entries, size, pruned))
    return CacheUsage(store.root, usage, shutil.disk_usage(store.root).free, prune)


def _items(root: Path, folders: Sequence[str]) -> Iterator[Path]:
    if not folders:
        named = {name for _, names in PARTS.values() for name in names}
        folders = [path.name for path in sorted(root.iterdir()) if path.is_dir() and path.name not in named]
        yield from (root / name for name in folders if _TEMPORARY.fullmatch(name))
    for item in (
        item for name in folders if not _TEMPORARY.fullmatch(name) for item in sorted((root / name).glob("*"))
    ):
        if item.parent.name == DOWNLOADS:
            names = OutputFolder(item).recorded
            yield from (path for path in sorted(item.rglob("*")) if str(path.relative_to(item)) in names)
        elif _ENTRY_NAME.fullmatch(item.name):
            yield item


def _size_and_date(item: Path) -> tuple[int, float]:
    """Returns an item's bytes, and when any of it was last used. Links to adopted files are not followed."""
    paths = [item, *(Path(parent, name) for parent, folders, files in os.walk(item) for name in folders + files)]
    size, used = 0, 0.0
    for path in paths:
        try:
            stat = path.lstat()
        except FileNotFoundError:  # A run has just removed it.
            continue
        size, used = size + stat.st_blocks * 512, max(used, stat.st_mtime)
    return size, used


def _remove(item: Path) -> None:
    if item.is_symlink() or not item.is_dir():
        item.unlink()
        return
    # An unpacked image has folders that even their owner may not write to.
    for parent, _, _ in os.walk(item):
        if not os.access(parent, os.W_OK):
            Path(parent).chmod(0o700)
    shutil.rmtree(item)
