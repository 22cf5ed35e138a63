"""A plan is a set of tasks, the tasks that each one needs, and the goals that they serve."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace

from cleanslide.cache.store import Cache, Draft, Entry
from cleanslide.errors import BadInput
from cleanslide.runtime.detector import Detector
from cleanslide.runtime.process import Settings

Progress = Callable[[str, float, int], None]  # A stage, how many of its tasks are done, and how many it has.


FeatureSizes = Mapping[str, int]  # The bytes of one image's features, by the name of the feature store.


@dataclass(frozen=True)
class TaskContext:
    cache: Cache
    settings: Settings

    def on(self, devices: str, forks: bool = False) -> "TaskContext":
        return TaskContext(self.cache, replace(self.settings, devices=devices, forks=forks))


class Task(ABC):
    """A task reads and writes only the cache, so it can run in any process, and running it twice is harmless."""

    @property
    @abstractmethod
    def stage(self) -> str:
        """The name of the step, as progress bars show it."""

    @property
    @abstractmethod
    def key(self) -> str: ...

    @abstractmethod
    def done(self) -> bool: ...

    @abstractmethod
    def run(self, context: TaskContext) -> Iterator[float]:
        """Yields the share of the work that is done."""

    @property
    def memory_mb(self) -> float:
        """Roughly the peak memory of the harness's side."""
        return 500

    def disk_bytes(self, sizes: FeatureSizes) -> int:
        """Estimates the size of its large files."""
        return 0

    @property
    def drives(self) -> Detector | None:
        """The detector that does long work in this task, if any."""
        return None

    @property
    def wants_gpu(self) -> bool:
        return self.drives is not None and self.drives.device != "cpu"


@dataclass(frozen=True)
class EntryTask(Task):
    """A task that makes one entry of the cache."""

    entry: Entry

    @property
    def key(self) -> str:
        return self.entry.key

    def done(self) -> bool:
        return self.entry.done

    def run(self, context: TaskContext) -> Iterator[float]:
        self.entry.ensure(lambda draft: self.make(draft, context))
        yield 1

    @abstractmethod
    def make(self, draft: Draft, context: TaskContext) -> None: ...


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
        """Returns the tasks still to run, in order, each with the goals that wait for it.

        A task is left out if everything that needs it is done.
        """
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

    @classmethod
    def of(cls, tasks: Mapping[str, Task]) -> "Plan":
        """Returns a plan of independent tasks, each of which is a goal."""
        plan = cls()
        for goal, task in tasks.items():
            plan.add(task, goal=goal)
        return plan


def without_failed(pending: dict[str, set[str]], failed: Collection[str]) -> dict[str, set[str]]:
    """Drops the work that only failed goals wait for, since a detector that hung once would hang again."""
    return {key: goals for key, goals in pending.items() if goals.difference(failed)}


class Executor(ABC):
    @abstractmethod
    def execute(self, plan: Plan) -> dict[str, Exception]:
        """Reaches every goal that it can, and returns what stopped each of the others."""


def complete(executor: Executor, plan: Plan) -> None:
    """Runs a plan that must succeed as a whole, and raises its first failure."""
    failures = executor.execute(plan)
    raise_bad_input(failures)
    for error in failures.values():
        raise error


def raise_bad_input(failures: dict[str, Exception]) -> None:
    problems = [problem for error in failures.values() if isinstance(error, BadInput) for problem in error.problems]
    if problems:
        raise BadInput(*dict.fromkeys(problems))
