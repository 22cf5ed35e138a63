"""Tasks that get a data set's slides ready: generating synthetic ones, and hashing large ones in parallel."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from cleanslide.cache.stages import STAGE_VERSIONS
from cleanslide.cache.store import Cache, Draft, stamps_of
from cleanslide.data.constants import Level
from cleanslide.data.datasets.card import Card
from cleanslide.data.datasets.dataset import open_row
from cleanslide.data.datasets.listing import Listing
from cleanslide.data.datasets.slide_list import Row
from cleanslide.data.phantom.injection import InjectionRecipe
from cleanslide.data.phantom.recipes import AnyRecipe, read_recipes
from cleanslide.data.slides.reader import Pixels
from cleanslide.errors import Problems
from cleanslide.execution.context import RunContext
from cleanslide.execution.disk import run_checked
from cleanslide.execution.plan import EntryTask, FeatureSizes, Plan, TaskContext

_WORTH_WORKERS_BYTES = 20_000_000


@dataclass(frozen=True)
class Generate(EntryTask):
    stage = "Generating slides"
    recipe: AnyRecipe

    def make(self, draft: Draft, context: TaskContext) -> None:
        self.recipe.write(draft.path)

    @property
    def memory_mb(self) -> float:
        return self.recipe.width_px * self.recipe.height_px * 100e-6

    def disk_bytes(self, sizes: FeatureSizes) -> int:
        return self.recipe.width_px * self.recipe.height_px // 4


@dataclass(frozen=True)
class Inject(Generate):
    stage = "Injecting"
    recipe: InjectionRecipe

    @property
    def memory_mb(self) -> float:
        return self.recipe.memory_mb

    def disk_bytes(self, sizes: FeatureSizes) -> int:
        return self.recipe.disk_bytes


@dataclass(frozen=True)
class OpenSlide(EntryTask):
    """Leaves a slide's digest and truth in the cache."""

    stage = "Opening slides"
    row: Row
    card: Card
    level: Level

    @classmethod
    def of(cls, row: Row, card: Card, level: Level, cache: Cache) -> Self:
        files = [path for path in (*row.files(), row.grandqc) if path and path.is_file()]
        inputs = cls.__name__, STAGE_VERSIONS, stamps_of(files), row.labelled, row.mpp, card.model_dump(mode="json")
        entry = cache.entry("truth", *inputs, card.takes_any_name, [*map(str, row.files())], level)
        return cls(entry, row, card, level)

    def make(self, draft: Draft, context: TaskContext) -> None:
        Pixels.of(open_row(self.row, self.card, self.level, context.cache)[0], context.cache)


def generation_plan(listing: Listing, cache: Cache) -> Plan:
    return _plan(read_recipes(listing, cache)[1], cache)


def _plan(recipes: Sequence[AnyRecipe], cache: Cache) -> Plan:
    def task(recipe: AnyRecipe) -> Generate:
        entry = recipe.entry(cache)
        return Inject(entry, recipe) if isinstance(recipe, InjectionRecipe) else Generate(entry, recipe)

    return Plan.of({recipe.name: task(recipe) for recipe in recipes})


def generated(listing: Listing, context: RunContext, problems: Problems) -> Listing:
    """Makes any slides that are made on first use, and returns the listing with their paths."""
    if listing.source:
        open_in_parallel(listing.source, "exact", context)
    listing, recipes = read_recipes(listing, context.cache)
    if recipes:
        problems.raise_any()
        run_checked(_plan(recipes, context.cache), context)
    return listing


def open_in_parallel(listing: Listing, level: Level, context: RunContext) -> None:
    """Fills the cache, so that opening a large data set is quick. Faults are ignored here, and show when it opens."""
    rows = [row for row in listing.rows if row.labelled]
    present = all(path.is_file() for row in rows for path in row.files())
    if present and sum(row.slide.stat().st_size for row in rows) >= _WORTH_WORKERS_BYTES:
        context.local.execute(
            Plan.of({row.place + row.slide.name: OpenSlide.of(row, listing.card, level, context.cache) for row in rows})
        )
