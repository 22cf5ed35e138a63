"""A track is one task that detectors compete on. Shared code reaches a track's package only through its `Track`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, Any, Literal, get_args

if TYPE_CHECKING:
    from cleanslide.execution.contract import ContractChecks
    from cleanslide.reports.view import View
    from cleanslide.results.base import BaseResult
    from cleanslide.results.compare import Conclusion
    from cleanslide.results.run import StudyRun
    from cleanslide.results.study import BaseStudy

TrackName = Literal["artifact", "tumor"]  # Each is a package whose track.py defines TRACK.
TRACK_NAMES: tuple[TrackName, ...] = get_args(TrackName)
DEFAULT_TRACK: TrackName = "artifact"


@dataclass(frozen=True)
class Track:
    study: type[BaseStudy]
    result: type[BaseResult]
    view: View
    compare: Callable[[list[Any], list[Any], Any], Conclusion]  # Takes two arms' results, and a study or None.
    # These two are imported when called, because commands that only read results must not load imaging libraries.
    load_run: Callable[[], type[StudyRun]]
    load_checks: Callable[[], type[ContractChecks]]
    first_study: str  # The built-in study that a new detector should try first.
    scores_windows: bool  # Whether detectors return a map for each window. Only then do tiles and masks apply.


def get_track(name: TrackName) -> Track:
    return import_module(f"cleanslide.{name}.track").TRACK


def track_of(content: dict[str, Any]) -> TrackName:
    """Returns the track of a file's content. An unknown one is left for the default track's model to refuse."""
    return next((name for name in TRACK_NAMES if name == content.get("task")), DEFAULT_TRACK)
