"""Reads slides.csv as people type it and spreadsheets save it."""

import difflib
import re
from dataclasses import dataclass, field
from pathlib import Path

from cleanslide.data.datasets.csv_table import read_table
from cleanslide.errors import BadInput, Problems
from cleanslide.userfiles import expand_home

COLUMNS = ("slide", "annotation", "tissue", "fold", "case", "mpp")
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
    grandqc: Path | None = None
    extra: dict[str, str] = field(default_factory=dict)

    def files(self) -> list[Path]:
        """Returns the files that must exist."""
        return [path for path in (self.slide, self.annotation, self.tissue) if path]


def read_slide_list(path: Path, home: Path, problems: Problems) -> list[Row]:
    """Returns the rows that could be read, with paths relative to `home`. Faults are added to `problems`."""
    table = read_table(path, (*COLUMNS, "grandqc"))
    _check_header(path, table.header)
    spellings: dict[tuple[str, str], str] = {}
    rows = []
    for place, values in table.records(problems):
        for column in ("fold", "case"):
            # F1 and f1 are one fold, and so are 1 and a spreadsheet's 1.0.
            label = re.sub(r"^(\d+)[.,]0+$", r"\1", values.get(column, ""))
            values[column] = spellings.setdefault((column, label.casefold()), label)
        with problems.gather():
            rows.append(_row(place, home, values))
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


def _row(place: str, folder: Path, values: dict[str, str]) -> Row:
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
