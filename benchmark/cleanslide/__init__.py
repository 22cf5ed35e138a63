"""A fixed benchmark for artifact detectors in digital pathology."""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.4.0"

if TYPE_CHECKING:
    from cleanslide.artifact.criteria.verdict import Verdict as Verdict
    from cleanslide.artifact.result import Result as Result
    from cleanslide.cache.pruning import cache_usage as cache_usage
    from cleanslide.errors import BadInput as BadInput
    from cleanslide.errors import TaskFailed as TaskFailed
    from cleanslide.reports.board import board as board
    from cleanslide.reports.run_folder import Report as Report
    from cleanslide.reports.run_folder import RunFailed as RunFailed
    from cleanslide.results.compare import compare as compare
    from cleanslide.results.files import load_results as load_results
    from cleanslide.results.files import read_result as read_result
    from cleanslide.results.files import result_schema as result_schema
    from cleanslide.results.gate import check as check
    from cleanslide.tools.analyse.report import analyse as analyse
    from cleanslide.tools.audit import audit as audit
    from cleanslide.tools.debug import debug as debug
    from cleanslide.tools.export import export as export
    from cleanslide.tools.fetch import fetch as fetch
    from cleanslide.tools.inject import inject as inject
    from cleanslide.tools.inspect import inspect as inspect
    from cleanslide.tools.load import load_dataset as load_dataset
    from cleanslide.tools.qc.apply import apply as apply
    from cleanslide.tools.qc.fit import fit as fit
    from cleanslide.tools.run import demo as demo
    from cleanslide.tools.run import dry_run as dry_run
    from cleanslide.tools.run import run as run
    from cleanslide.tools.score import score as score
    from cleanslide.tools.submission import build as build
    from cleanslide.tools.submission import new as new
    from cleanslide.tools.validate import validate as validate
    from cleanslide.tools.verify import verify as verify
    from cleanslide.tumor.result import TumorResult as TumorResult

# Each name is imported on first use, so that `--help` and `compare` do not wait for the imaging libraries.
_EXPORTS = {
    "artifact.criteria.verdict": ["Verdict"],
    "artifact.result": ["Result"],
    "cache.pruning": ["cache_usage"],
    "errors": ["BadInput", "TaskFailed"],
    "reports.board": ["board"],
    "reports.run_folder": ["Report", "RunFailed"],
    "results.compare": ["compare"],
    "results.files": ["load_results", "read_result", "result_schema"],
    "results.gate": ["check"],
    "tools.analyse.report": ["analyse"],
    "tools.audit": ["audit"],
    "tools.debug": ["debug"],
    "tools.export": ["export"],
    "tools.fetch": ["fetch"],
    "tools.inject": ["inject"],
    "tools.inspect": ["inspect"],
    "tools.load": ["load_dataset"],
    "tools.qc.apply": ["apply"],
    "tools.qc.fit": ["fit"],
    "tools.run": ["demo", "dry_run", "run"],
    "tools.score": ["score"],
    "tools.submission": ["build", "new"],
    "tools.validate": ["validate"],
    "tools.verify": ["verify"],
    "tumor.result": ["TumorResult"],
}
_MODULE_OF = {name: module for module, names in _EXPORTS.items() for name in names}


def __getattr__(name: str) -> object:
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'cleanslide' has no attribute '{name}'")
    return getattr(import_module(f"cleanslide.{_MODULE_OF[name]}"), name)


def __dir__() -> list[str]:
    return sorted(_MODULE_OF)
