"""Reads the files that a pool's rule names, and describes the pool for a result."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from cleanslide.artifact.cohort import TEST_FOLD, Cohort
from cleanslide.artifact.pools.ink_list import read_ink_list
from cleanslide.artifact.pools.patch_stats import read_patch_stats
from cleanslide.artifact.pools.pool import Pool, PoolSpec, build_pool
from cleanslide.artifact.pools.stain import stain_distances
from cleanslide.artifact.protocol import PoolRule
from cleanslide.artifact.result import PoolRecord, PoolSize, StainRecord
from cleanslide.artifact.study import ArtifactStudy
from cleanslide.cache.digests import digest
from cleanslide.data.datasets.listing import Listing
from cleanslide.errors import BadInput
from cleanslide.userfiles import expand_home


def ink_file(rule: PoolRule, study: ArtifactStudy, listing: Listing) -> Path | None:
    if rule.ink in ("keep", "colour"):
        return None
    return listing.ink_list if rule.ink == "remove" else study.folder / expand_home(rule.ink)


def read_pool_spec(pool: str, study: ArtifactStudy, cohort: Cohort) -> PoolSpec:
    rule, pooled = study.pool_rules[pool], cohort.pooled
    path = ink_file(rule, study, pooled.listing)
    return PoolSpec(
        rule,
        read_ink_list(path, pooled.listing, pooled.dataset) if path else None,
        read_pool_spec(rule.size_of, study, cohort) if rule.size_of else None,
    )


def check_masks(pool: str, study: ArtifactStudy, listing: Listing) -> None:
    """Refuses a pool that needs masks which the slide list lacks."""
    rule, rows = study.pool_rules[pool], [row for row in listing.rows if row.labelled or listing.card.generator]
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


def pool_record(name: str, spec: PoolSpec, pools: Mapping[str, Pool], cohort: Cohort) -> PoolRecord:
    rule, layouts = spec.rule, cohort.pooled.layouts

    def size(pool: Pool) -> PoolSize:
        clear = sum(sum(map(read_patch_stats(layouts[s.slide.name].stats).clear, s.patches)) for s in pool.shares)
        return PoolSize(patches=pool.size, clear_space=round(clear / pool.size, 10), inked=pool.inked)

    return PoolRecord(
        name=name,
        tissue=rule.tissue,
        balance=rule.balance,
        ink=spec.ink if pools else None,
        size_of=rule.size_of,
        inputs=_inputs(spec, cohort) if pools else None,
        dataset=cohort.fit_on.dataset_record if cohort.fit_on else None,
        folds={fold: size(pool) for fold, pool in pools.items()},
        whole=size(build_pool(spec, [*layouts.values()])) if pools else None,
    )


def stain_record(pools: Mapping[str, Pool], cohort: Cohort) -> StainRecord | None:
    if not cohort.fit_on or not pools:
        return None
    training = cohort.fit_on.layouts
    found = stain_distances(pools[TEST_FOLD], training, [*cohort.layouts.values()], [*training.values()])
    return StainRecord(slides=found[0], training=found[1]) if found else None


def _inputs(spec: PoolSpec, cohort: Cohort) -> str | None:
    found: list[object] = [spec.ink_list.digest] if spec.ink_list else []
    if spec.rule.tissue == "grandqc":
        found.append([slide.grandqc and slide.grandqc.content for slide in cohort.pooled.dataset.slides])
    if other := spec.size_of:
        found.append([spec.rule.seed, other.rule.tissue, other.ink, _inputs(other, cohort)])
    return digest(found) if found else None


def pool_notes(spec: PoolSpec, pools: Mapping[str, Pool], cohort: Cohort) -> Iterator[str]:
    if not pools:
        return
    layouts = [*cohort.pooled.layouts.values()]
    if cohort.fit_on:
        yield from (f"In {cohort.fit_on.dataset.name}: {note}" for note in cohort.fit_on.notes())
    if spec.ink == "colour":
        yield (
            "Ink was kept out of the pool by a colour rule, not by a reviewed list. The rule misses red ink. "
            f"Patches left out: {build_pool(spec, layouts).inked}."
        )
    # A list says nothing about patches that were not on its contact sheets.
    elif spec.ink and (
        left := sum(sum(map(read_patch_stats(each.stats).inky, spec.patches(each))) for each in layouts)
    ):
        yield f"The pool has {left} patches that look inked by their colour, but are not in the reviewed list."
    if spec.rule.tissue == "grandqc" and cohort.pooled.listing.recipes:
        yield "GrandQC was not run: each generated section's true outline stands in for its mask."
    if spec.rule.tissue == "grandqc" and (bare := [each.slide.name for each in layouts if not each.slide.grandqc]):
        yield f"These slides have no GrandQC mask, and were pooled by the entropy method: {', '.join(bare)}."
    if other := spec.size_of:
        short = [fold for fold, pool in pools.items() if pool.size < build_pool(other, cohort.training(fold)).size]
        if short:
            yield f"The pool is smaller than '{spec.rule.size_of}', and was not cut, in fold {', '.join(short)}."
