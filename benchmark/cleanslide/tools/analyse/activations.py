"""The activation profile: how two pools' models differ, block by block, against how two seeds' models do."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from cleanslide.artifact.maps.inputs import Inputs, Place
from cleanslide.artifact.maps.scoring import window_seed
from cleanslide.artifact.pools.layout import Layout
from cleanslide.artifact.pools.pool import PoolSpec
from cleanslide.cache.store import Cache, Draft
from cleanslide.execution.plan import EntryTask, Plan, TaskContext
from cleanslide.execution.tasks import plan_encoding
from cleanslide.runtime import calls
from cleanslide.runtime.batches import shuffled
from cleanslide.runtime.detector import SCORE, Detector
from cleanslide.runtime.fitting import Fit
from cleanslide.userfiles import StrictModel

PATCHES = 32
GROUPS = {"rejected": "Patches that the baseline's method rejects", "shared": "Patches that both methods take"}


class Profile(StrictModel):
    """The profile of one group of held-out patches. Each figure is a mean over them."""

    group: str
    patches: int
    errors: dict[str, list[float]]  # By arm, for each seed.
    between_pools: list[float]  # For each block, the relative difference of the outputs at the same seed.
    between_seeds: list[float] | None  # The same between seeds on the same pool.


@dataclass(frozen=True)
class CompareFits(EntryTask):
    stage = "Tracing activations"
    fits: tuple[Fit, ...]
    places: tuple[Place, ...]
    groups: tuple[str, ...]

    @property
    def drives(self) -> Detector:
        return self.fits[0].detector

    def make(self, draft: Draft, context: TaskContext) -> None:
        detector, inputs = self.fits[0].detector, Inputs(self.fits[0].detector, "score", context.cache)
        models = {f"model{number}": (fit.entry.path / "model", False) for number, fit in enumerate(self.fits)}
        with calls.constructed(detector, context.settings, **models) as process:
            folders = [process.sandbox.paths[role] for role in models]
            found = [
                calls.compare_fits(
                    process, folders, inputs.windows([place]), [window_seed(0, place[0].identity, place[1])]
                )
                for place in self.places
            ]
            process.commit(SCORE)
        errors, differences = map(np.concatenate, zip(*found, strict=True))
        np.savez(draft.path / "traces.npz", errors=errors, differences=differences)


def held_out_patches(layouts: Sequence[Layout], baseline: PoolSpec, candidate: PoolSpec) -> dict[str, list[Place]]:
    """Returns at most 32 of the candidate's patches in each group."""
    groups: dict[str, list[Place]] = {name: [] for name in GROUPS}
    for layout in sorted(layouts, key=lambda layout: layout.slide.identity):
        taken = set(layout.patches(baseline.rule.tissue))
        for patch in candidate.patches(layout):
            groups["shared" if patch in taken else "rejected"].append((layout.slide, patch))
    return {name: shuffled(places, name)[:PATCHES] for name, places in groups.items()}


def plan_comparison(plan: Plan, fits: Sequence[Fit], groups: dict[str, list[Place]], cache: Cache) -> CompareFits:
    """The patches are shuffled, as all inputs to a detector are."""
    named = shuffled([(group, place) for group, places in groups.items() for place in places], "order")
    places = tuple(place for _, place in named)
    features = Inputs(fits[0].detector, "score", cache).requests((slide, [corner]) for slide, corner in places)
    described = [(slide.identity, slide.pixels.key, corner) for slide, corner in places]
    entry = cache.entry("traces", [fit.scoring_key for fit in fits], described)
    task = CompareFits(entry, tuple(fits), places, tuple(group for group, _ in named))
    plan.add(task, plan_encoding(plan, features).values(), goal="activations")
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
