"""How a run is carried out, and the study that it is asked for."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from pydantic import Field

from cleanslide.cache.store import Cache
from cleanslide.detection.process import Settings
from cleanslide.errors import BadInput
from cleanslide.runs.local import LocalExecutor
from cleanslide.runs.plan import Context, Progress
from cleanslide.userfiles import Strict, blaming
from cleanslide.verdicts.study import Design, Study, read_study


class Options(Strict):
    """None of these changes a result's numbers."""

    cache: Path | None = None
    workers: int | None = Field(None, ge=1, le=1024)
    batch_size: int = Field(4, ge=1, le=64)
    timeout: float | None = Field(None, gt=0, le=1e7)
    runtime: Literal["process"] | None = None
    executor: Literal["local"] = "local"
    overlays: bool = True
    progress: Progress | None = None

    def start(self, cache: Cache) -> LocalExecutor:
        context = Context(cache, Settings(self.batch_size, self.timeout))
        return LocalExecutor(context, self.workers, self.progress or (lambda *_: None))


def checked_options(options: dict[str, object]) -> Options:
    with blaming("options"):
        return Options.model_validate(options)


def chosen_study(study: str | Path | None, dataset: str | Path | None, seeds: Sequence[int] = ()) -> Study:
    """A run on a bare data set is a study with the default protocol and criteria, and no arms of its own."""
    if (study is None) == (dataset is None):
        raise BadInput("Give either a study or --dataset. A study names its own data set.")
    if any(type(seed) is not int or not 0 <= seed < 2**32 for seed in seeds):
        raise BadInput(f"--seed: must be a whole number from 0 to {2**32 - 1}.")
    if study is not None:
        return read_study(study)
    return Study(Design(dataset=str(dataset.absolute() if isinstance(dataset, Path) else dataset)), Path(), None)
