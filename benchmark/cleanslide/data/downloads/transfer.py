"""Downloads and unpacks one file. It resumes, retries after a fault, and checks the file before naming it."""

import hashlib
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path, PurePath, PurePosixPath
from typing import IO, Any, TypeVar
from urllib.parse import urlsplit

import requests
import tenacity

TIMEOUT_S = (15, 120)
TRIES = 5
PAUSE_S = 1.0  # It doubles with each try.
_CHUNK_BYTES = 1 << 18
Answer = TypeVar("Answer")
OnProgress = Callable[[int], None]  # Told how many bytes of the file are there.


class FetchFailed(Exception):
    """A download failed. The message can be shown to the user."""


class Refused(FetchFailed):
    def __init__(self, response: requests.Response) -> None:
        self.status = response.status_code
        causes = {451: "has withdrawn it", 404: "does not have it", 401: "wants a login", 403: "refuses access"}
        super().__init__(f"{_host(response.url)} {causes.get(self.status, 'refused')} (HTTP {self.status})")


class Unreachable(FetchFailed):
    """The host cannot be reached, so its other files are not tried."""


@dataclass(frozen=True)
class Expected:
    size: int | None = None
    md5: str | None = None

    def fault_of(self, path: Path, md5: Callable[[Path], str]) -> str | None:
        if self.size not in (None, size := path.stat().st_size):
            return f"has {size} bytes, not the published {self.size}"
        return "does not have the published MD5 sum" if self.md5 and md5(path) != self.md5.lower() else None


def md5_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()


def _host(url: str | None) -> str:
    return urlsplit(url or "").hostname or "the host"  # The rest of an address may hold a signature.


def _is_transient(error: BaseException) -> bool:
    if isinstance(error, requests.HTTPError) and error.response is not None:
        return error.response.status_code >= 500 or error.response.status_code in (408, 429)
    return isinstance(error, requests.RequestException)


def retry(call: Callable[[], Answer], mark: Callable[[], int] = int, also: tuple[type[Exception], ...] = ()) -> Answer:
    """Tries again after faults that may be temporary. A try that takes `mark` further than before is not counted."""
    furthest, failures = mark(), 0

    def spent(_: tenacity.RetryCallState) -> bool:
        nonlocal furthest, failures
        furthest, failures = (mark(), 0) if mark() > furthest else (furthest, failures + 1)
        return failures >= TRIES

    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception(_is_transient) | tenacity.retry_if_exception_type(also),
        stop=spent,
        wait=lambda _: PAUSE_S * 2**failures,
        reraise=True,
    )
    try:
        return retrying(call)
    except requests.RequestException as error:
        if isinstance(error, requests.HTTPError) and error.response is not None:
            raise Refused(error.response) from None
        host = _host(error.request.url if error.request else None)
        raise Unreachable(f"no whole answer from {host} in {TRIES} tries ({type(error).__name__})") from None


def get(url: str, read: Callable[[requests.Response], Any] = lambda response: response, /, **query: str) -> Any:
    def ask() -> Any:
        response = requests.get(url, query, timeout=TIMEOUT_S)
        response.raise_for_status()
        return read(response)

    return retry(ask)


def get_json(url: str, **query: str) -> Any:
    return get(url, requests.Response.json, **query)


def download(url: Callable[[], str], target: Path, expected: Expected, on_progress: OnProgress) -> None:
    """`url` is called before each try, because a signed address expires."""
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".{target.name}.partial")
    # What was there may be of an older revision, or damaged, so a bad sum gets one try from the start.
    for _ in range(2):
        partial.touch()
        retry(lambda: _continue(url(), partial, expected.size, on_progress), lambda: partial.stat().st_size)
        if not (fault := expected.fault_of(partial, md5_of)):
            partial.replace(target)
            return
        partial.unlink()
    raise FetchFailed(f"what was sent {fault}")


def _continue(url: str, partial: Path, size: int | None, on_progress: OnProgress) -> None:
    have = partial.stat().st_size
    if size is not None and have >= size:
        return
    headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={have}-"} if have else {})
    with requests.get(url, headers=headers, stream=True, timeout=TIMEOUT_S) as response:
        resumed = response.status_code == HTTPStatus.PARTIAL_CONTENT
        stated = response.headers.get("Content-Range", "").removeprefix("bytes").strip(" =")
        misplaced = resumed and not stated.startswith(f"{have}-")
        if misplaced or response.status_code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            partial.write_bytes(b"")
            raise requests.ConnectionError(request=response.request)
        response.raise_for_status()
        with partial.open("ab" if resumed else "wb") as file:
            for chunk in response.iter_content(_CHUNK_BYTES):
                file.write(chunk)
                on_progress(file.tell())
                if size is not None and file.tell() > size:
                    return
        # With no length stated, a cut looks like the end.
        if size is not None and partial.stat().st_size < size and (resumed or "Content-Length" not in response.headers):
            raise requests.ConnectionError(request=response.request)


def is_archive(name: str) -> bool:
    return name.lower().endswith((".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz"))


def unpack(archive: Path, place_of: Callable[[PurePath], Path | None]) -> list[Path]:
    """Returns the paths that the archive has files for. A file that already exists is kept."""
    places: dict[Path, str] = {}
    try:
        for name, member in _members(archive):
            path = PurePosixPath(name.replace("\\", "/"))
            if path.name.startswith(".") or not (place := place_of(path)):
                continue
            if place in places:
                raise FetchFailed(f"{archive} holds both {places[place]} and {name}, and only one can be {place.name}")
            places[place] = name
            if not place.is_file():
                place.parent.mkdir(parents=True, exist_ok=True)
                with (partial := place.with_name(f".{place.name}.partial")).open("wb") as file:
                    shutil.copyfileobj(member, file)
                partial.replace(place)
    except (tarfile.TarError, zipfile.BadZipFile, zlib.error, EOFError) as error:
        archive.unlink()
        raise FetchFailed(
            f"{archive.name} is damaged ({str(error).splitlines()[0]}), and will be fetched anew"
        ) from None
    return list(places)


def _members(archive: Path) -> Iterator[tuple[str, IO[bytes]]]:
    if archive.suffix.lower() == ".zip":
        with zipfile.ZipFile(archive) as zipped:
            yield from ((each.filename, zipped.open(each)) for each in zipped.infolist() if not each.is_dir())
    else:
        with tarfile.open(archive) as tar:
            yield from ((each.name, file) for each in tar if each.isfile() and (file := tar.extractfile(each)))
