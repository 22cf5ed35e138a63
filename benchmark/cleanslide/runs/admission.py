"""Gets each arm's detector ready, and finds what is wrong with it before the long work."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from cleanslide.detection.calls import Abilities
from cleanslide.detection.detector import Detector, settle
from cleanslide.errors import BadInput, Problems, WeightsUnavailable
from cleanslide.runs.arms import AnyArm
from cleanslide.runs.options import Workshop
from cleanslide.runs.plan import Plan, raise_bad_input
from cleanslide.runs.planning import A, Entrant, trial_goal
from cleanslide.runs.tasks import Probe
from cleanslide.slides.listing import Listing


def settle_all(
    arms: Sequence[AnyArm], shop: Workshop, problems: Problems, excused: list[str] | None = None
) -> dict[str, Detector]:
    """By arm. With a list for `excused`, weights that cannot be fetched are noted there and are no problem."""
    detectors: dict[str, Detector] = {}
    for index, arm in enumerate(arms):
        if any(earlier.submission == arm.submission for earlier in arms[:index]):
            continue
        names = [other.name for other in arms if other.submission == arm.submission]
        with problems.gather():
            if (task := arm.submission.manifest.task) != arm.task:
                raise BadInput(f"{arm.submission.label}: is for the task '{task}', and this study's is '{arm.task}'.")
            try:
                detectors |= dict.fromkeys(names, settle(arm.submission, shop.placement, shop.cache))
            except WeightsUnavailable as error:
                if excused is None:
                    raise
                excused.append(f"Left out {', '.join(names)}. {error}")
    return detectors


def admit(
    arms: Sequence[A], detectors: Mapping[str, Detector], shop: Workshop, problems: Problems
) -> tuple[list[Entrant[A]], dict[str, Exception]]:
    """The arms whose detectors can be imported, and why the others' trials fail."""
    plan = Plan()
    entries = {name: shop.cache.entry("abilities", detector.key) for name, detector in detectors.items()}
    for name, entry in entries.items():
        plan.add(Probe(entry, detectors[name]), goal=name)
    failed = shop.local.execute(plan)
    with problems.gather():
        raise_bad_input(failed)
    sound = [arm for arm in arms if arm.name in detectors and arm.name not in failed]
    return (
        [Entrant(arm, detectors[arm.name], Abilities(**entries[arm.name].facts)) for arm in sound],
        {trial_goal(arm.name, seed): failed[arm.name] for arm in arms if arm.name in failed for seed in arm.seeds},
    )


def check_folds(listing: Listing, problems: Problems) -> None:
    rows = [row for row in listing.rows if row.labelled]
    if len({row.fold or row.case or row.slide for row in rows}) == 1:
        problems.add(f"{listing.path}: all slides are of one fold or case, so its pool is empty. Fitting needs two.")


def check_hidden(listing: Listing, places: Sequence[Path], entrants: Sequence[Entrant[A]], problems: Problems) -> None:
    """Nothing that holds answers may lie inside what a container is shown."""
    files = [path for row in listing.rows for path in (*row.files(), row.grandqc) if path]
    # A built-in list holds no answers, and in an install it lies among the packages.
    files += [listing.path] if listing.home == listing.path.parent else []
    secrets = [path.resolve() for path in (*places, *([] if listing.card.generator else files))]
    for detector in (entrant.detector for entrant in entrants):
        if not detector.container:
            continue
        exposed = {
            str(shown): [path for path in secrets if path.is_relative_to(shown.resolve())]
            for shown in (*detector.container.host_folders(), *detector.weights.values())
        }
        # Only the copy of the folder is mounted, and the output and the cache are left out of that.
        folder = detector.submission.folder
        within = [path for path in secrets if path.is_relative_to(folder)]
        exposed["the detector's folder"] = [
            path for path in within if (detector.code / path.relative_to(folder)).exists()
        ]
        for place, paths in exposed.items():
            if paths:
                problems.add(f"{paths[0]}: lies in {place}, which the container can read. Move it elsewhere.")
