"""How each host is asked: what it would send, and then for the files."""

import base64
import json
import re
import tempfile
from collections.abc import Callable, Iterator
from fnmatch import fnmatch
from functools import partial
from pathlib import Path, PurePath
from typing import Any

from cleanslide.cache.digests import digest
from cleanslide.cache.store import write_atomically
from cleanslide.fetching.archives import is_archive, unpack
from cleanslide.fetching.bucket import s3
from cleanslide.fetching.part import Part
from cleanslide.fetching.stock import Parcel, Stock
from cleanslide.fetching.transfer import (
    TIMEOUT_S,
    Advance,
    Answer,
    Expected,
    FetchFailed,
    Refused,
    Unreachable,
    download,
    get_json,
    patiently,
)
from cleanslide.slides.listing import shortfall

ARCHIVES = ".archives"


def gdc(part: Part) -> Stock:
    api = (part.download.api or "https://api.gdc.cancer.gov").rstrip("/")

    def current_id(path: Path) -> str:
        """Ids have changed between releases. The name and the sum say that it is the same file."""
        by_name = json.dumps({"op": "=", "content": {"field": "file_name", "value": path.name}})
        hits = get_json(f"{api}/files", filters=by_name, fields="file_id,md5sum", format="json")["data"]["hits"]
        md5 = part.expected(path).md5
        same = [hit["file_id"] for hit in hits if not md5 or hit["md5sum"] == md5.lower()]
        if not same or (len(same) > 1 and not md5):
            raise FetchFailed(f"GDC does not have it by its id, and has {len(same)} files of its name and sum")
        return same[0]

    def get(path: Path, advance: Advance) -> None:
        def by(file_id: str) -> None:
            download(lambda: f"{api}/data/{file_id}", path, part.expected(path), advance)

        try:
            by(part.rows[path].extra.get("gdc_id") or current_id(path))
        except Refused as refusal:
            if refusal.status not in (400, 404):
                raise
            by(current_id(path))

    return Stock([Parcel(path.name, part.expected(path).size, partial(get, path)) for path in part.missing()])


def drive(part: Part) -> Stock:
    import gdown

    def asking(call: Callable[..., Any], **arguments: Any) -> Any:
        # gdown reports a passing fault of the server as it does a refusal, so both are tried again.
        try:
            ask = partial(call, **arguments, quiet=True, use_cookies=False, timeout=TIMEOUT_S)
            return patiently(ask, also=(gdown.DownloadError,))
        except gdown.DownloadError as error:
            raise Unreachable(f"Google Drive: {' '.join(str(error).split())[:200].rstrip('.')}") from None

    def get(path: Path, ids: set[str], _: Advance) -> None:
        if len(ids) != 1:
            raise FetchFailed(f"the Drive folder has {len(ids) or 'no'} files of that name")
        path.parent.mkdir(parents=True, exist_ok=True)
        # Not resumed: masks are small, and gdown stops for good where a server ignores a range.
        with tempfile.TemporaryDirectory(prefix=".", dir=path.parent) as folder:
            Path(asking(gdown.download, id=min(ids), output=f"{folder}/file", clobber=True)).replace(path)

    ids: dict[Path, set[str]] = {path: set() for path in part.missing()}
    for file in asking(gdown.download_folder, id=part.download.id, skip_download=True) if ids else ():
        if (place := part.place_of(PurePath(file.path))) in ids:
            ids[place].add(file.id)
    return Stock([Parcel(path.name, None, partial(get, path, found)) for path, found in ids.items()])


def kaggle(part: Part) -> Stock:
    """Kaggle's client logs in and signs the address. Its own download does not go on after a cut."""
    from kagglesdk import KaggleClient
    from kagglesdk.datasets.types.dataset_api_service import ApiDownloadDatasetRequest, ApiGetDatasetRequest

    if not (part.missing() if part.download.column else shortfall(part.listing)):
        return Stock([])
    client = KaggleClient(user_agent="cleanslide").datasets.dataset_api_client
    about, wanted = ApiGetDatasetRequest(), ApiDownloadDatasetRequest()
    for request in (about, wanted):
        request.owner_slug, _, request.dataset_slug = part.download.id.partition("/")

    def logged_in(call: Callable[[], Answer]) -> Answer:
        try:
            return patiently(call)
        except Refused as refusal:
            raise FetchFailed(f"{refusal}. Accept its terms on kaggle.com, and set KAGGLE_API_TOKEN") from None

    described = logged_in(lambda: client.get_dataset(about))
    wanted.dataset_version_number = described.current_version_number

    def signed() -> tuple[str, Expected]:
        with logged_in(lambda: client.download_dataset(wanted)) as response:
            md5 = re.search(r"md5=([\w+/]+=*)", response.headers.get("x-goog-hash", ""))
            size = int(response.headers.get("Content-Length", 0)) or None
            return response.url, Expected(size, base64.b64decode(md5[1]).hex() if md5 else None)

    def get(advance: Advance) -> None:
        name = f"{part.name}-{wanted.dataset_version_number}.zip"
        _through_archive(part, name, lambda: signed()[0], signed()[1], advance)

    return Stock(
        [Parcel(part.download.id, described.total_bytes or None, get, described.total_bytes)], described.license_name
    )


def zenodo(part: Part) -> Stock:
    receipts = part.listing.home / ARCHIVES
    whole = receipts / digest(part.name, part.download.id, part.download.files)
    if _still_there(whole, part) if part.is_whole_record else not part.missing():
        return Stock([])
    record = get_json(f"{(part.download.api or 'https://zenodo.org/api').rstrip('/')}/records/{part.download.id}")
    files = {
        PurePath(file["key"]).name: file
        for file in record["files"]
        if any(fnmatch(file["key"].lower(), pattern.lower()) for pattern in part.download.files)
    }
    if not files:
        raise FetchFailed(f"the record {part.download.id} has no open file like {', '.join(part.download.files)}")

    def get(name: str, advance: Advance) -> None:
        file = files[name]
        expected = Expected(file["size"], file["checksum"].removeprefix("md5:"))
        if place := place_of(name):
            download(lambda: file["links"]["self"], place, expected, advance)
        else:
            url = file["links"]["self"]
            if places := _through_archive(part, name, lambda: url, expected, advance):
                _write_receipt(receipt_of(name), places, part)

    def receipt_of(name: str) -> Path:
        return receipts / digest(files[name]["checksum"], sorted(path.name for path in part.rows))

    def place_of(name: str) -> Path | None:
        return part.folder / name if part.is_whole_record else part.place_of(PurePath(name))

    def needed() -> Iterator[Parcel]:
        for name, file in files.items():
            place = place_of(name)
            if not place.is_file() if place else is_archive(name) and not _still_there(receipt_of(name), part):
                yield Parcel(name, file["size"], partial(get, name))

    if part.is_whole_record:
        _write_receipt(whole, [part.folder / name for name in files], part)
    return Stock([*needed()], record.get("metadata", {}).get("license", {}).get("id"))


def _through_archive(part: Part, name: str, url: Callable[[], str], expected: Expected, advance: Advance) -> list[Path]:
    archive = part.listing.home / ARCHIVES / part.name / name
    if not archive.exists():
        download(url, archive, expected, advance)
    # One in which nothing was recognised is kept: the card may be at fault, and the download was long.
    if places := unpack(archive, part.place_of):
        archive.unlink()
    return places


def _write_receipt(receipt: Path, places: list[Path], part: Part) -> None:
    write_atomically(receipt, json.dumps([str(path.relative_to(part.listing.home)) for path in places]).encode())


def _still_there(receipt: Path, part: Part) -> bool:
    """A receipt lists what a record or an archive gave, so that neither is asked for again."""
    return receipt.exists() and all((part.listing.home / name).is_file() for name in json.loads(receipt.read_bytes()))


HOSTS: dict[str, Callable[[Part], Stock]] = {"gdc": gdc, "drive": drive, "kaggle": kaggle, "zenodo": zenodo, "s3": s3}
