"""Runs a study of the artifact track, and puts its results together."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from cleanslide.artifact.cohort import Cohort, open_cohort, ungenerated_cohort, with_guessed_layouts, with_ink_kept
from cleanslide.artifact.compare import beside_published, judge_in, questions
from cleanslide.artifact.counts import FoldEvaluation
from cleanslide.artifact.criteria.base import forced_folds
from cleanslide.artifact.criteria.verdict import Verdict
from cleanslide.artifact.maps.scoring import coarse_scans
from cleanslide.artifact.metrics import measure
from cleanslide.artifact.overlay import overlay_tasks
from cleanslide.artifact.plan import ArtifactArm, ArtifactTrial, lay_out, layout_plan, plan_trials
from cleanslide.artifact.pools.pool import PoolSpec
from cleanslide.artifact.pools.records import check_masks, pool_notes, pool_record, read_pool_spec, stain_record
from cleanslide.artifact.protocol import DEFAULT_POOL, PLAIN_POOLS, SENSITIVITY_REGION, ProtocolName, ProtocolOptions
from cleanslide.artifact.result import PoolRecord, Result
from cleanslide.artifact.slide_counts import SlideCounts, artifact_types
from cleanslide.artifact.study import ArtifactStudy, Comparison
from cleanslide.builtin import require_built_in
from cleanslide.cache.digests import slug
from cleanslide.data.constants import UNANNOTATED, Output
from cleanslide.data.datasets.listing import CARD_FILE, Listing, read_listing
from cleanslide.data.datasets.splits import group_by
from cleanslide.errors import Problems
from cleanslide.execution.plan import EntryTask, Plan
from cleanslide.execution.slides import generation_plan
from cleanslide.results.base import INTERVALS, DetectorRecord
from cleanslide.results.metrics import MetricSet
from cleanslide.results.run import RunRequest, StudyRun, detector_record, provenance_of
from cleanslide.results.study import BaseStudy, choose_study
from cleanslide.results.table import Table
from cleanslide.runtime.calls import Cost
from cleanslide.runtime.detector import Detector
from cleanslide.runtime.manifest import Submission, find_submission
from cleanslide.userfiles import as_bad_input

_INVERTED_AUROC = 0.45


class ArtifactRun(StudyRun[ArtifactStudy, ArtifactArm, ArtifactTrial]):
    options = {"pools"}
    comparisons: Sequence[Comparison] = ()

    def requested_arms(self, request: RunRequest, problems: Problems) -> list[ArtifactArm]:
        pools = [request.pools] if isinstance(request.pools, str) else request.pools
        if taken := self.study.pools.keys() & PLAIN_POOLS.keys():
            problems.add(f"{self.study.file}: the pool '{min(taken)}' is built in. Give yours another name.")
        study, arms = self.study, []
        if request.detector is not None:
            for pool in (pool for pool in pools if pool not in study.pool_rules):
                problems.add(f"--pool {pool}: unknown. The pools are {', '.join(study.pool_rules)}.")
            submissions, known = request.submissions(), [pool for pool in pools if pool in study.pool_rules]
            for submission in submissions if known or not pools else ():
                arms += self._outside_arms(submission, known, request.seeds)
            if request.sweep:
                self.label = "-".join(
                    [find_submission(request.detector, request.params).arm_name, *sorted(request.sweep)]
                )
            return arms
        for pool in (pool for pool in pools if pool not in {arm.pool for arm in study.arms.values()}):
            problems.add(f"--pool {pool}: no arm of the study uses it. Add --detector to run one on it.")
        for name, arm in study.arms.items():
            with problems.gather():
                if not pools or arm.pool in pools:
                    seeds = tuple(dict.fromkeys(request.seeds or study.seeds_of(arm)))
                    arms.append(ArtifactArm(name, self.submission_of(arm), seeds, arm.pool, arm.test_on))
        self.comparisons, self.label = study.comparisons, "custom" if pools or request.seeds else None
        return arms

    def _outside_arms(self, submission: Submission, pools: Sequence[str], seeds: Sequence[int]) -> list[ArtifactArm]:
        """Puts a detector on the study's pools and seeds, and in each comparison that it makes within one detector."""
        study, arms, self.label = self.study, [], submission.arm_name
        pools = pools or [arm.pool for arm in study.arms.values()] or [*study.pools] or [DEFAULT_POOL]
        for pool in dict.fromkeys(pools):
            for test_on in dict.fromkeys([arm.test_on for arm in study.arms.values() if arm.pool == pool] or [None]):
                taken = study.arms.get(name := self.label + _suffix(pool, test_on))
                self.check_name_free(submission, name, taken, not taken or taken.pool == pool)
                peers = [taken] if taken else study.arms_on(pool, test_on)
                theirs = [seed for arm in peers for seed in study.seeds_of(arm)]
                chosen = tuple(dict.fromkeys(seeds or theirs or study.seeds))
                arms.append(ArtifactArm(name, submission, chosen, pool, test_on))
        pairs = [] if study.file else [Comparison(baseline=arms[0].name, candidate=arm.name) for arm in arms[1:]]
        for each in study.comparisons:
            compared = [study.arms[name] for name in each.arms]
            old, *via, new = (self.label + _suffix(arm.pool, arm.test_on) for arm in compared)
            # The published answer is dropped, since it is about the study's own detector.
            pair = each.model_copy(update={"baseline": old, "via": via, "candidate": new, "published": None})
            alike = all((arm.detector, arm.params) == (compared[0].detector, compared[0].params) for arm in compared)
            if alike and old != new and pair not in pairs:
                pairs.append(pair)
        self.comparisons = [*self.comparisons, *pairs]
        return arms

    def read_listings(self, problems: Problems) -> list[Listing]:
        study, store = self.study, self.context.store
        self._listings: dict[str, Listing] = {}
        for name in dict.fromkeys(filter(None, [study.fit_on, *(arm.test_on for arm in self.arms)])):
            with problems.gather():
                self._listings[name] = read_listing(name, study.folder, store, problems)
        self.listing = read_listing(study.dataset, study.folder, store, problems)
        return [self.listing, *self._listings.values()]

    def listing_of(self, arm: ArtifactArm) -> Listing | None:
        return self._listings.get(arm.test_on) if arm.test_on else self.listing

    def open_data(self, problems: Problems) -> None:
        study, fitted = self.study, [each.arm for each in self.loaded if each.capabilities.fits]
        fit_on, rows = self._listings.get(study.fit_on or ""), [row for row in self.listing.rows if row.labelled]
        one_fold = len({row.fold or row.case or row.slide for row in rows}) == 1
        if one_fold and not study.fit_on and any(not arm.test_on for arm in fitted):
            problems.add(
                f"{self.listing.path}: all slides are of one fold or case, so its pool is empty. Fitting needs two."
            )
        for pool in dict.fromkeys(arm.pool for arm in fitted):
            with problems.gather():
                check_masks(pool, study, fit_on or self.listing)
        tests = {arm.test_on: self.listing_of(arm) for arm in self.arms if arm.test_on}
        opened = {}
        for name, listing in (({None: self.listing} if fit_on else {}) | tests).items():
            with problems.gather():
                if listing:
                    opened[name] = self._open(listing.without_folds(), problems)
        pooled = self._open(fit_on.without_folds() if fit_on else self.listing, problems)
        problems.raise_any()
        self.cohorts = {None: pooled} | {
            name: pooled.testing(test, self.context.cache) for name, test in opened.items()
        }
        self.specs = {arm.pool: PoolSpec(study.pool_rules[arm.pool]) for arm in self.arms}
        for pool in dict.fromkeys(arm.pool for arm in fitted):
            with problems.gather():
                self.specs[pool] = read_pool_spec(pool, study, self.cohorts[None])

    def _open(self, listing: Listing, problems: Problems) -> Cohort:
        if self.dry and generation_plan(listing, self.context.cache).pending():
            return ungenerated_cohort(listing, self.study.protocol, self.context.cache)
        return open_cohort(listing, self.study.protocol, self.context, problems)

    def comparison_key(self, arm: ArtifactArm) -> tuple[str, str]:
        return self.cohorts[arm.test_on].comparison_key

    def comparison_keys(self) -> set[tuple[str, str]]:
        return {cohort.comparison_key for cohort in self.cohorts.values()}

    def prepare(self) -> None:
        lay_out(self.cohorts.values(), self.context, any(each.capabilities.fits for each in self.loaded))

    def plan(self) -> tuple[Plan, list[ArtifactTrial]]:
        return plan_trials(self.loaded, self.cohorts, self.specs, self.context.cache)

    def dry_plans(self) -> tuple[list[Plan], list[str]]:
        cohorts, specs, cache, notes = self.cohorts, self.specs, self.context.cache, []
        layouts = layout_plan(cohorts.values(), any(each.capabilities.fits for each in self.loaded))
        if layouts.pending():
            notes.append(
                "Where tissue has not been found yet, tiles and maps are counted as if slides were all tissue."
            )
            cohorts = {name: with_guessed_layouts(cohort) for name, cohort in cohorts.items()}
            specs = {name: with_ink_kept(spec) for name, spec in specs.items()}
        listings = [self.listing, *self._listings.values()]
        generating = {task.key: task for each in listings for task in generation_plan(each, cache).tasks.values()}
        return [Plan.of(generating), layouts, plan_trials(self.loaded, cohorts, specs, cache)[0]], notes

    def result_of(self, trial: ArtifactTrial) -> Result:
        arm, cohort = trial.loaded.arm, trial.cohort
        pool = pool_record(arm.pool, trial.spec, trial.pools, cohort)
        slides = {slide.name: slide for each in (cohort.pooled, cohort) for slide in each.dataset.slides}.values()
        notes = [
            *pool_notes(trial.spec, trial.pools, cohort),
            *coarse_scans(trial.loaded.detector.manifest.mpp, slides),
        ]
        result = assemble(arm.name, trial.loaded.detector, pool, trial.seed, trial.evaluations, cohort, notes)
        return result.model_copy(update={"stain": stain_record(trial.pools, cohort)})

    def overlays(self, trials: Sequence[ArtifactTrial]) -> dict[str, EntryTask]:
        tasks: dict[str, EntryTask] = {}
        for own in group_by(trials, lambda trial: trial.loaded.arm.test_on):
            first_seeds = [trial for trial in own if trial.seed == trial.loaded.arm.seeds[0]] or own
            cohort, shown = own[0].cohort, {trial.loaded.arm.name: trial.evaluations for trial in first_seeds}
            folder = f"{slug(cohort.dataset.name)}/" if own[0].loaded.arm.test_on else ""
            tasks |= {folder + name: task for name, task in overlay_tasks(shown, cohort, self.context.cache).items()}
        return tasks

    def map_files(self, trial: ArtifactTrial) -> dict[str, Path]:
        return {each.layout.slide.name: each.file for fold in trial.evaluations for each in fold.maps}

    def verdicts(self, results: Sequence[Result]) -> tuple[list[Verdict], list[Table]]:
        """A verdict needs every seed of its arms. One on the seeds that happened to finish would be another verdict."""
        finished = {(result.arm, result.seed) for result in results}
        whole = {arm.name: {*arm.seeds} for arm in self.arms if all((arm.name, seed) in finished for seed in arm.seeds)}
        possible = [c for c in self.comparisons if all(n in whole and whole[n] >= {*(c.seeds or ())} for n in c.arms)]
        verdicts = [judge_in(self.study, comparison, results) for comparison in possible]
        return verdicts, [*filter(None, [questions(verdicts), beside_published(results, self.study.published)])]

    @classmethod
    def study_for(cls, claimed: Result, file: Path, dataset: str | Path | None, fit_on: str | Path | None) -> BaseStudy:
        dataset = dataset or require_built_in(claimed.dataset.name, "datasets", CARD_FILE, file, "--dataset or --study")
        if claimed.pool.dataset and not fit_on:
            fit_on = require_built_in(claimed.pool.dataset.name, "datasets", CARD_FILE, file, "--fit-on or --study")
        with as_bad_input(file):
            stated = {"level": (claimed.protocol.model_extra or {}).get("level"), "folds": max(2, len(claimed.folds))}
            protocol = ProtocolOptions.model_validate(stated)
        return choose_study(None, dataset, fit_on).model_copy(update={"protocol": protocol})

    @classmethod
    def for_result(cls, study: ArtifactStudy, claimed: Result) -> ArtifactStudy:
        return study.model_copy(update={"protocol": study.protocol.model_copy(update={"name": claimed.protocol.name})})

    def arm_for(self, claimed: Result, submission: Submission) -> tuple[ArtifactArm | None, str]:
        pool, test_on = claimed.pool, self.study.test_of(claimed)
        rule, own = self.study.pool_rules.get(pool.name), self.study.arms.get(claimed.arm)
        if rule is None or (rule.tissue, rule.balance, rule.size_of) != (pool.tissue, pool.balance, pool.size_of):
            return None, f"Its pool is not what '{pool.name}' means. If a study defines it so, give --study."
        if own and own.pool != pool.name:
            return None, f"The study's arm '{claimed.arm}' has the pool '{own.pool}', not '{pool.name}'."
        arm = ArtifactArm(claimed.arm, submission, (claimed.seed or 0,), pool.name, test_on)
        return arm, _suffix(pool.name, test_on)


def _suffix(pool: str, test_on: str | None) -> str:
    return f"-{pool}" + (f"-on-{Path(test_on).name}" if test_on else "")


def assemble(
    arm: str,
    detector: Detector | DetectorRecord,
    pool: PoolRecord,
    seed: int | None,
    evaluations: Sequence[FoldEvaluation],
    cohort: Cohort,
    notes: Iterable[str] = (),
) -> Result:
    """For supplied maps, `detector` is only a record."""
    rules, by_fold, costs = zip(*(evaluation.records() for evaluation in evaluations), strict=True)
    slides = sorted((slide for fold in by_fold for slide in fold), key=lambda slide: slide.name)
    ran, record = (detector, detector_record(detector)) if isinstance(detector, Detector) else (None, detector)
    protocol = cohort.protocol_record
    metrics = measure(slides, protocol.name, protocol.allowed_types)
    result = Result(
        schema_version=1,
        task="artifact",
        arm=arm,
        dataset=cohort.dataset_record,
        protocol=protocol,
        detector=record,
        pool=pool,
        seed=seed,
        incomplete=None,
        notes=[
            *cohort.notes(),
            *notes,
            *_remarks(metrics, slides, record.output, protocol.name),
            *_type_notes(record, slides),
        ],
        metrics=metrics,
        intervals=INTERVALS,
        folds=list(rules),
        slides=slides,
        provenance=provenance_of(Cost.total(costs), ran),
    )
    return result.model_copy(update={"incomplete": result.incomplete_reason()})


def _type_notes(detector: DetectorRecord, slides: Sequence[SlideCounts]) -> Iterator[str]:
    types = artifact_types(slides)
    if detector.classes and types and not {*types} & {*detector.classes}:
        yield f"None of its types ({', '.join(detector.classes)}) is one of the data set's ({', '.join(types)})."


def _remarks(
    metrics: MetricSet, slides: Sequence[SlideCounts], output: Output, protocol: ProtocolName
) -> Iterator[str]:
    regions = [slide.regions[SENSITIVITY_REGION] for slide in slides]
    flagged, cells, annotated = np.sum([(r.total_flagged, r.total, r.annotated) for r in regions], axis=0)
    marked = (slide for slide in slides if slide.windows and not slide.clean)
    if missed := [slide.name for slide in marked if sum(slide.ranked.values()) == slide.ranked[UNANNOTATED]]:
        yield f"The annotation misses all scored tissue, so adds nothing to sensitivity: {', '.join(missed)}."
    if protocol == "paper":  # Only there is clean FP in the main table.
        if not any(slide.clean and slide.windows for slide in slides):
            yield "No clean slide has tissue, so clean FP is undefined."
        yield from forced_folds(slides, output)
        if not flagged and output == "scores":
            yield "The paper's rule flags nothing on these maps, so its clean FP and F1 say nothing of their quality."
    if output == "mask" and not (metrics.fp["all"].value or metrics.dice_at_threshold.value):
        yield "The mask flags nothing, so its lack of false positives says nothing of its quality."
    if metrics.auroc.value is not None and metrics.auroc.value < _INVERTED_AUROC:
        below = [name for name, each in metrics.auroc_by_class.items() if each.value is not None and each.value < 0.5]
        found = any((each.value or 0) > 1 - _INVERTED_AUROC for each in metrics.auroc_by_class.values())
        yield f"AUROC is {metrics.auroc.value:.2f}: " + (
            f"{' and '.join(below) or 'other findings'} scored below clean tissue."
            if found
            else "artifacts score below clean tissue. If the scores are inverted, negate them, since higher must mean "
            "more anomalous."
        )
    if output == "mask" and 2 * flagged > cells and (metrics.precision.value or 0) * cells < 0.9 * annotated:
        yield "The mask flags most tissue, and artifacts less often. If it marks what is usable, invert it."
