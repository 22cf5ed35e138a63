"""The activation profile: how two pools' models differ, block by block, against how two seeds' models do."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from cleanslide.cache.digests import code_digest
from cleanslide.cache.store import Cache, Draft
from cleanslide.detection import calls
from cleanslide.detection.detector import Detector
from cleanslide.detection.fitting import Fit
from cleanslide.detection.inputs import Inputs, Place
from cleanslide.detection.order import shuffled
from cleanslide.detection.tiles import TileStore
from cleanslide.maps.scoring import window_seed
from cleanslide.pools.boxes import distinct_tiles
from cleanslide.pools.layout import Layout
from cleanslide.pools.pool import Picking
from cleanslide.runs.plan import Context, Plan
from cleanslide.runs.tasks import Encode, EntryTask
from cleanslide.userfiles import Strict

PATCHES = 32
GROUPS = {"rejected": "Patches that the baseline's method rejects", "shared": "Patches that both methods take"}


class Profile(Strict):
    """Of one group of held-out patches. Each figure is a mean over them."""

    group: str
    patches: int
    errors: dict[str, list[float]]  # By arm, for each seed.
    between_pools: list[float]  # By block: the outputs' relative difference, at the same seed,
    between_seeds: list[float] | None  # and on the same pool.


@dataclass(frozen=True)
class CompareFits(EntryTask):
    stage = "Tracing activations"
    fits: tuple[Fit, ...]
    places: tuple[Place, ...]
    groups: tuple[str, ...]

    @property
    def drives(self) -> Detector:
        return self.fits[0].detector

    def make(self, draft: Draft, context: Context) -> None:
        detector, inputs = self.fits[0].detector, Inputs(self.fits[0].detector, "score", context.cache)
        models = {f"model{number}": (fit.entry.path / "model", False) for number, fit in enumerate(self.fits)}
        with calls.constructed(detector, context.settings, **models) as process:
            folders = [process.place.paths[role] for role in models]
            found = [
                calls.compare_fits(
                    process, folders, inputs.windows([place]), [window_seed(0, place[0].identity, place[1])]
                )
                for place in self.places
            ]
        errors, differences = map(np.concatenate, zip(*found, strict=True))
        np.savez(draft.path / "traces.npz", errors=errors, differences=differences)


def held_out_patches(layouts: Sequence[Layout], baseline: Picking, candidate: Picking) -> dict[str, list[Place]]:
    """Of the candidate's patches, at most 32 in each group."""
    groups: dict[str, list[Place]] = {name: [] for name in GROUPS}
    for layout in sorted(layouts, key=lambda layout: layout.slide.identity):
        taken = set(layout.patches(baseline.rule.tissue))
        for patch in candidate.patches(layout):
            groups["shared" if patch in taken else "rejected"].append((layout.slide, patch))
    return {name: shuffled(places, name)[:PATCHES] for name, places in groups.items()}


def plan_comparison(plan: Plan, fits: Sequence[Fit], groups: dict[str, list[Place]], cache: Cache) -> CompareFits:
    """Its patches come in a shuffled order, as all inputs do."""
    named = shuffled([(group, place) for group, places in groups.items() for place in places], "order")
    detector, places = fits[0].detector, tuple(place for _, place in named)
    wanted = tuple(
        (
            TileStore.of(detector, encoder, slide, cache),
            distinct_tiles([at for on, at in places if on == slide], tile_px),
        )
        for encoder, tile_px in detector.encoders_for("score").items()
        for slide in dict.fromkeys(slide for slide, _ in places)
    )
    described = [(slide.identity, slide.pixels.key, corner) for slide, corner in places]
    entry = cache.entry("traces", code_digest("analysis/activations.py"), [fit.entry.key for fit in fits], described)
    task = CompareFits(entry, tuple(fits), places, tuple(group for group, _ in named))
    plan.add(task, [plan.add(Encode(detector, wanted))], goal="activations")
    return task


def profiles(tasks: Sequence[CompareFits], arms: tuple[str, str]) -> Iterator[Profile]:
    """Each task's fits are the baseline's seeds, and then the same seeds of the candidate."""
    traces = [dict(np.load(task.entry.path / "traces.npz")) for task in tasks]
    errors, differences = (np.concatenate([each[name] for each in traces]) for name in ("errors", "differences"))
    groups, seeds = np.concatenate([task.groups for task in tasks]), errors.shape[1] // 2
    same_pool = [(start + one, start + other) for start in (0, seeds) for one, other in combinations(range(seeds), 2)]
    for group in (group for group in GROUPS if group in groups):
        apart = differences[groups == group].mean(axis=0)
        yield Profile(
            group=group,
            patches=int((groups == group).sum()),
            errors=dict(zip(arms, errors[groups == group].mean(axis=0).reshape(2, seeds).tolist(), strict=True)),
            between_pools=np.mean([apart[seed, seeds + seed] for seed in range(seeds)], axis=0).tolist(),
            between_seeds=np.mean([apart[pair] for pair in same_pool], axis=0).tolist() if same_pool else None,
        )
