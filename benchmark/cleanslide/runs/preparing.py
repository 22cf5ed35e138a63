"""Makes, checks and lays out a data set's slides: where `run` and `score` both begin."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

from cleanslide.cache.store import Cache
from cleanslide.errors import BadInput, Problems
from cleanslide.phantom.cohort import AnyRecipe, read_recipes
from cleanslide.pools.layout import Layout
from cleanslide.protocol import Protocol
from cleanslide.runs.cohort import Cohort, Cohorts
from cleanslide.runs.disk import check_disk
from cleanslide.runs.options import Workshop
from cleanslide.runs.plan import Plan, complete
from cleanslide.runs.tasks import FindTissue, Generate, MeasurePool, MeasureStain, OpenSlide
from cleanslide.slides.dataset import open_dataset
from cleanslide.slides.listing import Listing, read_listing
from cleanslide.verdicts.study import Study

_WORTH_WORKERS_BYTES = 20_000_000


def generation_plan(recipes: Sequence[AnyRecipe], cache: Cache) -> Plan:
    plan = Plan()
    for recipe in recipes:
        plan.add(Generate(recipe.entry(cache), recipe), goal=recipe.name)
    return plan


def generated(listing: Listing, shop: Workshop, problems: Problems) -> Listing:
    """The listing, with its slides made if it is a generated cohort's."""
    listing, recipes = read_recipes(listing, shop.cache)
    if recipes:
        problems.raise_any()
        check_disk(plan := generation_plan(recipes, shop.cache), shop)
        complete(shop.executor, plan)
    return listing


@dataclass(frozen=True)
class Listings:
    """A study's data: what is scored; unless that is cross-validated, what is fitted on; and arms' own test sets."""

    scored: Listing
    fit_on: Listing | None
    tests: dict[str, Listing]

    @classmethod
    def read(cls, study: Study, tests: Iterable[str | None], shop: Workshop, problems: Problems) -> "Listings":
        design, others = study.design, {}
        names = [*filter(None, dict.fromkeys(tests))]
        for name in filter(None, [design.fit_on, *names]):
            with problems.gather():
                others[name] = read_listing(name, study.folder, shop.store, problems)
        scored = read_listing(design.dataset, study.folder, shop.store, problems)
        return cls(scored, others.get(design.fit_on or ""), {name: others[name] for name in names if name in others})

    def __iter__(self) -> Iterator[Listing]:
        return filter(None, (self.scored, self.fit_on, *self.tests.values()))


def layout_plan(cohorts: Iterable[Cohort], with_pools: bool) -> Plan:
    plan = Plan()

    def found(layout: Layout) -> list[str]:
        return [plan.add(FindTissue(layout.entry, layout), goal=layout.slide.identity)]

    for cohort in cohorts:
        scored, pooled = cohort.layouts.values(), cohort.pooled.layouts.values()
        for layout in scored:
            found(layout)
        for layout in pooled if with_pools else ():
            plan.add(MeasurePool(layout.looks, layout), found(layout), layout.slide.identity)
        for layout in (*scored, *pooled) if with_pools and cohort.fit_on else ():
            plan.add(MeasureStain(layout.stain, layout), found(layout), layout.slide.identity)
    return plan


def lay_out(cohorts: Collection[Cohort], shop: Workshop, with_pools: bool) -> None:
    check_disk(plan := layout_plan(cohorts, with_pools), shop)
    complete(shop.executor, plan)
    for cohort in cohorts:
        if not any(layout.windows for layout in cohort.layouts.values()):
            raise BadInput(
                f"{cohort.dataset.path}: no slide has tissue enough for one window. Check the slides and 'mpp'."
            )


def open_one(listing: Listing, protocol: Protocol, shop: Workshop, problems: Problems) -> Cohort:
    listing = generated(listing, shop, problems)
    if not problems.found:
        _open_ahead(listing, protocol, shop)
    return Cohort.of(listing, open_dataset(listing, protocol, shop.cache, problems), protocol, shop.cache)


def _open_ahead(listing: Listing, protocol: Protocol, shop: Workshop) -> None:
    """Hashing a large cohort and reading its masks takes long, so workers do it. Faults show again in turn."""
    rows = [row for row in listing.rows if row.labelled]
    if not all(path.is_file() for row in rows for path in row.files()):
        return
    if sum(row.slide.stat().st_size for row in rows) < _WORTH_WORKERS_BYTES:
        return
    plan = Plan()
    for row in rows:
        plan.add(OpenSlide.of(row, listing.card, protocol.level, shop.cache), goal="all")
    shop.local.execute(plan)


Opener = Callable[[Listing, Protocol, Workshop, Problems], Cohort]


def open_cohorts(
    listings: Listings, protocol: Protocol, shop: Workshop, problems: Problems, opener: Opener = open_one
) -> Cohorts:
    tests: dict[str | None, Listing] = {None: listings.scored} if listings.fit_on else {}
    tests.update(listings.tests.items())
    opened = {}
    for name, listing in tests.items():
        with problems.gather():
            opened[name] = opener(listing.without_folds(), protocol, shop, problems)
    pooled = opener(listings.fit_on.without_folds() if listings.fit_on else listings.scored, protocol, shop, problems)
    problems.raise_any()
    return {None: pooled} | {name: pooled.testing(test, shop.cache) for name, test in opened.items()}
