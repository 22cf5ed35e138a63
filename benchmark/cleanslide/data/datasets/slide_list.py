"""Reads and writes slides.csv and other tables about slides, as people type them and spreadsheets save them."""

import csv
import difflib
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from cleanslide.errors import BadInput, Problems
from cleanslide.userfiles import check_size, expand_home, read_text

MAX_BYTES = 20_000_000
COLUMNS = ("slide", "annotation", "tissue", "fold", "case", "mpp")
MPP_RANGE = (0.02, 64.0)


@dataclass(frozen=True)
class CsvTable:
    path: Path
    header: list[str]  # In lower case.
    lines: list[tuple[int, list[str]]]

    def records(self, problems: Problems) -> Iterator[tuple[str, dict[str, str]]]:
        """Yields each line's place, for messages, and its cells by column."""
        for number, cells in self.lines:
            place = f"{self.path}, line {number}"
            if any(cells[len(self.header) :]):
                problems.add(
                    f"{place}: more cells than the header has. Put quotes around a value that holds a separator."
                )
            else:
                yield place, dict(zip(self.header, cells, strict=False))


def read_table(path: Path, columns: Sequence[str]) -> CsvTable:
    """The header is the first line with a cell `slide`, and the separator is the one that gives it that cell."""
    check_size(path, MAX_BYTES, "a table")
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
        raise BadInput(f"{path}: no header with a column 'slide'. The columns are {', '.join(columns)}.")
    _, header, body, broken_at = min(readings, key=lambda reading: reading[0])
    if broken_at:
        raise BadInput(f"{path}, line {broken_at}: a quote is not closed, or has text after it. Remove or double it.")
    if twice := [name for name in columns if header.count(name) > 1]:
        raise BadInput(*(f"{path}: two columns are named '{name}'. Keep one." for name in twice))
    return CsvTable(path, header, body)


def table_line(cells: Iterable[str], guard: str = "./") -> str:
    """Puts `guard` before a cell that a spreadsheet would run as a formula. The default leaves a path valid."""
    text = io.StringIO()
    csv.writer(text).writerow(guard + cell if cell.startswith((*"=+-@ \t\r\n",)) else cell for cell in cells)
    return text.getvalue().removesuffix("\r\n") + "\n"


def table_bytes(rows: Sequence[dict[str, str]], guard: str = "./") -> bytes:
    text = "".join(table_line(cells, guard) for cells in (rows[0], *(row.values() for row in rows)))
    return text.encode("utf-8" if text.isascii() else "utf-8-sig", "replace")  # Spreadsheets know UTF-8 by its mark.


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
    grandqc: Path | None = None
    extra: dict[str, str] = field(default_factory=dict)
    strength_map: Path | None = None  # For an injected copy.

    def files(self) -> list[Path]:
        """Returns the files that must exist."""
        return [path for path in (self.slide, self.annotation, self.tissue, self.strength_map) if path]


def read_slide_list(path: Path, home: Path, problems: Problems) -> list[Row]:
    """Returns the rows that could be read, with paths relative to `home`. Faults are added to `problems`."""
    table = read_table(path, (*COLUMNS, "grandqc", "strength_map"))
    _check_header(path, table.header)
    spellings: dict[tuple[str, str], str] = {}
    rows = []
    for place, values in table.records(problems):
        for column in ("fold", "case"):
            # F1 and f1 are one fold, and so are 1 and a spreadsheet's 1.0.
            label = re.sub(r"^(\d+)[.,]0+$", r"\1", values.get(column, ""))
            values[column] = spellings.setdefault((column, label.casefold()), label)
        with problems.gather():
            rows.append(read_row(place, home, values))
    if not table.lines:
        raise BadInput(f"{path}: lists no slides under its header.")
    return rows


def _check_header(path: Path, header: list[str]) -> None:
    # Ignoring a misspelt `case` or `mpp` would silently change the numbers.
    problems = Problems()
    absent = [column for column in COLUMNS if column not in header]
    for name in header:
        if name in COLUMNS:
            continue
        first_word = re.split(r"[\W_]", name)[0]
        first_word = "case" if first_word.startswith(("patient", "subject", "caseid")) else first_word
        for meant in difflib.get_close_matches(first_word, absent, n=1, cutoff=0.8):
            problems.add(f"{path}: {misspelt_column(name, meant)}")
    problems.raise_any()


def read_row(place: str, folder: Path, values: dict[str, str]) -> Row:
    slide, annotation, tissue, fold, case, mpp = (values.get(column, "") for column in COLUMNS)

    def path(name: str) -> Path:
        if "\0" in name:
            raise BadInput(f"{place}: a path holds a null character. Save the file as 'CSV UTF-8'.")
        return folder / expand_home(name.replace("\\", "/"))

    if not slide:
        raise BadInput(f"{place}: the column 'slide' is empty.")
    return Row(
        place=place,
        slide=path(slide),
        labelled=bool(annotation),
        annotation=path(annotation) if annotation.lower() not in ("", "clean", "normal") else None,
        tissue=path(tissue) if tissue else None,
        fold=fold,
        case=case,
        mpp=_mpp(place, mpp) if mpp else None,
        grandqc=path(values["grandqc"]) if values.get("grandqc") else None,
        extra={name: value for name, value in values.items() if name not in COLUMNS},
        strength_map=path(values["strength_map"]) if values.get("strength_map") else None,
    )


def _mpp(place: str, text: str) -> float:
    low, high = MPP_RANGE
    try:
        if low <= (mpp := float(text.replace(",", "."))) <= high:
            return mpp
    except ValueError:
        pass
    raise BadInput(f"{place}: mpp is '{text}'. Give µm per pixel as a number from {low:g} to {high:g}, such as 0.5.")


def misspelt_column(name: str, meant: str) -> str:
    return f"is the column '{name}' meant to be '{meant}'? If so, rename it. If not, give it a less similar name."
