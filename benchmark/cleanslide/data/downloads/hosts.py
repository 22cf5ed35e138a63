"""One function for each kind of host. It asks the host what is still needed, and returns a plan to download it."""

import base64
import json
import re
import tempfile
from collections.abc import Callable, Iterator
from fnmatch import fnmatch
from functools import partial
from importlib.util import find_spec
from pathlib import Path, PurePath
from typing import Any
from urllib.parse import quote
from xml.etree import ElementTree

from cleanslide.cache.digests import digest
from cleanslide.cache.store import read_record, write_record
from cleanslide.data.datasets.listing import shortfall
from cleanslide.data.downloads.git_tiles import git_tiles
from cleanslide.data.downloads.part import DownloadPlan, Part, Transfer
from cleanslide.data.downloads.transfer import (
    TIMEOUT_S,
    Answer,
    Expected,
    FetchFailed,
    OnProgress,
    Refused,
    Unreachable,
    download,
    get,
    get_json,
    is_archive,
    retry,
    unpack,
)
from cleanslide.errors import MissingExtra

ARCHIVES = ".archives"


def _require(library: str, part: Part) -> None:
    if not find_spec(library):
        raise MissingExtra.of(f"{part.listing.name}, part '{part.name}'", library, "fetch")


def gdc(part: Part) -> DownloadPlan:
    api = (part.download.api or "https://api.gdc.cancer.gov").rstrip("/")

    def current_id(path: Path) -> str:
        """Finds a file by its name and sum, because GDC's ids have changed between releases."""
        by_name = json.dumps({"op": "=", "content": {"field": "file_name", "value": path.name}})
        hits = get_json(f"{api}/files", filters=by_name, fields="file_id,md5sum", format="json")["data"]["hits"]
        md5 = part.expected(path).md5
        same = [hit["file_id"] for hit in hits if not md5 or hit["md5sum"] == md5.lower()]
        if not same or (len(same) > 1 and not md5):
            raise FetchFailed(f"GDC does not have it by its id, and has {len(same)} files of its name and sum")
        return same[0]

    def get(path: Path, on_progress: OnProgress) -> None:
        def by(file_id: str) -> None:
            download(lambda: f"{api}/data/{file_id}", path, part.expected(path), on_progress)

        try:
            by(part.rows[path].extra.get("gdc_id") or current_id(path))
        except Refused as refusal:
            if refusal.status not in (400, 404):
                raise
            by(current_id(path))

    return DownloadPlan([Transfer(path.name, part.expected(path).size, partial(get, path)) for path in part.missing()])


def drive(part: Part) -> DownloadPlan:
    if not part.missing():
        return DownloadPlan([])
    _require("gdown", part)
    import gdown

    def asking(call: Callable[..., Any], **arguments: Any) -> Any:
        # gdown reports a passing fault of the server as it does a refusal, so both are tried again.
        try:
            ask = partial(call, **arguments, quiet=True, use_cookies=False, timeout=TIMEOUT_S)
            return retry(ask, also=(gdown.DownloadError,))
        except gdown.DownloadError as error:
            raise Unreachable(f"Google Drive: {' '.join(str(error).split())[:200].rstrip('.')}") from None

    def get(path: Path, ids: set[str], _: OnProgress) -> None:
        if len(ids) != 1:
            raise FetchFailed(f"the Drive folder has {len(ids) or 'no'} files of that name")
        path.parent.mkdir(parents=True, exist_ok=True)
        # These downloads are not resumed, because masks are small and gdown gives up if a server ignores a range.
        with tempfile.TemporaryDirectory(prefix=".", dir=path.parent) as folder:
            Path(asking(gdown.download, id=min(ids), output=f"{folder}/file", clobber=True)).replace(path)

    ids: dict[Path, set[str]] = {path: set() for path in part.missing()}
    for file in asking(gdown.download_folder, id=part.download.id, skip_download=True):
        if (place := part.place_of(PurePath(file.path))) in ids:
            ids[place].add(file.id)
    return DownloadPlan([Transfer(path.name, None, partial(get, path, found)) for path, found in ids.items()])


def kaggle(part: Part) -> DownloadPlan:
    """Kaggle's client only logs in and signs the address, because its own download cannot be resumed."""
    if not (part.missing() if part.download.column else shortfall(part.listing)):
        return DownloadPlan([])
    _require("kagglesdk", part)
    from kagglesdk import KaggleClient
    from kagglesdk.datasets.types.dataset_api_service import ApiDownloadDatasetRequest, ApiGetDatasetRequest

    client = KaggleClient(user_agent="cleanslide").datasets.dataset_api_client
    about, wanted = ApiGetDatasetRequest(), ApiDownloadDatasetRequest()
    for request in (about, wanted):
        request.owner_slug, _, request.dataset_slug = part.download.id.partition("/")

    def logged_in(call: Callable[[], Answer]) -> Answer:
        try:
            return retry(call)
        except Refused as refusal:
            raise FetchFailed(f"{refusal}. Accept its terms on kaggle.com, and set KAGGLE_API_TOKEN") from None

    described = logged_in(lambda: client.get_dataset(about))
    wanted.dataset_version_number = described.current_version_number

    def signed() -> tuple[str, Expected]:
        with logged_in(lambda: client.download_dataset(wanted)) as response:
            md5 = re.search(r"md5=([\w+/]+=*)", response.headers.get("x-goog-hash", ""))
            size = int(response.headers.get("Content-Length", 0)) or None
            return response.url, Expected(size, base64.b64decode(md5[1]).hex() if md5 else None)

    def get(on_progress: OnProgress) -> None:
        name = f"{part.name}-{wanted.dataset_version_number}.zip"
        _through_archive(part, name, lambda: signed()[0], signed()[1], on_progress)

    return DownloadPlan(
        [Transfer(part.download.id, described.total_bytes or None, get, described.total_bytes)], described.license_name
    )


def zenodo(part: Part) -> DownloadPlan:
    receipts = part.listing.home / ARCHIVES
    whole = receipts / digest(part.name, part.download.id, part.download.files)
    if _still_there(whole, part) if part.is_whole_record else not part.missing():
        return DownloadPlan([])
    record = get_json(f"{(part.download.api or 'https://zenodo.org/api').rstrip('/')}/records/{part.download.id}")
    files = {
        PurePath(file["key"]).name: file
        for file in record["files"]
        if any(fnmatch(file["key"].lower(), pattern.lower()) for pattern in part.download.files)
    }
    if not files:
        raise FetchFailed(f"the record {part.download.id} has no open file like {', '.join(part.download.files)}")

    def get(name: str, on_progress: OnProgress) -> None:
        file = files[name]
        expected = Expected(file["size"], file["checksum"].removeprefix("md5:"))
        if place := place_of(name):
            download(lambda: file["links"]["self"], place, expected, on_progress)
        else:
            url = file["links"]["self"]
            if places := _through_archive(part, name, lambda: url, expected, on_progress):
                _write_receipt(receipt_of(name), places, part)

    def receipt_of(name: str) -> Path:
        return receipts / digest(files[name]["checksum"], sorted(path.name for path in part.rows))

    def place_of(name: str) -> Path | None:
        return part.folder / name if part.is_whole_record else part.place_of(PurePath(name))

    def needed() -> Iterator[Transfer]:
        for name, file in files.items():
            place = place_of(name)
            if not place.is_file() if place else is_archive(name) and not _still_there(receipt_of(name), part):
                yield Transfer(name, file["size"], partial(get, name))

    if part.is_whole_record:
        _write_receipt(whole, [part.folder / name for name in files], part)
    return DownloadPlan([*needed()], record.get("metadata", {}).get("license", {}).get("id"))


def _through_archive(
    part: Part, name: str, url: Callable[[], str], expected: Expected, on_progress: OnProgress
) -> list[Path]:
    archive = part.listing.home / ARCHIVES / part.name / name
    if not archive.exists():
        download(url, archive, expected, on_progress)
    # An archive with no recognised file is kept, because the card may be at fault and the download was long.
    if places := unpack(archive, part.place_of):
        archive.unlink()
    return places


def _write_receipt(receipt: Path, places: list[Path], part: Part) -> None:
    write_record(receipt, [str(path.relative_to(part.listing.home)) for path in places])


def _still_there(receipt: Path, part: Part) -> bool:
    """A receipt lists the files that a record or an archive gave, so that it is not downloaded again."""
    names = read_record(receipt)
    return names is not None and all((part.listing.home / name).is_file() for name in names)


PAGE_KEYS = 1000


def s3(part: Part) -> DownloadPlan:
    """Reads a public S3 bucket whose keys are the data set's own paths."""
    if not (missing := part.missing()):
        return DownloadPlan([])
    bucket, _, prefix = part.download.id.strip("/").partition("/")
    root = f"{part.download.api.rstrip('/')}/{bucket}" if part.download.api else f"https://{bucket}.s3.amazonaws.com"
    prefix += "/" if prefix else ""
    sizes, sums = dict(_listed(root, prefix)), {}
    for line in get(f"{root}/{quote(prefix + part.download.sums)}").text.splitlines() if part.download.sums else ():
        md5, _, name = line.strip().partition(" ")
        sums[name.lstrip(" *").removeprefix("./")] = md5

    def take(name: str, on_progress: OnProgress) -> None:
        if prefix + name not in sizes:
            raise FetchFailed(f"the bucket {bucket} has no {prefix}{name}")
        expected = Expected(sizes[prefix + name], sums.get(name))
        download(lambda: f"{root}/{quote(prefix + name)}", part.listing.home / name, expected, on_progress)

    names = {path.name: path.relative_to(part.listing.home).as_posix() for path in missing}
    return DownloadPlan([Transfer(file, sizes.get(prefix + name), partial(take, name)) for file, name in names.items()])


def _listed(root: str, prefix: str) -> Iterator[tuple[str, int]]:
    query = {"list-type": "2", "prefix": prefix, "max-keys": str(PAGE_KEYS)}
    while True:
        try:
            page = ElementTree.fromstring(get(f"{root}/", **query).content)
        except ElementTree.ParseError:
            raise FetchFailed("the host's answer is not a bucket's listing") from None
        for item in page.iterfind("{*}Contents"):
            yield item.findtext("{*}Key", ""), int(item.findtext("{*}Size", "0"))
        if not (token := page.findtext("{*}NextContinuationToken")):
            return
        query["continuation-token"] = token


HOSTS: dict[str, Callable[[Part], DownloadPlan]] = {
    "gdc": gdc,
    "drive": drive,
    "kaggle": kaggle,
    "zenodo": zenodo,
    "s3": s3,
    "git": git_tiles,
}
