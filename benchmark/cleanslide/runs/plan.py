"""A plan: tasks, which others each one needs, and the goals that they serve."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import ClassVar

from cleanslide.cache.store import Cache
from cleanslide.detection.detector import Detector
from cleanslide.detection.process import Settings
from cleanslide.errors import BadInput

Progress = Callable[[str, float, int], None]  # A stage, how many of its tasks are done, and how many it has.


@dataclass(frozen=True)
class Context:
    cache: Cache
    settings: Settings

    def on(self, devices: str, forks: bool = False) -> "Context":
        return Context(self.cache, replace(self.settings, devices=devices, forks=forks))


class Task(ABC):
    """Reads from the cache and writes to it, so it can run in any process, and running it twice is harmless."""

    stage: ClassVar[str]

    @property
    @abstractmethod
    def key(self) -> str: ...

    @abstractmethod
    def done(self) -> bool: ...

    @abstractmethod
    def run(self, context: Context) -> Iterator[float]:
        """Yields the share of the work that is done."""

    @property
    def memory_mb(self) -> float:
        """Roughly what the harness's side needs at its peak."""
        return 500

    @property
    def disk_bytes(self) -> int:
        """At most, for a task that knows it of itself."""
        return 0

    @property
    def drives(self) -> Detector | None:
        """The detector that it has do long work, if any."""
        return None

    @property
    def wants_gpu(self) -> bool:
        return self.drives is not None and self.drives.device != "cpu"


@dataclass
class Plan:
    tasks: dict[str, Task] = field(default_factory=dict)  # Each comes after those that it needs.
    needs: dict[str, set[str]] = field(default_factory=dict)
    goals: dict[str, set[str]] = field(default_factory=dict)

    def add(self, task: Task, needs: Iterable[str] = (), goal: str | None = None) -> str:
        key = task.key
        if key not in self.tasks:
            self.tasks[key], self.needs[key] = task, set(needs)
        if goal is not None:
            self.goals.setdefault(goal, set()).add(key)
        return key

    def pending(self) -> dict[str, set[str]]:
        """The tasks still to run, in order, each with the goals that wait for it. What only done tasks need is left."""
        waiting: dict[str, set[str]] = {key: set() for key in self.tasks}
        for goal, keys in self.goals.items():
            for key in keys:
                waiting[key].add(goal)
        for key in reversed(self.tasks):
            if not waiting[key] or self.tasks[key].done():
                del waiting[key]
                continue
            for needed in self.needs[key]:
                waiting[needed] |= waiting[key]
        return waiting


def without_failed(pending: dict[str, set[str]], failed: Collection[str]) -> dict[str, set[str]]:
    """Work that only failed goals wait for is dropped: a detector that hangs once would hang again."""
    return {key: goals for key, goals in pending.items() if goals.difference(failed)}


class Executor(ABC):
    @abstractmethod
    def execute(self, plan: Plan) -> dict[str, Exception]:
        """Reaches every goal that it can, and returns what stopped each of the others."""


def complete(executor: Executor, plan: Plan) -> None:
    """For work without which nothing else can go on."""
    failures = executor.execute(plan)
    raise_bad_input(failures)
    for error in failures.values():
        raise error


def raise_bad_input(failures: dict[str, Exception]) -> None:
    problems = [problem for error in failures.values() if isinstance(error, BadInput) for problem in error.problems]
    if problems:
        raise BadInput(*dict.fromkeys(problems))
