"""The calls of the detector contract, with every answer checked, and what the work cost."""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import Field, ValidationError

from cleanslide.data.constants import WINDOW_CELLS
from cleanslide.data.phantom.recipes import sample_window
from cleanslide.data.slides.grid import has_aspect
from cleanslide.errors import BadInput, NotFinite, WrongShape
from cleanslide.runtime.detector import IMPORT, Detector
from cleanslide.runtime.placement import hardware, harness_versions
from cleanslide.runtime.process import Arrays, Message, Process, Settings, launch
from cleanslide.runtime.worker.pool import PIXELS
from cleanslide.userfiles import StrictModel

_MIN_SLIDE_MPP = 4
_LARGEST = float(np.finfo(np.float32).max) / 2


@dataclass(frozen=True)
class Capabilities:
    fits: bool
    saves: bool
    compares: bool = False
    whole_slide: bool = False


def probe(detector: Detector, settings: Settings) -> Capabilities:
    """Imports the detector, to learn which optional methods it has and whether it takes its parameters."""
    with launch(detector, replace(settings, forks=False), {}) as process:
        reply = process.last_reply
        methods = set(map(str, reply["methods"])) if isinstance(reply.get("methods"), list) else set()
        whole_slide = "score_slide" in methods and "score" not in methods
        if whole_slide and ((detector.manifest.mpp or 0) < _MIN_SLIDE_MPP or detector.encoders_for("score")):
            raise process.failure(f"has score_slide, which needs mpp = {_MIN_SLIDE_MPP} or more, and no encoder")
        if detector.manifest.supervised and "fit" not in methods:
            raise process.failure("is declared supervised, but has no method fit")
        wanted = {"score_slide" if whole_slide else "score", *(f"encode_{name}" for name in detector.encoders)}
        if missing := wanted - methods:
            raise process.failure(f"has no method {', '.join(sorted(missing))}")
        if len({"save", "load"} & methods) == 1:
            raise process.failure("has only one of save and load. Give it both, or neither")
        process.commit(IMPORT)
    if refused := reply.get("refused"):
        raise BadInput(f"{detector.submission.folder}: Detector() {refused!r:.200}. Check --set and [params].")
    return Capabilities("fit" in methods, {"fit", "save"} <= methods, "compare_fits" in methods, whole_slide)


@contextmanager
def constructed(detector: Detector, settings: Settings, **folders: tuple[Path, bool]) -> Iterator[Process]:
    with launch(detector, settings, folders) as process:
        needs_gpu = detector.device == "gpu"
        sample = {"sample": sample_window(detector.cache)} if detector.manifest.tuner else {}
        process.call("construct", sample, params=detector.params, weights=process.sandbox.weights, needs_gpu=needs_gpu)
        yield process


def _array(process: Process, answer: Message, method: str) -> np.ndarray:
    reply, arrays = answer
    if "out" not in arrays:
        raise process.failure(f"returned {reply.get('instead')!r:.200} from {method}, not real numbers", WrongShape)
    return arrays["out"]


def encode(process: Process, name: str, tiles: np.ndarray) -> np.ndarray:
    out = _array(process, process.call("encode", {PIXELS: tiles}, name=name), f"encode_{name}")
    if out.shape[:1] != tiles.shape[:1]:
        raise process.failure(f"returned shape {out.shape} from encode_{name} for {len(tiles)} tiles", WrongShape)
    if not np.isfinite(out).all():
        raise process.failure(f"returned NaN or infinite values from encode_{name}", NotFinite)
    return out


def compare_fits(process: Process, folders: list[str], windows: Arrays, seeds: list[int]) -> tuple[np.ndarray, ...]:
    _, found = process.call("compare_fits", windows, seeds=seeds, folders=folders)
    errors, differences = (found.get(name, np.empty(0)) for name in ("errors", "differences"))
    n, m = len(seeds), len(folders)
    if (errors.shape, differences.shape[:-1]) != ((n, m), (n, m, m)) or not differences.size:
        raise process.failure(f"must return errors ({n}, {m}) and differences ({n}, {m}, {m}, blocks)", WrongShape)
    if not (np.isfinite(errors).all() and np.isfinite(differences).all()):
        raise process.failure("returned NaN or infinite values from compare_fits", NotFinite)
    return errors, differences


def _check_finite(process: Process, scores: np.ndarray) -> None:
    if not (np.abs(scores, dtype=np.float64) < _LARGEST).all():
        raise process.failure("returned NaN or infinite scores", NotFinite)


def classify(process: Process, patches: Arrays, seeds: list[int]) -> np.ndarray:
    out = _array(process, process.call("score", patches, seeds=seeds), "score")
    if out.shape not in ((len(seeds),), (len(seeds), 1)):
        raise process.failure(f"returned shape {out.shape} from score. It must be ({len(seeds)},)", WrongShape)
    _check_finite(process, out)
    return out.ravel()


def score(process: Process, windows: Arrays, seeds: list[int]) -> np.ndarray:
    """Returns (n, types, h, w). A detector that names no types has one map."""
    out = _array(process, process.call("score", windows, seeds=seeds), "score")
    leading = len(seeds), *_types(process)
    if out.shape[:-2] != leading or not out.size or any(WINDOW_CELLS % side for side in out.shape[-2:]):
        raise process.failure(
            f"returned shape {out.shape} from score. "
            f"It must be ({', '.join(map(str, leading))}, h, w), where h and w divide {WINDOW_CELLS}",
            WrongShape,
        )
    return _checked_maps(process, out).reshape(len(seeds), -1, *out.shape[-2:])


def score_slide(process: Process, image: np.ndarray, seed: int) -> np.ndarray:
    """Returns (types, h, w)."""
    out = _array(process, process.call("score_slide", {PIXELS: image}, seed=seed), "score_slide")
    types, (rows, columns, _) = _types(process), image.shape
    if out.ndim < 2 or out.shape[:-2] != types or not out.size or not has_aspect(out.shape[-2:], columns, rows):
        raise process.failure(
            f"returned shape {out.shape} from score_slide. It must be ({''.join(f'{n}, ' for n in types)}h, w), "
            f"where h and w are in proportion to the image's {rows} rows and {columns} columns",
            WrongShape,
        )
    return _checked_maps(process, out).reshape(-1, *out.shape[-2:])


def _types(process: Process) -> tuple[int, ...]:
    return (count,) if (count := len(process.detector.manifest.classes)) else ()


def _checked_maps(process: Process, out: np.ndarray) -> np.ndarray:
    _check_finite(process, out)
    if process.detector.manifest.output == "mask" and not np.isin(out, (0, 1)).all():
        raise process.failure('returned values other than 0 and 1, though its output is "mask"')
    return out


class Cost(StrictModel):
    seconds: dict[str, float] = {}
    peak_memory_mb: float = Field(0, ge=0)
    versions: dict[str, str] = {}
    detector_versions: dict[str, str] = {}
    precisions: list[tuple[str, str]] = []  # Each tuned part of the detector, and the precision that it ran in.
    hardware: list[dict[str, Any]] = []

    @classmethod
    def total(cls, costs: Iterable["Cost | dict[str, Any]"]) -> "Cost":
        parts, seconds = [cls.model_validate(cost) for cost in costs], defaultdict[str, float](float)
        for stage, spent in (item for part in parts for item in part.seconds.items()):
            seconds[stage] += spent
        return cls(
            seconds=seconds,
            peak_memory_mb=max((part.peak_memory_mb for part in parts), default=0),
            versions={name: version for part in parts for name, version in part.versions.items()},
            detector_versions={name: version for part in parts for name, version in part.detector_versions.items()},
            precisions=sorted({pair for part in parts for pair in part.precisions}),
            hardware=[*{repr(machine): machine for part in parts for machine in part.hardware}.values()],
        )

    def divided(self, parts: int) -> "Cost":
        return self.model_copy(update={"seconds": {stage: spent / parts for stage, spent in self.seconds.items()}})

    @property
    def precision(self) -> str | None:
        """What the tuner ran in, such as "float16", or "float16 (scoring); float32 (training)"."""
        parts = defaultdict(list)
        for part, precision in self.precisions:
            parts[precision].append(part)
        named = (f"{kind} ({', '.join(names)})" if len(parts) > 1 else kind for kind, names in parts.items())
        return "; ".join(sorted(named)) or None


def finish_stage(process: Process, stage: str, began: float) -> Cost:
    """Commits a stage's work, and returns what it has cost since the `perf_counter` reading `began`."""
    seconds, reply = time.perf_counter() - began, process.last_reply
    process.commit(stage)
    usage = {name: reply.get(name) for name in ("peak_memory_mb", "detector_versions", "precisions")}
    here = {"versions": harness_versions(), "hardware": [hardware(process.settings.devices)]}
    try:
        return Cost.model_validate({"seconds": {stage.partition("_")[0]: seconds}, **usage, **here})
    except ValidationError:
        raise process.failure("sent a malformed report of its memory and libraries") from None
