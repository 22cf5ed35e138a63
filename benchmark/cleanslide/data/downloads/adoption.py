"""Links to files that the user already has. Nothing is copied, moved or changed."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from cleanslide.data.downloads.part import Part
from cleanslide.errors import BadInput, Problems, shorten_list
from cleanslide.execution.plan import Progress
from cleanslide.userfiles import walk


def adopt(folder: Path, parts: Sequence[Part], progress: Progress, problems: Problems) -> tuple[int, list[str]]:
    """Returns how many files were linked, and notes on where those with no published sum came from."""
    if not folder.is_dir():
        raise BadInput(f"--from {folder}: not a folder. Unpack an archive first.")
    found: dict[Path, tuple[Part, set[Path]]] = {}
    for file in (parent / name for parent, _, names in walk(folder.absolute()) for name in names):
        # Such folders hold images that are named as the masks are.
        others = re.search(
            "thumb|preview|overlay|tissue|predict", str(file.parent.relative_to(folder.absolute())), re.I
        )
        for part in (part for part in parts if not (others and part.download.column == "annotation")):
            if (place := part.place_of(file)) and file.is_file() and not place.is_file():
                found.setdefault(place, (part, set()))[1].add(file.resolve())
    linked, origins = 0, defaultdict(set)
    for number, (place, (part, files)) in enumerate(found.items()):
        progress("Checking files", number, len(found))
        with problems.gather():
            file = _the_one(part, place, sorted(files))
            place.parent.mkdir(parents=True, exist_ok=True)
            place.unlink(missing_ok=True)  # A link to a file that has gone.
            place.symlink_to(file)
            linked += 1
            if not part.expected(place).md5:
                origins[part.name].add(str(file.parent))
        progress("Checking files", number + 1, len(found))
    return linked, [
        f"{name}: taken by name alone, from {shorten_list(sorted(places))}." for name, places in origins.items()
    ]


def _the_one(part: Part, place: Path, files: Sequence[Path]) -> Path:
    faults = {file: part.fault_of(file, place) for file in files}
    sound = [file for file, fault in faults.items() if not fault]
    if not sound:
        raise BadInput(f"{files[0]}: {faults[files[0]]}, so it was not taken.")
    if len(sound) > 1 and len({part.cache.content_digest([file]) for file in sound}) > 1:
        raise BadInput(f"{' and '.join(map(str, sound))}: have one name, but differ. Give --from a folder with one.")
    return sound[0]
