"""Fetches a tumour data set a slide at a time, and keeps only its patches."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from cleanslide.cache.store import Cache
from cleanslide.errors import BadInput
from cleanslide.fetching.hosts import HOSTS
from cleanslide.fetching.part import Part
from cleanslide.fetching.stock import Parcel, Stock
from cleanslide.fetching.transfer import Advance, FetchFailed
from cleanslide.patches.catalogue import Catalogue
from cleanslide.patches.extraction import content_of
from cleanslide.patches.roster import Member
from cleanslide.runs.disk import check_free
from cleanslide.slides.listing import Listing
from cleanslide.slides.reader import close_slides
from cleanslide.verdicts.tasks import read_any_study
from cleanslide.verdicts.tumor_study import TumorStudy

_PASSING = ".passing"  # Only what lies here is ever deleted, and only this code puts anything here.


class Extractor:
    def __init__(self, study: str | Path, listing: Listing, cache: Cache) -> None:
        found = read_any_study(study)
        if not isinstance(found, TumorStudy):
            raise BadInput(f"--extract {study}: is not a study of the tumour track, so it takes no patches.")
        self._study, self._listing, self._cache = found, listing, cache
        self._catalogue: Catalogue | None = None
        self._to_come = set[str]()

    def _read(self) -> Catalogue:
        """Not until the annotations are there."""
        if not self._catalogue:
            if absent := self._listing.absent_annotations():
                raise FetchFailed(f"all annotations are needed first, and {absent[0].name} is not there")
            self._catalogue = Catalogue.read(self._listing, self._study.design.patches, self._study.folder, self._cache)
        return self._catalogue

    def lacking(self) -> list[Path]:
        """The slides that have neither a file nor patches."""
        try:
            catalogue = self._read()
        except FetchFailed:
            return [row.slide for row in self._listing.rows if row.labelled and not row.slide.is_file()]
        slides = (each for each in catalogue.members if not each.row.slide.is_file())
        return [each.row.slide for each in slides if not catalogue.without_its_slide(each)]

    def stock(self, part: Part) -> Stock:
        """The part's parcels, each of which extracts its slide and deletes it."""
        home, passing = self._listing.home, self._listing.home / _PASSING
        places = {path: passing / path.relative_to(home) for path in self.lacking() if path in part.rows}
        for place in places.values():  # One that a killed run had downloaded whole is checked, and not sent again.
            if place.is_file():
                place.replace(place.with_name(f".{place.name}.partial"))
        self._to_come = {name for path, name in self._listing.slide_names().items() if path in places}
        rows = [replace(part.rows[path], slide=place) for path, place in places.items()]
        theirs = HOSTS[part.download.host](replace(part, listing=replace(self._listing, rows=rows, home=passing)))
        paths = {path.name: path for path in places}
        parcels = [
            Parcel(
                each.name,
                each.size,
                partial(self._through, each.get, paths[each.name], places[paths[each.name]]),
                passing=True,
            )
            for each in theirs.parcels
        ]
        return Stock(parcels, theirs.licence)

    def _through(self, get: Callable[[Advance], object], listed: Path, place: Path, advance: Advance) -> None:
        catalogue = self._read()
        member: Member = next(each for each in catalogue.members if each.row.slide == listed)
        if catalogue.without_its_slide(member):
            return
        needed = catalogue.patching.patch_bytes * sum(sum(catalogue.quotas[n].values()) for n in self._to_come)
        check_free(self._cache.root, needed, "Make room, or lower the study's per_class.")
        self._to_come.discard(member.name)
        get(advance)
        try:
            extraction = catalogue.extraction(member, content_of(place, self._cache))
            extraction.entry(self._cache).ensure(lambda draft: extraction.make(place, draft, self._cache))
        except BadInput as error:
            place.unlink()
            raise FetchFailed(str(error).rstrip(".")) from None
        catalogue.remember(extraction)
        place.unlink()
        close_slides()
