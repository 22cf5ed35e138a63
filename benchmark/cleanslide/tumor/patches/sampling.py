"""Puts each slide in a split, and decides how many patches it gives. The slide files are not needed."""

import difflib
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from cleanslide.cache.digests import digest
from cleanslide.data.datasets.listing import Listing
from cleanslide.data.datasets.slide_list import Row, misspelt_column
from cleanslide.data.datasets.splits import check_cases_whole, check_names, draw_cases, group_by, with_tcga_cases
from cleanslide.errors import BadInput, Problems
from cleanslide.tumor.protocol import BESIDE, BOUNDARY, NORMAL, PURE, SPLITS, Patching, Split

_SPELLINGS: dict[str, Split] = {word: split for split in SPLITS for word in (split, f"{split}ing")}
SPARE = 0.1  # Extracted beyond a slide's part, to make up for slides with less tissue than was reckoned.
PatchCounts = Mapping[str, Mapping[int, int]]  # By slide, and then by class.
_SPELLINGS |= {"val": "validation", "valid": "validation"}
_ANSWERS = dict.fromkeys(("", "yes", "y", "true", "1"), True) | dict.fromkeys(("no", "n", "false", "0"), False)


@dataclass(frozen=True)
class TumorSlide:
    name: str
    case: str
    split: Split
    exhaustive: bool  # All its tumour is outlined, so the rest of it is known to be normal.
    row: Row

    @property
    def annotation(self) -> Path | None:
        """None for a normal slide."""
        return self.row.annotation


def split_slides(listing: Listing, patching: Patching) -> list[TumorSlide]:
    problems, names, spelt = Problems(), listing.slide_names(), dict[str, str]()
    rows = [row for row in with_tcga_cases(listing).rows if row.labelled]
    check_names(listing, problems)
    _check_columns(listing, rows, problems)
    slides = []
    for row in sorted(rows, key=lambda row: names[row.slide]):
        split, exhaustive = (row.extra.get(column, "").lower() for column in ("split", "exhaustive"))
        if split not in _SPELLINGS and has_splits(listing):
            problems.add(f"{row.place}: split is '{split}'. Give train, validation or test for every slide, or none.")
        if exhaustive not in _ANSWERS:
            problems.add(f"{row.place}: exhaustive is '{exhaustive}'. Give yes or no.")
        name = names[row.slide]
        case = spelt.setdefault((row.case or name).casefold(), row.case or name)
        slides.append(TumorSlide(name, case, _SPELLINGS.get(split, "train"), _ANSWERS.get(exhaustive, True), row))
    problems.raise_any()
    check_cases_whole([(each.row, each.case, each.split) for each in slides], "splits", problems)
    problems.raise_any()
    if not has_splits(listing):
        slides = _drawn(slides, "test", patching.test_share, patching.seed)
    if all(slide.split != "validation" for slide in slides):
        slides = _drawn(slides, "validation", patching.validation_share, patching.seed)
    for split in SPLITS:
        for kind, tumor in (("normal", False), ("tumour", True)):
            if not any(each.split == split and bool(each.annotation) == tumor for each in slides):
                raise BadInput(f"{listing.path}: no {kind} slide is left for {split}. Each split needs both kinds.")
    return slides


def _check_columns(listing: Listing, rows: Sequence[Row], problems: Problems) -> None:
    """Refuses misspelt columns, since ignoring one would silently move slides or labels."""
    columns: dict[str, set[str]] = defaultdict(set)
    outlined: dict[Path, Row] = {}
    for row in rows:
        for name, value in (row.extra | {"fold": row.fold}).items():
            columns[name].add(value.lower())
        if row.annotation and (first := outlined.setdefault(row.annotation.resolve(), row)) is not row:
            problems.add(f"{row.place}: {row.annotation.name} is the annotation of {first.slide.name} too.")
    absent = [name for name in ("split", "exhaustive") if name not in columns]
    for name, values in columns.items():
        meant = ["split"] if "test" in values and "split" in absent else difflib.get_close_matches(name, absent, 1, 0.8)
        if meant:
            problems.add(f"{listing.path}: {misspelt_column(name, meant[0])}")


def has_splits(listing: Listing) -> bool:
    return any(row.extra.get("split") for row in listing.rows if row.labelled)


def _drawn(slides: Sequence[TumorSlide], split: Split, share: float, seed: int) -> list[TumorSlide]:
    """Moves that share of the training cases to a split, separately for cases with and without tumour."""
    cases = group_by((each for each in slides if each.split == "train"), lambda slide: slide.case)
    strata = {case[0].case: frozenset(bool(each.annotation) for each in case) for case in cases}
    taken = draw_cases(strata, share, seed, split)
    return [replace(each, split=split) if each.case in taken else each for each in slides]


def spread(target: int, room: Mapping[str, int]) -> dict[str, int]:
    """Spreads a target evenly over slides. What a slide lacks room for goes to the others."""
    parts = {}
    for done, name in enumerate(sorted(room, key=lambda name: (room[name], digest(name)))):
        parts[name] = min(room[name], target // (len(room) - done))
        target -= parts[name]
    return parts


def allotted(
    slides: Sequence[TumorSlide], room: PatchCounts, patching: Patching, more: float = 0
) -> dict[str, dict[int, int]]:
    counts: dict[str, dict[int, int]] = {slide.name: {} for slide in slides}
    for split in SPLITS:
        for kind in (NORMAL, BESIDE, BOUNDARY, PURE):
            giving = {m.name: room[m.name][kind] for m in slides if m.split == split and kind in room[m.name]}
            for name, count in spread(math.ceil(patching.target(split) * (1 + more)), giving).items():
                counts[name][kind] = count
    return counts


def quotas(slides: Sequence[TumorSlide], outlined: PatchCounts, patching: Patching) -> dict[str, dict[int, int]]:
    """Returns the most patches to extract. This needs no pixels, so slides can be downloaded one at a time.

    `outlined` is the number of tumour patches that each annotation has room for. Normal tissue is taken to be ample.
    """
    ample = 2 * max(patching.per_class, patching.test_per_class)
    room = {
        each.name: {**outlined[each.name], **({BESIDE: ample} if each.exhaustive else {})}
        if each.annotation
        else {NORMAL: ample}
        for each in slides
    }
    counts = allotted(slides, room, patching, SPARE)
    return {name: {kind: _stepped(count) for kind, count in own.items()} for name, own in counts.items()}


def _stepped(count: int) -> int:
    """Rounds up by at most an eighth, so that a change to one slide seldom makes the others' patches stale."""
    step = 1 << max(0, count.bit_length() - 4)
    return -(-count // step) * step
