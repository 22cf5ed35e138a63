"""`apply` flags artifacts on slides that nobody annotated, with a model that `fit` wrote."""

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from cleanslide.artifact import protocol
from cleanslide.artifact.counts import SlideMap
from cleanslide.artifact.maps.scoring import ScoreSlides, coarse_scans, map_entry
from cleanslide.artifact.plan import FindTissue
from cleanslide.artifact.pools.layout import Layout
from cleanslide.builtin import built_in_names
from cleanslide.cache.store import Cache, Draft
from cleanslide.data.annotations.truth import read_truth
from cleanslide.data.constants import Level
from cleanslide.data.datasets.card import Card
from cleanslide.data.datasets.dataset import LabelledSlide
from cleanslide.data.datasets.discovery import slides_in
from cleanslide.data.datasets.listing import CARD_FILE, LIST_FILE, Listing, find_listing
from cleanslide.data.datasets.slide_list import MPP_RANGE, Row, table_bytes
from cleanslide.data.datasets.splits import check_names
from cleanslide.data.slides.reader import Pixels
from cleanslide.data.slides.slide import describe_slide
from cleanslide.data.tissue import TissueMasks
from cleanslide.errors import BadInput, Problems, shorten_list
from cleanslide.execution.arms import Arm, check_hidden, load_detectors, plain_params, probe_arms
from cleanslide.execution.context import RunContext, run_context
from cleanslide.execution.disk import check_disk
from cleanslide.execution.plan import Plan
from cleanslide.execution.slides import generated
from cleanslide.execution.tasks import plan_scoring
from cleanslide.outputs import Files, OutputFolder, check_writable, write_atomically
from cleanslide.reports.site import render
from cleanslide.runtime.batches import batches
from cleanslide.runtime.fitting import Fit
from cleanslide.tools.qc.flags import OUTPUT_SUFFIXES, FlagSlide
from cleanslide.tools.qc.model import CODE, FITTED, FittedModel, read_model, saved_files
from cleanslide.userfiles import StrictModel, as_bad_input, expand_home, read_text

PAGE = "index.html"
_SLIDES_PER_START = 8
_MUCH_UNSCORED, _MOSTLY_FLAGGED = 0.2, 0.5
_BATCH_FILE = ".applied.json"  # Says which model and slides the folder's results are of.


def read_batch(given: Sequence[str | Path], context: RunContext, notes: list[str]) -> Listing:
    """Joins files, folders and data sets into one list. Annotations are not read."""
    problems, rows, recipes, homes = Problems(), dict[Path, Row](), dict[Path, str](), []
    for name in given:
        path = expand_home(name).absolute()
        with problems.gather():
            if _is_data_set(name, path):
                listing = generated(find_listing(name, Path(), context.store, problems), context, problems)
                found, home, recipes = listing.rows, listing.home, recipes | (listing.recipes or {})
                listed = {file for row in found for file in (*row.files(), row.grandqc)}
                beside = slides_in(path)[0] if path.is_dir() else []
                if unlisted := [file.name for file in beside if file not in listed]:
                    notes.append(
                        f"These slides are in {path} but not in its list, and were left out: {shorten_list(unlisted)}."
                    )
            else:
                files, others = slides_in(path) if path.is_dir() else ([path], [])
                found = [Row(str(file), file, True, None, None, "", "", None) for file in files]
                home = path if path.is_dir() else path.parent
                notes += (
                    [f"These files were not taken for slides: {shorten_list([file.name for file in others])}."]
                    if others
                    else []
                )
            homes.append(home)
            for row in found:
                first = rows.get(key := row.slide.resolve(), row)
                if first.mpp and row.mpp and first.mpp != row.mpp:
                    problems.add(f"{row.place}: gives {row.slide.name} another mpp than {first.place} does.")
                rows[key] = replace(
                    first, annotation=None, tissue=None, grandqc=None, strength_map=None, mpp=first.mpp or row.mpp
                )
    if not rows and not problems.found:
        problems.add(f"{', '.join(map(str, given)) or 'SLIDE'}: no slide there. Give files, folders or a data set.")
    problems.raise_any()
    home = Path(os.path.commonpath(homes))
    batch = Listing(
        home / LIST_FILE, Card(), sorted(rows.values(), key=lambda row: row.slide), home, recipes
    ).all_labelled()
    check_names(batch, problems)
    problems.raise_any()
    return batch


def _is_data_set(name: str | Path, path: Path) -> bool:
    built_in = isinstance(name, str) and name in built_in_names("datasets", CARD_FILE)
    listed = path.is_dir() and any(file.name.lower() in (LIST_FILE, CARD_FILE) for file in path.iterdir())
    return built_in or listed or path.suffix.lower() == ".csv"


def open_batch(batch: Listing, level: Level, mpp: float | None, cache: Cache) -> dict[str, Layout | str]:
    """Returns each slide's layout, or why it cannot be read. `mpp` is for slides that state no pixel size."""
    names = batch.slide_names()

    def opened(row: Row) -> Layout | str:
        try:
            with as_bad_input(row.slide):
                row.slide.stat()
                if any("\ud800" <= letter <= "\udfff" for letter in str(row.slide)):
                    raise BadInput(f"{str(row.slide)!r}: its path is not UTF-8 text. Rename it.")
                try:
                    slide = describe_slide(row.slide, row.mpp, level)
                except BadInput:
                    slide = describe_slide(row.slide, row.mpp or mpp, level)
                pixels = Pixels.of(slide, cache)
        except BadInput as error:
            return str(error).replace("in the column 'mpp' of slides.csv", "with --mpp")
        name, identity = names[row.slide], (batch.recipes or {}).get(row.slide, pixels.identity)
        truth = read_truth(slide, None, None, batch.card, cache)
        return Layout.of(LabelledSlide(name, name, "", identity, pixels, truth), cache)

    with ThreadPoolExecutor(4) as threads:  # Hashing releases the interpreter's lock.
        return dict(zip((names[row.slide] for row in batch.rows), threads.map(opened, batch.rows), strict=True))


def _load_fit(model: FittedModel, weights: Mapping[str, Any], batch: Listing, context: RunContext) -> Fit:
    record, problems, saved = model.record, Problems(), model.folder / FITTED
    arms = [Arm("model", model.submission(weights), (record.seed,))]
    detectors = load_detectors(arms, "artifact", context, problems)
    problems.raise_any()
    detector = detectors["model"]
    same = {
        path: detector.digests[path] == record.detector.weights.get(name) for name, path in detector.weights.items()
    }
    same[model.folder / CODE] = detector.has_code(record.detector.code_digest)
    same[saved] = record.fitted.items() <= saved_files(saved).items()
    for place in (place for place in same if not same[place]):
        problems.add(f"{place}: is not what the model was made with, so its threshold would not hold.")
    problems.raise_any()
    loaded, failures = probe_arms(arms, detectors, context, problems)
    check_hidden(batch, [context.cache.root], loaded, problems)
    problems.raise_any()
    for error in failures.values():
        raise error

    def copy(draft: Draft) -> None:
        (draft.path / "model").mkdir()
        for name in record.fitted:
            write_atomically(draft.path / "model" / name, saved / name, flush=False)

    entry = context.cache.entry("models", record.fitted, record.seed).ensure(copy)
    return Fit(detector, loaded[0].capabilities, None, record.seed, entry)


def _check_folder(folder: OutputFolder, batch: Mapping[str, Any], names: Iterable[str]) -> None:
    """A folder can be used again only for the same model, and for the same or more slides."""
    with as_bad_input(file := folder.path / _BATCH_FILE):
        earlier = _Batch.model_validate_json(read_text(file)) if file.exists() else _Batch(**batch)
    if earlier.model != batch["model"] or set(earlier.slides) - set(batch["slides"]):
        raise BadInput(f"{folder.path}: holds results of another model or of other slides. Give --out another folder.")
    folder.recorded = earlier.files | {_BATCH_FILE: []} | folder.recorded
    folder.check_free_for(names)


class _Batch(StrictModel):
    model: str
    slides: list[str]
    files: dict[str, list[str]] = {}  # Release 0.3.0 kept the folder's ledger here.


@dataclass(frozen=True)
class SlideQuality:
    """The figures of one slide. A slide that could not be finished has a `problem` instead."""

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
class QualityReport:
    slides: list[SlideQuality]  # The worst first.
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
) -> QualityReport:
    """`slides` are files, folders or data sets. The answer is false if any slide could not be finished."""
    if mpp is not None and not MPP_RANGE[0] <= mpp <= MPP_RANGE[1]:
        raise BadInput(f"--mpp {mpp:g}: give µm per pixel, from {MPP_RANGE[0]:g} to {MPP_RANGE[1]:g}.")
    found, notes, out = read_model(model), list[str](), Path(out)
    with run_context(options) as context:
        batch = read_batch([slides] if isinstance(slides, str | Path) else [*slides], context, notes)
        paths = {name: path for path, name in batch.slide_names().items()}
        if out.resolve() in {folder.resolve() for folder in (batch.home, *(path.parent for path in paths.values()))}:
            raise BadInput(f"{out}: holds the slides. Give --out a folder inside or beside it.")
        if found.record.protocol_version != protocol.VERSION:
            notes.append("The model was fitted under another version of the protocol, so its rates may not hold.")
        places = {name: {kind: f"{kind}/{name}{suffix}" for kind, suffix in OUTPUT_SUFFIXES.items()} for name in paths}
        wanted = [*(place for own in places.values() for place in own.values()), LIST_FILE, PAGE]
        about = {"model": found.digest, "slides": sorted(str(path.resolve()) for path in paths.values())}
        check_writable(out)
        _check_folder(folder := OutputFolder(out), about, wanted)
        fit = _load_fit(found, plain_params(weights), batch, context)
        outcomes = _flagged(open_batch(batch, found.record.level, mpp, context.cache), fit, found, context)
        notes += coarse_scans(
            fit.detector.manifest.mpp,
            (each.map.layout.slide for each in outcomes.values() if isinstance(each, FlagSlide)),
        )
        qualities = sorted((_quality(name, paths[name], each, found) for name, each in outcomes.items()), key=_worst)
        files: Files = {_BATCH_FILE: json.dumps(about).encode()}
        files |= {
            places[name][kind]: file
            for name, each in outcomes.items()
            if isinstance(each, FlagSlide)
            for kind, file in each.files().items()
        }
        page = render("applied.html", slides=qualities, model=found.record, places=places, notes=notes)
        files |= {LIST_FILE: table_bytes([*map(_row, qualities)]), PAGE: page}
        with as_bad_input(out), folder.locked():
            _check_folder(folder, about, wanted)  # Another command may have written there in the meantime.
            folder.write(files)
            folder.remove(
                name
                for name in folder.recorded
                if name not in files and name.split("/")[0] in OUTPUT_SUFFIXES and name.count("/") == 1
            )
    return QualityReport(
        qualities, out, notes + [f"What the detector printed is in {context.logs}."] * bool(context.logs)
    )


def _flagged(
    opened: Mapping[str, Layout | str], fit: Fit, model: FittedModel, context: RunContext
) -> dict[str, FlagSlide | str]:
    """Returns each slide's finished task, or what stopped it."""
    causes = {name: each for name, each in opened.items() if isinstance(each, str)}
    layouts = {name: each for name, each in opened.items() if isinstance(each, Layout)}
    check_disk(plan := Plan.of({name: FindTissue(each.entry, each) for name, each in layouts.items()}), context)
    causes |= {name: str(error) for name, error in context.executor.execute(plan).items()}
    flags = {
        name: FlagSlide.of(SlideMap(layout, map_entry(fit, layout, context.cache)), model.record.rule, context.cache)
        for name, layout in layouts.items()
        if name not in causes
    }
    # Slides share a start of the detector, and so a failure. Those that met one are then tried alone.
    left: Sequence[str] = [name for name, flag in flags.items() if not (flag.done() and flag.map.entry.done)]
    for size in (_SLIDES_PER_START, 1):
        plan = Plan()
        for group in batches(left, size):
            distinct = {flags[name].map.entry: flags[name].map for name in group}
            score = ScoreSlides.of(fit, [each.layout for each in distinct.values()], context.cache, apart=True)
            plan_scoring(plan, [score], context.cache)
            for name in group:
                plan.goals[name] = {score.key, plan.add(flags[name], [score.key])}
        check_disk(plan, context)
        failures = context.executor.execute(plan)
        left = [*failures]
    return {**flags, **causes, **{name: str(error) for name, error in failures.items()}}


def _quality(name: str, path: Path, outcome: FlagSlide | str, model: FittedModel) -> SlideQuality:
    if isinstance(outcome, str):
        return SlideQuality(name, path, problem=outcome)
    tissue, unscored, flagged = outcome.entry.facts["mm2"]
    cautions = [] if tissue or unscored else ["No tissue was found, so nothing was scored."]
    if unscored > _MUCH_UNSCORED * (tissue + unscored):
        cautions.append(f"{unscored / (tissue + unscored):.0%} of its tissue is in pieces too small to be scored.")
    if not tissue:
        return SlideQuality(name, path, tissue, unscored, flagged, caution=cautions[0])
    seen, (mean, clear) = model.record.seen, TissueMasks.read_appearance(outcome.map.layout.masks) or (None, None)
    distance = seen.stain.distance(mean) if seen.stain and mean else None
    reasons = seen.outside(distance, clear)
    if flagged > _MOSTLY_FLAGGED * tissue:
        reasons.insert(0, f"{flagged / tissue:.0%} of it is flagged, which is right only if it is damaged all over")
    if reasons:
        cautions.append(f"It is unlike the model's training slides, so its flags may mislead: {'; '.join(reasons)}.")
    return SlideQuality(name, path, tissue, unscored, flagged, flagged / tissue, distance, clear, " ".join(cautions))


def _worst(slide: SlideQuality) -> tuple[bool, float, str]:
    return not slide.problem, -(2 if slide.flagged_share is None else slide.flagged_share), slide.name


def _row(slide: SlideQuality) -> dict[str, str]:
    return {
        name: "" if value is None else f"{value:.4f}" if isinstance(value, float) else " ".join(str(value).split())
        for name, value in asdict(slide).items()
    }
