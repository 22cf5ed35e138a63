"""Takes chosen files out of a ZIP or tar archive. A member's own name never decides where it is written."""

import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path, PurePath, PurePosixPath
from typing import IO

from cleanslide.data.downloads.transfer import FetchFailed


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
