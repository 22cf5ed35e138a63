"""Reads a study of either task."""

from pathlib import Path

from pydantic import BaseModel

from cleanslide.builtin import locate
from cleanslide.cache.digests import file_digest
from cleanslide.errors import BadInput
from cleanslide.protocol import TaskName
from cleanslide.userfiles import read_toml
from cleanslide.verdicts.design import STUDY_COPY
from cleanslide.verdicts.study import Design, Study
from cleanslide.verdicts.tumor_study import TumorDesign, TumorStudy
from cleanslide.verdicts.verdict import StudyRecord

AnyStudy = Study | TumorStudy


class _Task(BaseModel):
    task: TaskName = "artifact"


def read_any_study(name: str | Path) -> AnyStudy:
    path = locate(name, "leaderboards", "study.toml")
    design = read_toml(path, TumorDesign) if read_toml(path, _Task).task == "tumor" else read_toml(path, Design)
    named = design.name or (path.parent.resolve().name if path.name in ("study.toml", STUDY_COPY) else path.stem)
    rest = path.parent, StudyRecord(name=named, digest=file_digest(path)), path
    return TumorStudy(design, *rest) if isinstance(design, TumorDesign) else Study(design, *rest)


def read_study(name: str | Path) -> Study:
    if isinstance(found := read_any_study(name), TumorStudy):
        raise BadInput(f"{found.file}: is a study of the tumour track, and this is for the artifact track.")
    return found
