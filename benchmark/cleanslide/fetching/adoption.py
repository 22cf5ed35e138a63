"""Links to files that the user already has. Nothing is copied, moved or changed."""

from collections.abc import Sequence
from pathlib import Path

from cleanslide.errors import BadInput, Problems
from cleanslide.fetching.part import Part
from cleanslide.runs.plan import Progress
from cleanslide.userfiles import walk


def adopt(folder: Path, parts: Sequence[Part], progress: Progress, problems: Problems) -> int:
    """Returns how many files were linked."""
    if not folder.is_dir():
        raise BadInput(f"--from {folder}: not a folder. Unpack an archive first.")
    found: dict[Path, tuple[Part, set[Path]]] = {}
    for file in (parent / name for parent, _, names in walk(folder.absolute()) for name in names):
        for part in parts:
            if (place := part.place_of(file)) and file.is_file() and not place.is_file():
                found.setdefault(place, (part, set()))[1].add(file.resolve())
    linked = 0
    for number, (place, (part, files)) in enumerate(found.items()):
        progress("Checking files", number, len(found))
        with problems.gather():
            file = _the_one(part, place, sorted(files))
            place.parent.mkdir(parents=True, exist_ok=True)
            place.unlink(missing_ok=True)  # A link to a file that has gone.
            place.symlink_to(file)
            linked += 1
        progress("Checking files", number + 1, len(found))
    return linked


def _the_one(part: Part, place: Path, files: Sequence[Path]) -> Path:
    faults = {file: part.fault_of(file, place) for file in files}
    sound = [file for file, fault in faults.items() if not fault]
    if not sound:
        raise BadInput(f"{files[0]}: {faults[files[0]]}, so it was not taken.")
    if len(sound) > 1 and len({part.cache.content_digest([file]) for file in sound}) > 1:
        raise BadInput(f"{' and '.join(map(str, sound))}: have one name, but differ. Give --from a folder with one.")
    return sound[0]
