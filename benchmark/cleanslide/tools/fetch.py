"""`fetch` downloads the files that a data set lacks, or links to copies that the user has."""

import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from math import ceil
from pathlib import Path

from rich.filesize import decimal

from cleanslide.artifact.study import artifact_study
from cleanslide.cache.store import DOWNLOADS, Cache, lock
from cleanslide.data.datasets.listing import Listing, find_listing, shortfall
from cleanslide.data.downloads.hosts import ARCHIVES, HOSTS
from cleanslide.data.downloads.part import DownloadPlan, Part, adopt
from cleanslide.data.downloads.transfer import FetchFailed, Unreachable
from cleanslide.errors import BadInput, Problems, TaskFailed, shorten_list
from cleanslide.execution.disk import check_free
from cleanslide.execution.plan import Progress
from cleanslide.outputs import OutputFolder, check_writable
from cleanslide.results.study import choose_study
from cleanslide.tumor.patches.streaming import Extractor
from cleanslide.userfiles import expand_home


@dataclass(frozen=True)
class DownloadSummary:
    """What is about to be downloaded, and under which licences."""

    name: str
    folder: Path
    lines: list[str]
    bytes: int  # Of the files whose size is known.
    files: int

    def __str__(self) -> str:
        total = f"To download into {self.folder}: {decimal(self.bytes)}." if self.files else "Nothing to download."
        return "\n".join([f"{self.name}:", *(f"  {line}" for line in self.lines), total])


@dataclass(frozen=True)
class Fetched:
    folder: Path
    downloaded: int
    adopted: int
    ready: bool  # Every file that a run needs is there.
    notes: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        state = "The data set is ready" if self.ready else "The data set is not whole"
        counts = f"Downloaded: {self.downloaded}. Adopted: {self.adopted}."
        return "\n".join([f"{state} in {self.folder}. {counts}", *(f"Note: {note}" for note in self.notes)])


def fetch(
    dataset: str | Path,
    *,
    source: str | Path | None = None,
    only: Sequence[str] = (),
    extract: str | Path | None = None,
    agree: Callable[[DownloadSummary], bool] | None = None,
    cache: str | Path | None = None,
    progress: Progress | None = None,
) -> Fetched:
    """Downloads what is missing, once `agree` has seen the terms; or with `source`, links to that folder's files.

    With `extract`, a tumour study, each slide is deleted once that study's patches have been taken from it.
    Raises `TaskFailed` if a file cannot be had, after the others have been fetched.
    """
    store, problems, report = Cache.open(cache), Problems(), progress or (lambda *_: None)
    listing = find_listing(dataset, Path(), store, problems)
    problems.raise_any()
    listing = listing.source or listing
    downloads = listing.card.downloads
    if not downloads:
        raise BadInput(f"{listing.name}: its card names no downloads, so there is nothing to fetch.")
    if unknown := set(only) - downloads.keys():
        raise BadInput(f"--only {min(unknown)}: the parts of {listing.name} are {', '.join(downloads)}.")
    parts = [Part(name, each, listing, store) for name, each in downloads.items() if name in only or not only]
    if extract and (source or only):
        raise BadInput("--extract downloads all that is missing. Give it without --from and --only.")
    extractor = Extractor(extract, listing, store) if extract else None
    parts.sort(key=lambda part: bool(extractor) and part.download.column == "slide")  # Patches need the annotations.
    check_writable(listing.home)
    failures, downloaded, adopted, unchecked = list[str](), 0, 0, list[str]()
    with store.in_use(), lock(store.place(DOWNLOADS, str(listing.home.resolve()))), _recording(listing):
        _check_present(parts)
        if source is not None:
            adopted, unchecked = adopt(expand_home(source), parts, report, problems)
            problems.raise_any()
        elif (arrived := _download(listing, parts, agree or (lambda _: True), report, failures, extractor)) is None:
            return Fetched(listing.home, 0, 0, not shortfall(listing))
        else:
            downloaded = arrived
    if extractor:
        if failures or extractor.lacking():
            raise TaskFailed(
                "\n".join([*failures, "What was extracted is kept, and the same command goes on from there."])
            )
        return Fetched(listing.home, downloaded, 0, True, [f"Only the patches of {extract} were kept of new slides."])
    gap = shortfall(find_listing(dataset, Path(), store, problems))
    notes = [
        f"{part.name}: not there: {shorten_list([path.name for path in gone])}."
        for part in parts
        if (gone := part.missing())
    ]
    kept: list[Path] = []
    for part in parts:
        if part.missing() if part.download.column else gap:
            kept += (listing.home / ARCHIVES / part.name).glob("[!.]*")
        else:
            shutil.rmtree(listing.home / ARCHIVES / part.name, ignore_errors=True)
    if source is not None and gap and not only:
        raise BadInput(f"{gap} Files adopted: {adopted}. Give --from another folder, or fetch the rest without it.")
    if source is None and (failures := failures or notes or ([gap] if gap and not only else [])):
        failures += [f"{path}: holds no file by a name that the card has." for path in kept]
        ending = "What arrived is kept, and the same command goes on from there."
        raise TaskFailed("\n".join([*failures, ending + ("" if gap else " The slides and annotations are whole.")]))
    records = [part for part in parts if part.is_whole_record and any(part.folder.glob("[!.]*"))]
    notes += [f"{part.name}: is in {part.folder}, as published." for part in records]
    return Fetched(listing.home, downloaded, adopted, not gap, notes + unchecked)


def unfetched(study: str | None, dataset: str | None, fit_on: str | None) -> list[Path]:
    """Returns the data sets that an artifact study needs and that `fetch` can complete. Faults are left to the run."""
    found = []
    with suppress(BadInput):
        chosen = artifact_study(choose_study(study, dataset, fit_on))
        for name in filter(None, [chosen.dataset, chosen.fit_on]):
            listing = find_listing(name, chosen.folder, Cache.open(), Problems())
            listing = listing.source or listing
            found += [listing.path.parent] * bool(listing.card.downloads and shortfall(listing))
    return found


@contextmanager
def _recording(listing: Listing) -> Iterator[None]:
    """Records what was fetched into the cache, so that pruning leaves anything else that is put there."""

    def files() -> set[str]:
        return {str(path.relative_to(listing.home)) for path in listing.home.rglob("*") if not path.is_dir()}

    before = files()
    try:
        yield
    finally:
        if listing.home != listing.path.parent:
            OutputFolder(listing.home).record({name: [] for name in files() - before})


def _check_present(parts: Sequence[Part]) -> None:
    """A file that is there but wrong may be the user's own, so it is never replaced."""
    faults = [
        f"{path}: {fault}. Move it away, and fetch again."
        for part in parts
        for path in part.rows
        if path.is_file() and (fault := part.fault_of(path, path))
    ]
    if faults:
        raise BadInput(*faults)


def _download(
    listing: Listing,
    parts: Sequence[Part],
    agree: Callable[[DownloadSummary], bool],
    progress: Progress,
    failures: list[str],
    extractor: Extractor | None,
) -> int | None:
    """Returns how many files arrived, or None if the user declined."""
    plans, lines = {}, []
    for part in parts:
        try:
            ask = (
                extractor.download_plan if extractor and part.download.column == "slide" else HOSTS[part.download.host]
            )
            plans[part.name] = ask(part)
        except (FetchFailed, KeyError, TypeError) as error:
            failures.append(f"{part.name}: {_cause(error)}.")
        lines.append(_line(part, plans.get(part.name)))
    transfers = [transfer for plan in plans.values() for transfer in plan.transfers]
    summary = DownloadSummary(
        listing.name, listing.home, lines, sum(transfer.size or 0 for transfer in transfers), len(transfers)
    )
    if not agree(summary):
        return None
    begun = [file for pattern in ("*/.*.partial", f"{ARCHIVES}/*/*") for file in listing.home.glob(pattern)]
    needed = summary.bytes + sum(each.unpacked_size for each in transfers) - sum(file.stat().st_size for file in begun)
    temporary = sorted(each.size or 0 for each in transfers if each.temporary)
    check_free(listing.home, needed - sum(temporary[:-1]), "Make room, or set CLEANSLIDE_CACHE to a larger disk.")
    return sum(_take(name, plan, progress, failures) for name, plan in plans.items())


def _cause(error: Exception) -> str:
    return str(error) if isinstance(error, FetchFailed) else f"the host's answer has a form not seen before ({error!r})"


def _line(part: Part, plan: DownloadPlan | None) -> str:
    if plan is None:
        amount = "not reached"
    elif not plan.transfers:
        amount = "already there"
    else:
        sizes = [transfer.size for transfer in plan.transfers]
        amount = f"files: {len(sizes)}, " + (
            "size not published" if None in sizes else decimal(sum(filter(None, sizes)))
        )
    stated = f" (the host says: {plan.licence})" if plan and plan.licence else ""
    return f"{part.name}, from {part.download.host}: {amount}. Licence: {part.download.licence}{stated}."


def _take(name: str, plan: DownloadPlan, progress: Progress, failures: list[str]) -> int:
    by_size = all(transfer.size for transfer in plan.transfers)
    weights = [(transfer.size or 0) / 1e6 if by_size else 1 for transfer in plan.transfers]
    stage, total, done, arrived = f"{name} ({'MB' if by_size else 'files'})", ceil(sum(weights)), 0.0, 0
    for transfer, weight in zip(plan.transfers, weights, strict=True):

        def on_progress(size: int, done: float = done, weight: float = weight) -> None:
            progress(stage, done + (min(weight, size / 1e6) if by_size else 0), total)

        on_progress(0)
        try:
            transfer.get(on_progress)
            done, arrived = done + weight, arrived + 1
        except (FetchFailed, KeyError, TypeError) as error:
            failures.append(f"{name}: {transfer.name}: {_cause(error)}.")
            if isinstance(error, Unreachable):
                break
        progress(stage, total if arrived == len(weights) else done, total)
    return arrived
