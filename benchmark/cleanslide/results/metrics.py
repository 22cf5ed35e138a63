"""The table of a track's metrics. Result files, boards, the gate and the manual all read it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from operator import attrgetter
from typing import TYPE_CHECKING, Any, Protocol, Self

from pydantic import Field, create_model

from cleanslide.results.bootstrap import Estimate, Resampled
from cleanslide.userfiles import StrictModel

_UNDEFINED = Estimate(value=None, low=None, high=None, n=0)


class Sample(Protocol):
    """A result's counts, with weights for its slides. Each row of weights gives one value of each metric."""

    @property
    def classes(self) -> Sequence[str]: ...


@dataclass(frozen=True)
class Metric:
    name: str  # As in `auroc` or `clean_fp.entropy`. With `.*` at the end, there is one value for each class.
    label: str
    meaning: str
    compute: Callable[..., Resampled]  # Takes a sample, and the class if there is one.
    higher_is_better: bool = True
    tolerance: float | None = None  # How much worse `check` lets it get by default. With None it is not held.
    keys: Callable[[Any], Sequence[str]] = attrgetter("classes")  # What `*` stands for, in a sample.


def matches(name: str, pattern: str) -> bool:
    """The pattern `sensitivity.*` also matches a plain `sensitivity`."""
    return fnmatchcase(name, pattern) or pattern == f"{name}.*"


class MetricSet(StrictModel):
    """The `metrics` of a result. Each track's fields are made from its table."""

    def by_name(self) -> dict[str, Estimate]:
        """Returns the metrics that are stated, named as in `auroc` and `clean_fp.entropy`."""
        flat: dict[str, Estimate] = {}
        for metric, value in (item for item in self if item[0] in self.model_fields_set):
            flat |= {f"{metric}.{key}": x for key, x in value.items()} if isinstance(value, dict) else {metric: value}
        return flat

    @classmethod
    def of(cls, estimates: Mapping[str, Estimate]) -> Self:
        fields: dict[str, Any] = {}
        for name, estimate in estimates.items():
            metric, dot, key = name.partition(".")
            fields[metric] = fields.get(metric, {}) | {key: estimate} if dot else estimate
        return cls(**fields)

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...


class MetricTable:
    def __init__(self, *metrics: Metric) -> None:
        self.metrics = metrics

    def __getitem__(self, name: str) -> Metric:
        return next(metric for metric in self.metrics if fnmatchcase(name, metric.name))

    def label(self, name: str) -> str:
        metric = self[name]
        return metric.label + (f", {name.partition('.')[2]}" if metric.name.endswith("*") else "")

    def names(self, sample: Sample) -> list[str]:
        keys = [(metric.name, metric.keys(sample) if metric.name.endswith("*") else [""]) for metric in self.metrics]
        return [name.removesuffix("*") + key for name, classes in keys for key in classes]

    def compute(self, name: str, sample: Sample) -> Resampled:
        metric = self[name]
        return metric.compute(sample, name.partition(".")[2]) if metric.name.endswith("*") else metric.compute(sample)

    def resample(self, sample: Sample) -> dict[str, Resampled]:
        return {name: self.compute(name, sample) for name in self.names(sample)}

    def model(self, title: str, module: str) -> type[MetricSet]:
        """Returns the model of a result's `metrics`. Each is optional, since older results lack newer metrics."""
        fields: dict[str, Any] = {}
        for metric in self.metrics:
            name, dot, key = metric.name.partition(".")
            described = {} if key.strip("*") else {"description": metric.meaning}
            fields[name] = (dict[str, Estimate] if dot else Estimate), Field({} if dot else _UNDEFINED, **described)  # type: ignore[call-overload]
        return create_model(title, __base__=MetricSet, __module__=module, **fields)

    def markdown(self) -> str:
        """Returns the table as the manual shows it."""
        rows = [
            f"| `{each.name}` | {each.label} | {each.meaning} | {'higher' if each.higher_is_better else 'lower'} "
            f"| {each.tolerance or ''} |"
            for each in self.metrics
        ]
        return "\n".join(["| Name | Label | Meaning | Better | Tolerance |", "|---|---|---|---|---|", *rows])
