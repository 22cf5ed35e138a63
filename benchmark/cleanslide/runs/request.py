"""What a caller asked to have run."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cleanslide.detection.detector import find_submission
from cleanslide.errors import BadInput, Problems
from cleanslide.runs.arms import Lineup, entrant_lineup, study_lineup
from cleanslide.runs.tumor.planning import TumorArm, tumor_arms
from cleanslide.userfiles import blaming
from cleanslide.verdicts.study import Design, Study
from cleanslide.verdicts.tasks import read_any_study, read_study
from cleanslide.verdicts.tumor_study import ClassifierDesign, TumorDesign, TumorStudy


@dataclass(frozen=True)
class Request:
    study: Study
    lineup: Lineup
    problems: Problems  # Found so far. They are raised together with those of the data.


@dataclass(frozen=True)
class TumorRequest:
    study: TumorStudy
    arms: list[TumorArm]


def tumor_study(study: str | Path | None, dataset: str | Path | None, detector: str | Path | None) -> TumorStudy | None:
    """If that is the task: by the study's word or, on a bare data set, by the detector's."""
    if study is not None and dataset is None:
        return found if isinstance(found := read_any_study(study), TumorStudy) else None
    with suppress(BadInput):  # It is raised again, together with the data's faults.
        if study is None and dataset and detector and find_submission(detector, {}).manifest.task == "tumor":
            name = str(dataset.absolute()) if isinstance(dataset, Path) else dataset
            return TumorStudy(TumorDesign(dataset=name), Path(), None)
    return None


def chosen_study(study: str | Path | None, dataset: str | Path | None, fit_on: str | Path | None = None) -> Study:
    """A run on a bare data set is a study with the default protocol and criteria, and no arms of its own."""
    if (study is None) == (dataset is None):
        raise BadInput("Give either a study or --dataset. A study names its own data set.")
    if study is not None:
        if fit_on is not None:
            raise BadInput("--fit-on goes with --dataset. A study names what it is fitted on.")
        return read_study(study)
    scored, fitted = (str(name.absolute()) if isinstance(name, Path) else name for name in (dataset, fit_on))
    return Study(Design(dataset=str(scored), fit_on=fitted), Path(), None)


def plain_params(params: Mapping[str, Any] | None) -> dict[str, Any]:
    plain: dict = {name: str(value) if isinstance(value, Path) else value for name, value in (params or {}).items()}
    with blaming("--set"):
        ClassifierDesign(detector="", params=plain)
    return plain


def read_request(
    study: str | Path | None,
    dataset: str | Path | None = None,
    detector: str | Path | None = None,
    pools: Sequence[str] = (),
    seeds: Sequence[int] = (),
    params: Mapping[str, Any] | None = None,
    fit_on: str | Path | None = None,
    experiments: Sequence[int] = (),
) -> Request | TumorRequest:
    chosen = tumor_study(study, dataset, detector) or chosen_study(study, dataset, fit_on)
    if detector is None and (params or study is None):
        raise BadInput("--dataset and --set need --detector.")
    if any(type(seed) is not int or not 0 <= seed < 2**32 for seed in seeds):
        raise BadInput(f"--seed: must be a whole number from 0 to {2**32 - 1}.")
    if isinstance(chosen, TumorStudy):
        if pools or fit_on:
            raise BadInput("--pool and --fit-on are for the artifact track. The column 'split' says what is fitted on.")
        return TumorRequest(chosen, tumor_arms(chosen, detector, plain_params(params), experiments, seeds))
    if experiments:
        raise BadInput("--experiment is for the tumour track.")
    pools = [pools] if isinstance(pools, str) else pools
    problems, lineup = Problems(), Lineup([], [])
    with problems.gather():
        if detector is None:
            lineup = study_lineup(chosen, pools, seeds, problems)
        else:
            lineup = entrant_lineup(chosen, detector, plain_params(params), pools, seeds)
    return Request(chosen, lineup, problems)
