"""`validate` runs named checks on a detector, and says how to fix each failure."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from cleanslide.errors import BadInput, BadManifest, DetectorFailed, NotFinite, WrongShape
from cleanslide.execution.arms import plain_params
from cleanslide.execution.context import RunContext, run_context
from cleanslide.execution.contract import NotApplicable
from cleanslide.runtime.detector import load_detector
from cleanslide.runtime.manifest import find_submission
from cleanslide.runtime.placement import visible_gpus
from cleanslide.tracks import get_track

_Outcome = Literal["passed", "failed", "warning", "skipped"]

REMEDIES = {
    "manifest": "Correct detector.toml. Only `name` is required, and docs/detectors.md lists the other keys.",
    "imports": "detector.py must import and define a class Detector that takes [params]. In a container, its libraries "
    "must be in requirements.txt.",
    "runs": "Read its log, or step through it with `cleanslide debug`. Declare any download under [weights].",
    "shapes": "score returns an array (n, h, w), where h and w divide 128; or a classifier's (n,). "
    "With `classes` it is (n, classes, h, w). An encoder returns one row a tile.",
    "finite scores": "Look for a division by zero or the logarithm of zero, which blank glass brings out.",
    "rerun": "Seed every generator: from `seed` in fit, and from `seeds` in score.",
    "save and load": "save must write, and load restore, everything that fit sets. load runs in a fresh process.",
    "order and batching": "Score each window on its own: no normalising over the batch, networks in eval mode, "
    "no state kept between calls, and noise drawn from each window's own entry of `seeds`.",
    "encoders": "An encoder must be a function of its tile alone: pretrained or seeded weights, eval mode, "
    "no augmentation, and no statistics over the batch.",
}


@dataclass(frozen=True)
class Check:
    name: str
    outcome: _Outcome
    detail: str = ""
    advice: str = ""

    def __str__(self) -> str:
        line = f"{self.outcome:8}{self.name}" + (f": {self.detail}" if self.detail else "")
        failed = self.outcome in ("failed", "warning")
        return line + (f"\n        To fix: {self.advice or REMEDIES[self.name]}" if failed else "")


@dataclass(frozen=True)
class Validation:
    checks: list[Check]
    logs: Path | None = None  # The folder of what the detector printed.

    @property
    def passed(self) -> bool:
        return all(check.outcome != "failed" for check in self.checks)

    def __bool__(self) -> bool:
        return self.passed

    def __str__(self) -> str:
        verdict = "The detector is valid." if self else "The detector is not valid."
        return "\n".join([*map(str, self.checks), "", *[f"Logs: {self.logs}"] * bool(self.logs), verdict])


def validate(detector: str | Path, *, params: Mapping[str, Any] | None = None, **options: Any) -> Validation:
    """Runs the checks on small generated slides, in the runtime that `options` choose."""
    with run_context(options) as context:
        made = {check.name: check for check in _checks(detector, plain_params(params), context)}
    checks = [made.get(name, Check(name, "skipped", "another check failed")) for name in REMEDIES | made]
    return Validation(checks, context.logs)


def _checks(name: str | Path, params: dict[str, Any], context: RunContext) -> Iterator[Check]:
    try:
        detector = load_detector(find_submission(name, params), context.placement, context.cache)
    except BadManifest as error:
        yield Check("manifest", "failed", str(error))
        return
    yield Check("manifest", "passed", f"runs in {detector.container.image if detector.container else 'a process'}")
    settings = replace(context.task_context.settings, devices="" if detector.device == "cpu" else visible_gpus()[0].id)
    settings = replace(settings, task="validating")
    with context.cache.temporary() as scratch:
        checks = get_track(detector.manifest.task).load_checks()(detector, context, settings, scratch)
        yield Check(checks.direction_check, "skipped", "another check failed")  # It is replaced if it is reached.
        yield (imported := _tried("imports", checks.imports))
        if imported.outcome == "failed":
            return
        # One pass through the contract answers three checks, and the type of its error says which one failed.
        stages = {"runs": DetectorFailed, "shapes": WrongShape, "finite scores": NotFinite}
        try:
            checks.runs()
        except DetectorFailed as error:
            yield next(Check(stage, "failed", str(error)) for stage, kind in stages.items() if type(error) is kind)
            return
        yield from (Check(stage, "passed") for stage in stages)
        yield _tried("rerun", checks.rerun)
        yield _tried("save and load", checks.save_and_load)
        yield _tried("order and batching", checks.order_and_batching)
        yield _tried("encoders", checks.encoders)
        yield replace(_tried(checks.direction_check, checks.direction, "warning"), advice=checks.direction_advice)


def _tried(name: str, check: Callable[[], str], on_failure: _Outcome = "failed") -> Check:
    try:
        return Check(name, "passed", check())
    except NotApplicable as reason:
        return Check(name, "skipped", str(reason))
    except (DetectorFailed, BadInput) as error:
        return Check(name, on_failure, str(error))
