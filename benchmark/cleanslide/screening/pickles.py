"""Tells a pickle, without loading it."""

import zipfile
from pathlib import Path


def is_pickle(file: Path) -> bool:
    """Also one inside what `torch.save` or NumPy wrote."""
    if zipfile.is_zipfile(file):
        with zipfile.ZipFile(file) as archive:
            return any(
                name.endswith(".pkl") or _holds_objects(archive.open(name).read(256)) for name in archive.namelist()
            )
    with file.open("rb") as opened:
        start = opened.read(256)
        opened.seek(-min(1, len(start)), 2)
        ends_as_one = opened.read() == b"."
    return _holds_objects(start) or (start[:1] == b"\x80" and start[1:2] in b"\x02\x03\x04\x05" and ends_as_one)


def _holds_objects(start: bytes) -> bool:
    return start.startswith(b"\x93NUMPY") and b"'|O'" in start
