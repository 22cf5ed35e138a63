"""Named checks of a detector, each with how to mend it."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from cleanslide.detection.detector import find_submission, settle
from cleanslide.detection.gpus import visible_gpus
from cleanslide.errors import BadInput, BadManifest, DetectorFailed, NotFinite, WrongShape
from cleanslide.runs.options import Workshop, checked_options, workshop
from cleanslide.runs.request import plain_params
from cleanslide.submissions.artifact_exercise import ArtifactExercise
from cleanslide.submissions.exercise import NotApplicable
from cleanslide.submissions.tumor_exercise import TumorExercise

Outcome = Literal["passed", "failed", "warning", "skipped"]

REMEDIES = {
    "manifest": "Correct detector.toml. Only `name` is required, and docs/detectors.md lists the other keys.",
    "imports": "detector.py must import and define a class Detector that takes [params]. In a container, its libraries "
    "must be in requirements.txt.",
    "runs": "See the log for where it stopped. If that was a download, declare it under [weights].",
    "shapes": "score returns an array (n, h, w), where h and w divide 128; or a classifier's (n,). "
    "An encoder returns one row a tile.",
    "finite scores": "Look for a division by zero or the logarithm of zero, which blank glass brings out.",
    "rerun": "Seed every generator: from `seed` in fit, and from `seeds` in score.",
    "save and load": "save must write, and load restore, everything that fit sets. load runs in a fresh process.",
    "order and batching": "Score each window on its own: no normalising over the batch, networks in eval mode, "
    "no state kept between calls, and noise drawn from each window's own entry of `seeds`.",
    "encoders": "An encoder must be a function of its tile alone: pretrained or seeded weights, eval mode, "
    "no augmentation, and no statistics over the batch.",
    "ink above tissue": "Higher must mean more anomalous, so negate the scores if they are inverted. "
    "A detector that is not meant to find ink can pass over this.",
    "tumour above normal": "Higher must mean more like tumour, so negate the scores if they are inverted. "
    "A classifier that learns slowly may need more patches than this check has.",
}
_EXERCISES = {"artifact": ArtifactExercise, "tumor": TumorExercise}
_ADVICE_ONLY = [each.advice for each in _EXERCISES.values()]


@dataclass(frozen=True)
class Check:
    name: str
    outcome: Outcome
    detail: str = ""

    def __str__(self) -> str:
        line = f"{self.outcome:8}{self.name}" + (f": {self.detail}" if self.detail else "")
        return line + (f"\n        To mend: {REMEDIES[self.name]}" if self.outcome in ("failed", "warning") else "")


@dataclass(frozen=True)
class Validation:
    checks: list[Check]

    @property
    def passed(self) -> bool:
        return all(check.outcome != "failed" for check in self.checks)

    def __bool__(self) -> bool:
        return self.passed

    def __str__(self) -> str:
        return "\n".join(
            [*map(str, self.checks), "", "The detector is valid." if self else "The detector is not valid."]
        )


def validate(detector: str | Path, *, params: Mapping[str, Any] | None = None, **options: Any) -> Validation:
    """Runs the checks on small generated slides, in the runtime that `options` choose."""
    with workshop(checked_options(options)) as shop:
        made = {check.name: check for check in _checks(detector, plain_params(params), shop)}
    names = [name for name in REMEDIES if name not in _ADVICE_ONLY or name in made]
    return Validation([made.get(name, Check(name, "skipped", "another check failed")) for name in names])


def _checks(name: str | Path, params: dict[str, Any], shop: Workshop) -> Iterator[Check]:
    try:
        detector = settle(find_submission(name, params), shop.placement, shop.cache)
    except BadManifest as error:
        yield Check("manifest", "failed", str(error))
        return
    yield Check("manifest", "passed", f"runs in {detector.container.image if detector.container else 'a process'}")
    settings = replace(shop.context.settings, devices="" if detector.device == "cpu" else visible_gpus()[0].id)
    with shop.cache.temporary() as scratch:
        exercise = _EXERCISES[detector.manifest.task](detector, shop, settings, scratch)
        yield Check(exercise.advice, "skipped", "another check failed")  # Unless it is reached.
        yield (imported := _tried("imports", exercise.imports))
        if imported.outcome == "failed":
            return
        # One pass through the contract answers three checks, and the kind of its failure says which one failed.
        stages = {"runs": DetectorFailed, "shapes": WrongShape, "finite scores": NotFinite}
        try:
            exercise.runs()
        except DetectorFailed as error:
            yield next(Check(stage, "failed", str(error)) for stage, kind in stages.items() if type(error) is kind)
            return
        yield from (Check(stage, "passed") for stage in stages)
        yield _tried("rerun", exercise.rerun)
        yield _tried("save and load", exercise.save_and_load)
        yield _tried("order and batching", exercise.order_and_batching)
        yield _tried("encoders", exercise.encoders)
        yield _tried(exercise.advice, exercise.sense)


def _tried(name: str, check: Callable[[], str]) -> Check:
    try:
        return Check(name, "passed", check())
    except NotApplicable as reason:
        return Check(name, "skipped", str(reason))
    except (DetectorFailed, BadInput) as error:
        return Check(name, "warning" if name in _ADVICE_ONLY else "failed", str(error))
