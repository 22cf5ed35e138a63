"""Fetches a tumour data set a slide at a time, and keeps only its patches."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from cleanslide.cache.store import Cache
from cleanslide.data.datasets.listing import Listing
from cleanslide.data.downloads.hosts import HOSTS
from cleanslide.data.downloads.part import DownloadPlan, Part, Transfer
from cleanslide.data.downloads.transfer import FetchFailed, OnProgress
from cleanslide.data.slides.reader import close_slides
from cleanslide.errors import BadInput
from cleanslide.execution.disk import check_free
from cleanslide.results.study import read_study
from cleanslide.tumor.patches.dataset import ExtractionPlan
from cleanslide.tumor.patches.extraction import content_of
from cleanslide.tumor.patches.sampling import TumorSlide
from cleanslide.tumor.study import TumorStudy

_TEMPORARY = ".passing"  # Only files in this folder are ever deleted, and only this module puts any there.


class Extractor:
    def __init__(self, study: str | Path, listing: Listing, cache: Cache) -> None:
        found = read_study(study)
        if not isinstance(found, TumorStudy):
            raise BadInput(f"--extract {study}: is not a study of the tumour track, so it takes no patches.")
        self._study, self._listing, self._cache = found, listing, cache
        self._plan: ExtractionPlan | None = None
        self._to_come = set[str]()

    def _read(self) -> ExtractionPlan:
        """The plan can only be made once the annotations have been downloaded."""
        if not self._plan:
            if absent := self._listing.absent_annotations():
                raise FetchFailed(f"all annotations are needed first, and {absent[0].name} is not there")
            self._plan = ExtractionPlan.read(self._listing, self._study.patches, self._study.folder, self._cache)
        return self._plan

    def lacking(self) -> list[Path]:
        """Returns the slides that have neither a file nor patches."""
        try:
            plan = self._read()
        except FetchFailed:
            return [row.slide for row in self._listing.rows if row.labelled and not row.slide.is_file()]
        slides = (each for each in plan.slides if not each.row.slide.is_file())
        return [each.row.slide for each in slides if not plan.without_its_slide(each)]

    def download_plan(self, part: Part) -> DownloadPlan:
        """Returns the part's downloads, each of which also extracts its slide and deletes it."""
        home, temporary = self._listing.home, self._listing.home / _TEMPORARY
        places = {path: temporary / path.relative_to(home) for path in self.lacking() if path in part.rows}
        for place in places.values():  # A slide that a killed run had downloaded is checked, and not sent again.
            if place.is_file():
                place.replace(place.with_name(f".{place.name}.partial"))
        self._to_come = {name for path, name in self._listing.slide_names().items() if path in places}
        rows = [replace(part.rows[path], slide=place) for path, place in places.items()]
        theirs = HOSTS[part.download.host](replace(part, listing=replace(self._listing, rows=rows, home=temporary)))
        paths = {path.name: path for path in places}
        transfers = [
            Transfer(
                each.name,
                each.size,
                partial(self._through, each.get, paths[each.name], places[paths[each.name]]),
                temporary=True,
            )
            for each in theirs.transfers
        ]
        return DownloadPlan(transfers, theirs.licence)

    def _through(self, get: Callable[[OnProgress], object], listed: Path, place: Path, on_progress: OnProgress) -> None:
        plan = self._read()
        slide: TumorSlide = next(each for each in plan.slides if each.row.slide == listed)
        if plan.without_its_slide(slide):
            return
        needed = plan.patching.patch_bytes * sum(sum(plan.quotas[n].values()) for n in self._to_come)
        check_free(self._cache.root, needed, "Make room, or lower the study's per_class.")
        self._to_come.discard(slide.name)
        get(on_progress)
        try:
            extraction = plan.extraction(slide, content_of(place, self._cache))
            extraction.entry(self._cache).ensure(lambda draft: extraction.make(place, draft, self._cache))
        except BadInput as error:
            place.unlink()
            raise FetchFailed(str(error).rstrip(".")) from None
        plan.remember(extraction)
        place.unlink()
        close_slides()
