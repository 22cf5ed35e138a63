"""Reads slides.csv as people type it and spreadsheets save it."""

import csv
import difflib
import io
import re
from dataclasses import dataclass, field
from pathlib import Path

from cleanslide.errors import BadInput, Problems
from cleanslide.userfiles import home_expanded, read_text

COLUMNS = ("slide", "annotation", "tissue", "fold", "case", "mpp")
MAX_BYTES = 20_000_000
MPP_RANGE = (0.02, 64.0)


@dataclass(frozen=True)
class Row:
    place: str  # The file and line, for messages.
    slide: Path
    labelled: bool
    annotation: Path | None  # None in a labelled row means clean.
    tissue: Path | None
    fold: str
    case: str
    mpp: float | None
    extra: dict[str, str] = field(default_factory=dict)


def read_slide_list(path: Path, problems: Problems) -> list[Row]:
    """The rows that could be read. What is wrong with the others goes to `problems`."""
    if path.stat().st_size > MAX_BYTES:
        raise BadInput(f"{path}: larger than {MAX_BYTES // 10**6} MB, the limit for a slide list.")
    header, lines = _split(path)
    _check_header(path, header)
    spellings: dict[tuple[str, str], str] = {}
    rows = []
    for number, cells in lines:
        place = f"{path}, line {number}"
        if any(cells[len(header) :]):
            problems.add(f"{place}: more cells than the header has. Put quotes around a value that holds a separator.")
            continue
        values = dict(zip(header, cells, strict=False))
        for column in ("fold", "case"):
            # F1 and f1 are one fold, and so are 1 and a spreadsheet's 1.0.
            label = re.sub(r"^(\d+)[.,]0+$", r"\1", values.get(column, ""))
            values[column] = spellings.setdefault((column, label.casefold()), label)
        with problems.gather():
            rows.append(_row(place, path.parent, values))
    if not lines:
        raise BadInput(f"{path}: lists no slides under its header.")
    return rows


def _split(path: Path) -> tuple[list[str], list[tuple[int, list[str]]]]:
    """The header is the first line with a cell `slide`, and the separator is the one that gives it that cell."""
    text = read_text(path)
    readings = []
    for separator in ",;\t|":
        reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
        lines, broken_at = [], None
        try:
            for cells in reader:
                lines.append((reader.line_num, [cell.strip() for cell in cells]))
        except csv.Error:
            broken_at = lines[-1][0] + 1 if lines else 1
        lines = [(number, cells) for number, cells in lines if any(cells)]
        for index, (number, cells) in enumerate(lines):
            header = [cell.lower() for cell in cells]
            if "slide" in header:
                body = [line for line in lines[index + 1 :] if line[1] != cells]
                readings.append((number, header, body, broken_at))
                break
    if not readings:
        raise BadInput(f"{path}: no header with a column 'slide'. The columns are {', '.join(COLUMNS)}.")
    _, header, body, broken_at = min(readings, key=lambda reading: reading[0])
    if broken_at:
        raise BadInput(f"{path}, line {broken_at}: a quote is not closed, or has text after it. Remove or double it.")
    return header, body


def _check_header(path: Path, header: list[str]) -> None:
    # A misspelt `case` or `mpp` that was passed over would change the numbers without a word.
    problems = Problems()
    absent = [column for column in COLUMNS if column not in header]
    for name in header:
        if name in COLUMNS:
            if header.count(name) > 1:
                problems.add(f"{path}: two columns are named '{name}'. Keep one.")
            continue
        first_word = re.split(r"[\W_]", name)[0]
        first_word = "case" if first_word.startswith(("patient", "subject", "caseid")) else first_word
        for meant in difflib.get_close_matches(first_word, absent, n=1, cutoff=0.8):
            problems.add(f"{path}: is the column '{name}' meant to be '{meant}'? Name it so, or less like it.")
    problems.raise_any()


def _row(place: str, folder: Path, values: dict[str, str]) -> Row:
    slide, annotation, tissue, fold, case, mpp = (values.get(column, "") for column in COLUMNS)

    def path(name: str) -> Path:
        return folder / home_expanded(name.replace("\\", "/"))

    if not slide:
        raise BadInput(f"{place}: the column 'slide' is empty.")
    return Row(
        place=place,
        slide=path(slide),
        labelled=bool(annotation),
        annotation=path(annotation) if annotation.lower() not in ("", "clean") else None,
        tissue=path(tissue) if tissue else None,
        fold=fold,
        case=case,
        mpp=_mpp(place, mpp) if mpp else None,
        extra={name: value for name, value in values.items() if name not in COLUMNS},
    )


def _mpp(place: str, text: str) -> float:
    low, high = MPP_RANGE
    try:
        if low <= (mpp := float(text.replace(",", "."))) <= high:
            return mpp
    except ValueError:
        pass
    raise BadInput(f"{place}: mpp is '{text}'. Give µm per pixel as a number from {low:g} to {high:g}, such as 0.5.")
