"""The artifact track, as shared code sees it."""

from functools import partial
from pkgutil import resolve_name

from cleanslide.artifact.compare import compare_arms
from cleanslide.artifact.result import Result
from cleanslide.artifact.study import ArtifactStudy
from cleanslide.artifact.view import ArtifactView
from cleanslide.tracks import Track

TRACK = Track(
    study=ArtifactStudy,
    result=Result,
    view=ArtifactView(),
    compare=compare_arms,
    load_run=partial(resolve_name, "cleanslide.artifact.run:ArtifactRun"),
    load_checks=partial(resolve_name, "cleanslide.artifact.checks:ArtifactChecks"),
    first_study="phantom",
    scores_windows=True,
)
