"""Applies a model to slides that nobody annotated."""

import shutil
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from cleanslide import protocol
from cleanslide.boards.pages import render
from cleanslide.cache.store import Draft
from cleanslide.counts.judging import SlideMap
from cleanslide.detection.fitting import Fit
from cleanslide.detection.order import batches
from cleanslide.errors import BadInput, Problems
from cleanslide.maps.scoring import map_entry
from cleanslide.pools.layout import Layout
from cleanslide.protocol import PLAIN_POOLS
from cleanslide.runs.admission import admit, check_hidden, settle_all
from cleanslide.runs.arms import DEFAULT_POOL, Arm
from cleanslide.runs.disk import check_disk
from cleanslide.runs.options import Workshop, checked_options, workshop
from cleanslide.runs.plan import Plan
from cleanslide.runs.planning import plan_windows
from cleanslide.runs.request import plain_params
from cleanslide.runs.tasks import FindTissue
from cleanslide.screening.batch import open_batch, read_batch
from cleanslide.screening.destination import Destination
from cleanslide.screening.flagging import KINDS, Flag
from cleanslide.screening.model import CODE, FITTED, Model, read_model, saved_files
from cleanslide.slides.listing import LIST_FILE, Listing
from cleanslide.slides.slide_list import MPP_RANGE
from cleanslide.slides.table import table_bytes
from cleanslide.tissue.survey import Survey

PAGE = "index.html"
_SLIDES_A_START = 8
_MUCH_UNSCORED = 0.2


@dataclass(frozen=True)
class Screened:
    """One slide. One that could not be finished has a `problem`, and no figures."""

    name: str
    slide: Path
    tissue_mm2: float | None = None
    unscored_mm2: float | None = None  # Further tissue, in windows that hold too little to be scored.
    flagged_mm2: float | None = None
    flagged_share: float | None = None
    stain_distance: float | None = None
    clear_space: float | None = None
    caution: str = ""
    problem: str = ""


@dataclass(frozen=True)
class Applied:
    slides: list[Screened]  # The worst first.
    out: Path
    notes: list[str] = field(default_factory=list)

    def __bool__(self) -> bool:
        return not any(each.problem for each in self.slides)


def apply(
    model: str | Path,
    slides: str | Path | Iterable[str | Path],
    *,
    out: str | Path,
    mpp: float | None = None,
    weights: Mapping[str, Any] | None = None,
    **options: Any,
) -> Applied:
    """`slides` are files, folders or data sets. The answer is false if any slide could not be finished."""
    if mpp is not None and not MPP_RANGE[0] <= mpp <= MPP_RANGE[1]:
        raise BadInput(f"--mpp {mpp:g}: give µm per pixel, from {MPP_RANGE[0]:g} to {MPP_RANGE[1]:g}.")
    found, notes, out = read_model(model), list[str](), Path(out)
    with workshop(checked_options(options)) as shop:
        batch = read_batch([slides] if isinstance(slides, str | Path) else [*slides], shop, notes)
        paths = {name: path for path, name in batch.slide_names().items()}
        if out.resolve() in {folder.resolve() for folder in (batch.home, *(path.parent for path in paths.values()))}:
            raise BadInput(f"{out}: holds the slides. Give --out a folder inside or beside it.")
        if found.record.protocol_version != protocol.VERSION:
            notes.append("The model was fitted under another version of the protocol, so its rates may not hold.")
        places = {name: {kind: f"{kind}/{name}{suffix}" for kind, suffix in KINDS.items()} for name in paths}
        wanted = [*(place for own in places.values() for place in own.values()), LIST_FILE, PAGE]
        destination = Destination(out, found.digest, sorted(str(path.resolve()) for path in paths.values()), wanted)
        destination.check()
        fit = _loaded(found, plain_params(weights), batch, shop)
        outcomes = _flagged(open_batch(batch, found.record.level, mpp, shop.cache), fit, found, shop)
        screened = sorted((_screened(name, paths[name], each, found) for name, each in outcomes.items()), key=_worst)
        files: dict[str, bytes | Path] = {
            places[name][kind]: file
            for name, each in outcomes.items()
            if isinstance(each, Flag)
            for kind, file in each.files().items()
        }
        page = render("applied.html", slides=screened, model=found.record, places=places, notes=notes)
        destination.write(files | {LIST_FILE: table_bytes([*map(_row, screened)]), PAGE: page})
    return Applied(screened, out, notes)


def _loaded(model: Model, weights: Mapping[str, Any], batch: Listing, shop: Workshop) -> Fit:
    record, problems = model.record, Problems()
    arm = Arm("model", model.submission(weights), DEFAULT_POOL, PLAIN_POOLS[DEFAULT_POOL], (record.seed,))
    detectors = settle_all([arm], shop, problems)
    problems.raise_any()
    detector, saved = detectors[arm.name], model.folder / FITTED
    for place, same in (
        (model.folder / CODE, detector.code_digest == record.detector.code_digest),
        (saved, record.fitted.items() <= saved_files(saved).items()),
        *(
            (path, detector.weight_digests[name] == record.detector.weights.get(name))
            for name, path in detector.weights.items()
        ),
    ):
        if not same:
            problems.add(f"{place}: is not what the model was made with, so its threshold would not hold.")
    problems.raise_any()
    entrants, failures = admit([arm], detectors, shop, problems)
    check_hidden(batch, [shop.cache.root], entrants, problems)
    problems.raise_any()
    for error in failures.values():
        raise error

    def copy(draft: Draft) -> None:
        (draft.path / "model").mkdir()
        for name in record.fitted:
            (target := draft.path / "model" / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(saved / name, target)
        draft.facts["costs"] = []

    return Fit.saved(
        detector,
        entrants[0].abilities,
        record.seed,
        shop.cache.entry("models", detector.key, record.fitted, record.seed).ensure(copy),
    )


def _flagged(opened: Mapping[str, Layout | str], fit: Fit, model: Model, shop: Workshop) -> dict[str, Flag | str]:
    """Each slide's finished work, or what stopped it."""
    causes = {name: each for name, each in opened.items() if isinstance(each, str)}
    layouts, plan = {name: each for name, each in opened.items() if isinstance(each, Layout)}, Plan()
    for name, layout in layouts.items():
        plan.add(FindTissue(layout.entry, layout), goal=name)
    check_disk(plan, shop)
    causes |= {name: str(error) for name, error in shop.executor.execute(plan).items()}
    flags = {
        name: Flag.of(SlideMap(layout, map_entry(fit, layout, shop.cache)), model.record.rule, shop.cache)
        for name, layout in layouts.items()
        if name not in causes
    }
    # Slides share a start of the detector, and so a failure. Those that met one are then tried alone.
    left: Sequence[str] = [name for name, flag in flags.items() if not (flag.done() and flag.map.entry.done)]
    for size in (_SLIDES_A_START, 1):
        plan = Plan()
        for group in batches(left, size):
            distinct = {flags[name].map.entry: flags[name].map for name in group}
            score = plan_windows(plan, fit, [each.layout for each in distinct.values()], shop.cache)
            for name in group:
                plan.goals[name] = {score, plan.add(flags[name], [score])}
        check_disk(plan, shop)
        failures = shop.executor.execute(plan)
        left = [*failures]
    return {**flags, **causes, **{name: str(error) for name, error in failures.items()}}


def _screened(name: str, path: Path, outcome: Flag | str, model: Model) -> Screened:
    if isinstance(outcome, str):
        return Screened(name, path, problem=outcome)
    tissue, unscored, flagged = outcome.entry.facts["mm2"]
    cautions = [] if tissue or unscored else ["No tissue was found, so nothing was scored."]
    if unscored > _MUCH_UNSCORED * (tissue + unscored):
        cautions.append(f"{unscored / (tissue + unscored):.0%} of its tissue is too pale or too small to be scored.")
    if not tissue:
        return Screened(name, path, tissue, unscored, flagged, caution=cautions[0])
    seen, (mean, clear) = model.record.seen, Survey.look_in(outcome.map.layout.survey) or (None, None)
    distance = seen.stain.distance(mean) if seen.stain and mean else None
    if reasons := seen.outside(distance, clear):
        cautions.append(f"Outside what the model saw, so its flags may mislead: {'; '.join(reasons)}.")
    return Screened(name, path, tissue, unscored, flagged, flagged / tissue, distance, clear, " ".join(cautions))


def _worst(slide: Screened) -> tuple[bool, float, str]:
    return not slide.problem, -(2 if slide.flagged_share is None else slide.flagged_share), slide.name


def _row(slide: Screened) -> dict[str, str]:
    return {
        name: "" if value is None else f"{value:.4f}" if isinstance(value, float) else " ".join(str(value).split())
        for name, value in asdict(slide).items()
    }
