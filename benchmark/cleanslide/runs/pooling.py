"""An arm's pool on a cohort: the files that it names, and what its results say about it."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from cleanslide.cache.digests import digest
from cleanslide.errors import BadInput
from cleanslide.metrics.result import PoolRecord, PoolSize, StainRecord
from cleanslide.pools.ink_list import read_ink_list
from cleanslide.pools.looks import looks_in
from cleanslide.pools.pool import Picking, Pool, build_pool
from cleanslide.pools.stain import stain_distances
from cleanslide.protocol import PoolRule
from cleanslide.runs.cohort import TEST_FOLD, Cohort
from cleanslide.slides.listing import Listing
from cleanslide.userfiles import home_expanded
from cleanslide.verdicts.study import Study


def ink_file(rule: PoolRule, study: Study, listing: Listing) -> Path | None:
    if rule.ink in ("keep", "colour"):
        return None
    return listing.ink_list if rule.ink == "remove" else study.folder / home_expanded(rule.ink)


def read_picking(pool: str, study: Study, cohort: Cohort) -> Picking:
    rule, pooled = study.design.pool_rules[pool], cohort.pooled
    path = ink_file(rule, study, pooled.listing)
    return Picking(
        rule,
        read_ink_list(path, pooled.listing, pooled.dataset) if path else None,
        read_picking(rule.size_of, study, cohort) if rule.size_of else None,
    )


def check_masks(pool: str, study: Study, listing: Listing) -> None:
    """Finds the masks that a pool needs and the slide list lacks."""
    rule, rows = study.design.pool_rules[pool], [row for row in listing.rows if row.labelled or listing.card.generator]
    if rule.size_of:
        check_masks(rule.size_of, study, listing)
    needs = f"{listing.path}: the pool '{pool}' needs"
    if rule.tissue == "given" and not listing.card.generator:
        if lacking := [row.slide.name for row in rows if not row.tissue]:
            raise BadInput(f"{needs} a mask in the column 'tissue' for {', '.join(lacking)}.")
    elif rule.tissue == "grandqc":
        named = [row.grandqc for row in rows if row.grandqc]
        if not named:
            raise BadInput(f"{needs} GrandQC's masks, in a column 'grandqc'.")
        if absent := [path for path in named if not path.is_file() and not listing.card.generator]:
            fetch = " `cleanslide fetch` gets them." if listing.card.downloads else ""
            raise BadInput(f"{needs} {len(absent)} masks that are not there, such as {absent[0]}.{fetch}")


def pool_record(name: str, picking: Picking, pools: Mapping[str, Pool], cohort: Cohort) -> PoolRecord:
    rule, layouts = picking.rule, cohort.pooled.layouts

    def size(pool: Pool) -> PoolSize:
        clear = sum(sum(map(looks_in(layouts[s.slide.name].looks).clear, s.patches)) for s in pool.shares)
        return PoolSize(patches=pool.size, clear_space=round(clear / pool.size, 10), inked=pool.inked)

    return PoolRecord(
        name=name,
        tissue=rule.tissue,
        balance=rule.balance,
        ink=picking.ink if pools else None,
        size_of=rule.size_of,
        inputs=_inputs(picking, cohort) if pools else None,
        dataset=cohort.fit_on.dataset_record if cohort.fit_on else None,
        folds={fold: size(pool) for fold, pool in pools.items()},
        whole=size(build_pool(picking, [*layouts.values()])) if pools else None,
    )


def stain_record(pools: Mapping[str, Pool], cohort: Cohort) -> StainRecord | None:
    if not cohort.fit_on or not pools:
        return None
    training = cohort.fit_on.layouts
    found = stain_distances(pools[TEST_FOLD], training, [*cohort.layouts.values()], [*training.values()])
    return StainRecord(slides=found[0], training=found[1]) if found else None


def _inputs(picking: Picking, cohort: Cohort) -> str | None:
    found: list[object] = [picking.ink_list.digest] if picking.ink_list else []
    if picking.rule.tissue == "grandqc":
        found.append([slide.grandqc and slide.grandqc.content for slide in cohort.pooled.dataset.slides])
    if other := picking.size_of:
        found.append([picking.rule.seed, other.rule.tissue, other.ink, _inputs(other, cohort)])
    return digest(found) if found else None


def pool_notes(picking: Picking, pools: Mapping[str, Pool], cohort: Cohort) -> Iterator[str]:
    if not pools:
        return
    layouts = [*cohort.pooled.layouts.values()]
    if cohort.fit_on:
        yield from (f"In {cohort.fit_on.dataset.name}: {note}" for note in cohort.fit_on.notes())
    if picking.ink == "colour":
        yield (
            "Ink was kept out of the pool by a colour rule, not by a reviewed list. The rule misses red ink. "
            f"Patches left out: {build_pool(picking, layouts).inked}."
        )
    # A list knows nothing of the patches that were not on its sheets.
    elif picking.ink and (left := sum(sum(map(looks_in(each.looks).inky, picking.patches(each))) for each in layouts)):
        yield f"Patches of the pool that look inked by their colour, but are not in the reviewed list: {left}."
    if picking.rule.tissue == "grandqc" and cohort.pooled.listing.recipes:
        yield "GrandQC was not run: each generated section's true outline stands in for its mask."
    if picking.rule.tissue == "grandqc" and (bare := [each.slide.name for each in layouts if not each.slide.grandqc]):
        yield f"No GrandQC mask, so pooled by the entropy method: {', '.join(bare)}."
    if other := picking.size_of:
        short = [fold for fold, pool in pools.items() if pool.size < build_pool(other, cohort.training(fold)).size]
        if short:
            yield f"The pool is smaller than '{picking.rule.size_of}', and was not cut, in fold {', '.join(short)}."
