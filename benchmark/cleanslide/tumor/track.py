"""The tumour track, as shared code sees it."""

from functools import partial
from pkgutil import resolve_name

from cleanslide.tracks import Track
from cleanslide.tumor.compare import compare_arms
from cleanslide.tumor.result import TumorResult
from cleanslide.tumor.study import TumorStudy
from cleanslide.tumor.view import TumorView

TRACK = Track(
    study=TumorStudy,
    result=TumorResult,
    view=TumorView(),
    compare=compare_arms,
    load_run=partial(resolve_name, "cleanslide.tumor.run:TumorRun"),
    load_checks=partial(resolve_name, "cleanslide.tumor.checks:TumorChecks"),
    first_study="tumor-phantom",
    scores_windows=False,
)
