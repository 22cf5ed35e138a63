"""Reads and writes CSV tables about slides, as people type them and spreadsheets save them."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from cleanslide.errors import BadInput, Problems
from cleanslide.userfiles import check_size, read_text

MAX_BYTES = 20_000_000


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
