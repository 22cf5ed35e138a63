"""All that is checked and made ready before a run's long work, or a dry run's forecast."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from cleanslide.errors import Problems
from cleanslide.pools.pool import Picking
from cleanslide.runs.admission import admit, check_folds, check_hidden, settle_all
from cleanslide.runs.arms import Lineup
from cleanslide.runs.cohort import Cohort, Cohorts
from cleanslide.runs.options import Workshop
from cleanslide.runs.output import OutFolder
from cleanslide.runs.planning import Entrant
from cleanslide.runs.pooling import check_masks, read_picking
from cleanslide.runs.preparing import Listings, Opener, open_cohorts, open_one
from cleanslide.runs.request import Request
from cleanslide.verdicts.study import Study


@dataclass(frozen=True)
class Opening:
    lineup: Lineup
    entrants: list[Entrant]
    failures: dict[str, Exception]  # By trial.
    cohorts: Cohorts
    pickings: dict[str, Picking]  # By pool.

    @property
    def cohort(self) -> Cohort:
        return self.cohorts[None]


def open_run(
    request: Request, out: Path | None, shop: Workshop, excused: list[str] | None = None, opener: Opener = open_one
) -> Opening:
    study, problems = request.study, request.problems
    detectors = settle_all(request.lineup.arms, shop, problems, excused)
    lineup = request.lineup.keeping([arm for arm in request.lineup.arms if arm.name in detectors])
    entrants, failures = admit(lineup.arms, detectors, shop, problems)
    with problems.gather():
        listings = Listings.read(study, (arm.test_on for arm in lineup.arms), shop, problems)
        if out:
            names = {name: listing.name for name, listing in ({None: listings.scored} | listings.tests).items()}
            wanted = [
                (arm.name, seed, names[arm.test_on])
                for arm in lineup.arms
                if arm.test_on in names
                for seed in arm.seeds
            ]
            OutFolder(out, None).check_room(wanted, problems)
        cohorts, pickings = open_data(study, listings, entrants, [out] if out else [], shop, problems, opener)
    problems.raise_any()
    return Opening(lineup, entrants, failures, cohorts, pickings)


def open_data(
    study: Study,
    listings: Listings,
    entrants: Sequence[Entrant],
    secrets: Sequence[Path],
    shop: Workshop,
    problems: Problems,
    opener: Opener = open_one,
) -> tuple[Cohorts, dict[str, Picking]]:
    fitted = dict.fromkeys(entrant.arm.pool for entrant in entrants if entrant.abilities.fits)
    if not study.design.fit_on and any(each.abilities.fits and not each.arm.test_on for each in entrants):
        check_folds(listings.scored, problems)
    for pool in fitted:
        with problems.gather():
            check_masks(pool, study, listings.fit_on or listings.scored)
    for listing in listings:
        if listing.card.task != "artifact":
            problems.add(
                f"{listing.name}: is a data set of the tumour track. Give a classifier, such as classifier:probe."
            )
        check_hidden(listing, [shop.cache.root, *secrets], entrants, problems)
    cohorts = open_cohorts(listings, study.design.protocol, shop, problems, opener)
    pickings = {entrant.arm.pool: Picking(entrant.arm.rule) for entrant in entrants}
    for pool in fitted:
        with problems.gather():
            pickings[pool] = read_picking(pool, study, cohorts[None])
    problems.raise_any()
    return cohorts, pickings
