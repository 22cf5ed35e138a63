"""A data set with its slides made, checked and laid out: where `run` and `score` both begin."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from cleanslide.cache.digests import digest
from cleanslide.cache.store import Cache
from cleanslide.errors import BadInput, Problems
from cleanslide.metrics.result import DatasetRecord, ProtocolRecord
from cleanslide.phantom.cohort import Recipe, read_recipes
from cleanslide.pools.layout import Layout
from cleanslide.protocol import TISSUE_METHODS, WINDOW_PX, Protocol
from cleanslide.runs.plan import Executor, Plan
from cleanslide.runs.tasks import FindTissue, Generate
from cleanslide.slides.dataset import Dataset, Listing, open_dataset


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


def generation_plan(recipes: Sequence[Recipe], cache: Cache) -> Plan:
    plan = Plan()
    for recipe in recipes:
        plan.add(Generate(recipe.entry(cache), recipe), goal=recipe.name)
    return plan


def tissue_plan(layouts: Mapping[str, Layout]) -> Plan:
    plan = Plan()
    for name, layout in layouts.items():
        plan.add(FindTissue(layout.entry, layout), goal=name)
    return plan


@dataclass(frozen=True)
class Cohort:
    dataset: Dataset
    protocol: Protocol
    layouts: dict[str, Layout]

    @classmethod
    def open(
        cls, listing: Listing, protocol: Protocol, cache: Cache, executor: Executor, problems: Problems
    ) -> "Cohort":
        listing, recipes = read_recipes(listing, cache)
        if recipes:
            problems.raise_any()
            complete(executor, generation_plan(recipes, cache))
        dataset = open_dataset(listing, protocol, cache, problems)
        return cls(dataset, protocol, {slide.name: Layout.of(slide, cache) for slide in dataset.slides})

    def lay_out(self, executor: Executor) -> None:
        complete(executor, tissue_plan(self.layouts))
        if not any(layout.windows for layout in self.layouts.values()):
            raise BadInput(
                f"{self.dataset.path}: no slide has tissue enough for one window. Check the slides and 'mpp'."
            )

    @property
    def dataset_record(self) -> DatasetRecord:
        return DatasetRecord(name=self.dataset.name, digest=self.dataset.digest, origin=self.dataset.origin)

    @property
    def protocol_record(self) -> ProtocolRecord:
        described = self.protocol.describe({slide.name: slide.fold for slide in self.dataset.slides})
        return ProtocolRecord(digest=digest(described), **described)

    def notes(self) -> Iterator[str]:
        yield from self.dataset.notes
        unscored = {name: layout for name, layout in self.layouts.items() if not layout.windows}
        pale = [name for name, layout in unscored.items() if any(map(layout.patches, TISSUE_METHODS))]
        if blank := [name for name in unscored if name not in pale]:
            yield f"No tissue, or too little, so in no pool or metric: {', '.join(blank)}."
        if pale:
            yield f"No window has enough saturation tissue to be scored, so in pools only: {', '.join(pale)}."
        narrow = [
            name
            for name, each in self.layouts.items()
            if each.windows and min(each.slide.pixels.slide.size_px) < WINDOW_PX
        ]
        if narrow:
            yield f"Narrower than a window at 10x, so padded with white and in no pool: {', '.join(narrow)}."
        if not any(layout.slide.truth.clean and layout.windows for layout in self.layouts.values()):
            yield "No clean slide has tissue, so clean FP is undefined."
