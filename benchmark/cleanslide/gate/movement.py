"""Which slides a metric moved on."""

from cleanslide.metrics.envelope import Envelope

VISIBLE = 5e-4  # A smaller change would not show in three places.
_SHOWN = 3


def moved_most(old: Envelope, new: Envelope, metric: str, rise: bool) -> list[str]:
    """In the direction that the whole went."""
    before, after = old.by_slide(metric), new.by_slide(metric)
    changes = {name: (after[name] - before[name]) * (1 if rise else -1) for name in before.keys() & after.keys()}
    moved = sorted((name for name in changes if changes[name] >= VISIBLE), key=lambda name: (-changes[name], name))
    return [f"{name} {before[name]:.3f} to {after[name]:.3f}" for name in moved[:_SHOWN]]
