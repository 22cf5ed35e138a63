"""Finds the slides and annotations in a folder by their names, and drafts slides.csv. Doubtful files are reported."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from openslide import OpenSlide

from cleanslide.data.annotations.truth import SHAPE_SUFFIXES
from cleanslide.data.datasets.listing import LIST_FILE, plain_name, tcga_case
from cleanslide.data.datasets.slide_list import table_bytes
from cleanslide.data.slides.slide import describe_slide
from cleanslide.errors import BadInput, Problems, shorten_list
from cleanslide.outputs import LEDGER, OutputFolder, has_our_header, write_atomically
from cleanslide.userfiles import as_bad_input, walk

MAX_FILES = 200_000

_SCANS = (".svs", ".ndpi", ".mrxs", ".scn", ".vms", ".vmu", ".bif", ".svslide", ".czi", ".avs", ".dcm", ".szi")
_IMAGES = (".tif", ".tiff", ".png", ".jpg", ".jpeg")
_MARKS = {"mask", "annotation", "annot", "label", "gt", "truth", "groundtruth", "artifact", "artefact"}
_MARKS |= {"xml", "geojson"}
_PICTURES = {"thumb", "thumbnail", "preview", "macro", "overlay", "overview"}
_HARMLESS = {"manual", "asap", "qupath", "export", "png", "data"}
_COLUMNS = ("annotation", "tissue", "grandqc")
_SKIPPED = "other"


@dataclass(frozen=True)
class DraftList:
    path: Path
    slides: int
    labelled: int
    notes: list[str]

    def __str__(self) -> str:
        return "\n".join(
            [f"Wrote {self.path}. Slides: {self.slides}. With an annotation: {self.labelled}.", *self.notes]
        )


def slides_in(folder: Path) -> tuple[list[Path], list[Path]]:
    """Returns a folder's slides, in any format that OpenSlide knows, and the other files apart from annotations."""
    every = sorted(_files(folder, any_suffix=True))
    known = [file for file in every if file.suffix.lower() in (*_SCANS, *_IMAGES, *SHAPE_SUFFIXES)]
    odd = [file for file in set(every).difference(known) if file.is_file() and OpenSlide.detect_format(file)]
    slides = sorted([*_classify(known, folder)[0], *odd])
    return slides, sorted(
        file for file in set(every) - set(slides) if file.suffix.lower() not in (*SHAPE_SUFFIXES, ".dcm")
    )


def _classify(files: list[Path], folder: Path) -> tuple[list[Path], dict[Path, tuple[Path | None, str]]]:
    """Returns the slides, and for each file that belongs to one, that slide and the file's column."""
    slides = _one_a_series([file for file in files if file.suffix.lower() not in SHAPE_SUFFIXES])
    # A file that is named after a slide is no slide itself.
    candidates = [file for file in slides if file.suffix.lower() in _SCANS or not _role(_folder_words(file, folder))]
    # But an image in `artifacts/` with shapes of its own, and no slide to belong to, is one.
    outlined = {file.with_suffix("") for file in files if file.suffix.lower() in SHAPE_SUFFIXES}
    taken = {slide.stem for slide in candidates}
    candidates = sorted(
        {*candidates, *(each for each in slides if each.with_suffix("") in outlined and each.stem not in taken)}
    )
    by_name = defaultdict(list)
    for slide in candidates:
        for name in (slide.stem, slide.name):
            by_name[plain_name(name)].append(slide)
    owned = {file: found for file in files if (found := _owner(file, by_name, folder))}
    slides = [slide for slide in candidates if slide not in owned and not _is_stray(slide)]
    return slides, owned


def draft_list(folder: Path) -> DraftList:
    slides, owned = _classify(files := sorted(_files(folder)), folder)
    if not slides:
        raise BadInput(f"{folder}: has neither {LIST_FILE} nor any slide ({', '.join((*_SCANS, *_IMAGES))}).")
    claims = defaultdict(list)
    for file, (owner, role) in owned.items():
        claims[owner, role].append(file)

    def listed(file: Path) -> str:
        return file.relative_to(folder).as_posix()

    rows, notes, used = [], [], set(slides)
    for slide in slides:
        row = {"slide": listed(slide)} | dict.fromkeys(_COLUMNS, "") | {"case": tcga_case(slide), "mpp": ""}
        for column in _COLUMNS:
            used.update(named := claims[slide, column])
            if len(named) == 1:
                row[column] = listed(named[0])
            elif named:
                notes.append(f"{listed(slide)} could have {' or '.join(map(listed, named))} as its {column}. Give one.")
        rows.append(row)
    kept = [column for column in rows[0] if column not in ("tissue", "grandqc") or any(row[column] for row in rows)]
    with as_bad_input(path := folder / LIST_FILE):
        write_atomically(path, table_bytes([{column: row[column] for column in kept} for row in rows]))
    if unlabelled := [row["slide"] for row in rows if not row["annotation"]]:
        notes.append(
            f"Not labelled: {shorten_list(unlabelled)}. Write 'clean' for those that you checked and found clean."
        )
    if unused := [listed(file) for file in files if file not in used and file.suffix.lower() != ".dcm"]:
        notes.append(f"These files are neither slides nor clearly annotations: {shorten_list(unused)}.")
    if not all(row["case"] for row in rows):
        notes.append("Fill in 'case' where slides share a patient, so that they stay in one fold.")
    notes.append("Check the list, and run the command again for a report on each slide.")
    return DraftList(path, len(rows), len(rows) - len(unlabelled), notes)


def _files(folder: Path, any_suffix: bool = False) -> Iterator[Path]:
    count, outputs = 0, set[Path]()
    for parent, folders, names in walk(folder):
        if (parent / LEDGER).exists() and not (parent / LEDGER).stat().st_size:
            folders.clear()
            continue
        if (count := count + len(names)) > MAX_FILES:
            raise BadInput(f"{folder}: holds over {MAX_FILES:,} files. Give the folder of one cohort.")
        outputs.update(parent / name for name in OutputFolder(parent).recorded)
        folders[:] = [name for name in folders if f"{name}.mrxs" not in names]
        # A VMS slide keeps its pixels in JPEG files that are named after it.
        indexes = tuple(name[:-4] for name in names if name.lower().endswith((".vms", ".vmu")))
        for name in names:
            companion, path = name.startswith(indexes) and name.lower().endswith(".jpg"), parent / name
            wanted = not companion and (any_suffix or name.lower().endswith((*_SCANS, *_IMAGES, *SHAPE_SUFFIXES)))
            if wanted and path not in outputs and not (path.is_file() and has_our_header(path)):
                yield path


def _one_a_series(files: Sequence[Path]) -> list[Path]:
    def series(file: Path) -> object:
        with Problems().gather():  # A file that does not open is listed, and the report says why.
            if file.suffix.lower() == ".dcm":
                return describe_slide(file, 1.0, "nearest").series or file
        return file

    return sorted({series(file): file for file in reversed(files)}.values())


def _words(text: str) -> set[str]:
    return {word.removesuffix("s") for word in re.split(r"[\W_]+", text.casefold()) if word}


def _folder_words(file: Path, folder: Path) -> set[str]:
    """Returns the words in the names of a file's folders. A folder such as `artifact_slides` gives none."""
    named = (_words(name) for name in file.relative_to(folder).parts[:-1])
    holds = (words for words in named if not words & {"slide", "image", "scan", "wsi", "case", "cohort"})
    return set[str]().union(*holds)


def _role(words: set[str]) -> str | None:
    if words & _PICTURES:
        return _SKIPPED
    if words >= {"mask", "qc"}:
        return "grandqc"
    if "tissue" in words and words <= _MARKS | _HARMLESS | {"tissue"}:
        return "tissue"
    return "annotation" if words & _MARKS else None


def _is_stray(file: Path) -> bool:
    """Whether a file is named like a mask, although its slide is missing."""
    last = _words(re.split(r"[\W_]+", file.stem)[-1])
    return file.suffix.lower() not in _SCANS and bool(last & (_PICTURES | {"mask", "annotation", "label", "gt"}))


def _owner(file: Path, by_name: dict[str, list[Path]], folder: Path) -> tuple[Path | None, str] | None:
    """Returns the slide that a file is named after, if any, and the file's column."""
    if file.suffix.lower() in _SCANS:
        return None
    stem = plain_name(file.stem)
    for end in sorted({len(stem), *(found.start() for found in re.finditer(r"[\W_]", stem))}, reverse=True):
        rest = _words(stem[end:])
        owners = [slide for slide in by_name.get(stem[:end], ()) if slide != file]
        if not rest and file in by_name.get(stem, ()) and file.suffix.lower() in _IMAGES:
            # Of two images with one name, only a PNG beside a scan is taken for a mask.
            owners = [slide for slide in owners if _rank(slide) < _rank(file)]
        if not owners:
            continue
        if rest - _MARKS - {"tissue", "manual"}:
            # Such as HistoQC's a.svs_mask_use.png. But a_2.png is another slide.
            if stem[:end] == plain_name(owners[0].name) or rest & (_PICTURES | _MARKS):
                return None, _SKIPPED
            continue
        owner = _nearest(owners, file)
        return owner, _column_of(file, rest, owner, folder) if owner else _SKIPPED
    return None


def _column_of(file: Path, suffixes: set[str], slide: Path, folder: Path) -> str:
    """Only a file that is clearly a person's annotation counts as truth. `predictions/a.png` does not."""
    own = _words(" ".join(slide.relative_to(folder).parts))
    words = suffixes | _words(" ".join(file.relative_to(folder).parts[:-1])) - own
    if (role := _role(words)) == "grandqc":
        return role
    model_made = plain_name(file.stem).endswith(f"{slide.suffix.lower()}_mask")
    photograph = file.suffix.lower() in (".jpg", ".jpeg") or ("label" in suffixes and file.suffix.lower() in _IMAGES)
    if model_made or photograph or words - _MARKS - _HARMLESS - {"tissue"}:
        return _SKIPPED
    return "tissue" if "tissue" in words else "annotation"


def _rank(file: Path) -> int:
    return 0 if file.suffix.lower() in _SCANS else 1 if file.suffix.lower() in (".tif", ".tiff") else 2


def _nearest(slides: Sequence[Path], file: Path) -> Path | None:
    """Of several slides with one name, returns the one that shares the most folder names with the file."""
    shared = [len({*slide.parts[:-1]} & {*file.parts[:-1]}) for slide in slides]
    return slides[shared.index(max(shared))] if shared.count(max(shared)) == 1 else None
