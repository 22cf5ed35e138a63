"""What can go wrong, as the caller sees it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager


class BadInput(Exception):
    """The caller's files or options are at fault. Each problem names the file, the cause and the fix."""

    def __init__(self, *problems: str) -> None:
        super().__init__(*problems)
        self.problems = problems

    def __str__(self) -> str:
        return "\n".join(self.problems)


class BadManifest(BadInput):
    """The fault is in a detector's own files."""


class WeightsUnavailable(BadInput):
    """A detector's weights could not be downloaded."""


class DetectorFailed(Exception):
    """A detector raised, hung, died or broke the contract."""


class WrongShape(DetectorFailed):
    """Its answer had a shape that the contract does not allow."""


class NotFinite(DetectorFailed):
    """Its answer held NaN or infinity."""


class TaskFailed(Exception):
    """The harness's own work stopped, as when the disk is full."""


def some(names: Sequence[str], shown: int = 8) -> str:
    return ", ".join(names[:shown]) + (f" and {len(names) - shown} more" if names[shown:] else "")


class Problems:
    """Gathers bad input from many checks, so that the caller hears of all of it at once."""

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
