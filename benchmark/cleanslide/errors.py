"""The errors that callers see, and helpers for their messages."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path


class BadInput(Exception):
    """The caller's files or options are at fault. Each problem names the file, the cause and the fix."""

    def __init__(self, *problems: str) -> None:
        super().__init__(*problems)
        self.problems = problems

    def __str__(self) -> str:
        return "\n".join(self.problems)


class BadManifest(BadInput):
    """A detector's own files are at fault."""


class WeightsUnavailable(BadInput):
    """A detector's weights could not be downloaded."""


class DetectorFailed(Exception):
    """A detector raised, hung, died or broke the contract."""


class WrongShape(DetectorFailed):
    """A detector returned a shape that the contract does not allow."""


class NotFinite(DetectorFailed):
    """A detector returned NaN or infinity."""


class TaskFailed(Exception):
    """The harness could not finish its own work, for example because the disk is full."""


def shorten_list(names: Sequence[str], shown: int = 8) -> str:
    return ", ".join(names[:shown]) + (f" and {len(names) - shown} more" if names[shown:] else "")


class Problems:
    """Collects bad input from many checks, so that the caller learns of all of it at once."""

    def __init__(self) -> None:
        self.found: list[str] = []

    def add(self, problem: str) -> None:
        self.found.append(problem)

    @contextmanager
    def gather(self) -> Iterator[None]:
        try:
            yield
        except BadInput as error:
            self.found.extend(error.problems)

    def raise_any(self) -> None:
        if self.found:
            raise BadInput(*dict.fromkeys(self.found))


def log_tail(path: Path) -> str:
    with path.open("rb") as log:
        log.seek(max(0, log.seek(0, os.SEEK_END) - _LOG_BYTES))
        lines = log.read().decode(errors="replace").splitlines()[-_LOG_LINES:]
    # The reader's terminal would obey escape sequences, so they are removed.
    text = "".join("\n  | " + re.sub(r"\x1b\[[0-9;]*m|[\x00-\x08\x0b-\x1f\x7f-\x9f]", "", line) for line in lines)
    return f"The end of its log:{text}" if text else "Its log is empty."


class MissingExtra(BadInput):
    """A library from one of cleanslide's optional extras is not installed."""

    @classmethod
    def of(cls, needed_by: object, library: str, extra: str) -> "MissingExtra":
        return cls(
            f'{needed_by}: needs {library}, which is not installed. In your clone, run: pip install ".[{extra}]"'
        )


_LOG_BYTES, _LOG_LINES = 4000, 25
