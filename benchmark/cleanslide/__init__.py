"""A fixed benchmark for artifact detectors in digital pathology."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from cleanslide.analysis.analysing import analyse as analyse
    from cleanslide.boards.publishing import board as board
    from cleanslide.cache.pruning import cache_usage as cache_usage
    from cleanslide.cohorts.auditing import audit as audit
    from cleanslide.cohorts.injecting import inject as inject
    from cleanslide.cohorts.inspection import inspect as inspect
    from cleanslide.errors import BadInput as BadInput
    from cleanslide.errors import TaskFailed as TaskFailed
    from cleanslide.fetching.fetch import fetch as fetch
    from cleanslide.gate.checking import check as check
    from cleanslide.metrics.files import read_result as read_result
    from cleanslide.metrics.files import result_schema as result_schema
    from cleanslide.metrics.frame import load_results as load_results
    from cleanslide.metrics.result import Result as Result
    from cleanslide.metrics.tumor_result import TumorResult as TumorResult
    from cleanslide.runs.forecast import dry_run as dry_run
    from cleanslide.runs.report import Report as Report
    from cleanslide.runs.report import RunFailed as RunFailed
    from cleanslide.runs.running import demo as demo
    from cleanslide.runs.running import run as run
    from cleanslide.runs.supplied import score as score
    from cleanslide.screening.applying import apply as apply
    from cleanslide.screening.fitting import fit as fit
    from cleanslide.submissions.images import build as build
    from cleanslide.submissions.scaffold import new as new
    from cleanslide.submissions.validation import validate as validate
    from cleanslide.submissions.verification import verify as verify
    from cleanslide.verdicts.comparing import compare as compare
    from cleanslide.verdicts.verdict import Verdict as Verdict

# Imported on first use, so that `--help` and `compare` do not wait for the imaging libraries.
_HOMES = {
    "BadInput": "errors",
    "Report": "runs.report",
    "Result": "metrics.result",
    "RunFailed": "runs.report",
    "TaskFailed": "errors",
    "TumorResult": "metrics.tumor_result",
    "Verdict": "verdicts.verdict",
    "analyse": "analysis.analysing",
    "apply": "screening.applying",
    "audit": "cohorts.auditing",
    "board": "boards.publishing",
    "build": "submissions.images",
    "cache_usage": "cache.pruning",
    "check": "gate.checking",
    "compare": "verdicts.comparing",
    "demo": "runs.running",
    "dry_run": "runs.forecast",
    "fetch": "fetching.fetch",
    "fit": "screening.fitting",
    "inject": "cohorts.injecting",
    "inspect": "cohorts.inspection",
    "load_results": "metrics.frame",
    "new": "submissions.scaffold",
    "read_result": "metrics.files",
    "result_schema": "metrics.files",
    "run": "runs.running",
    "score": "runs.supplied",
    "validate": "submissions.validation",
    "verify": "submissions.verification",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'cleanslide' has no attribute '{name}'")
    return getattr(import_module(f"cleanslide.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(_HOMES)
