"""A tumour data set's slides, each in one split. No slide has to be there for this."""

import difflib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from cleanslide.cache.digests import digest
from cleanslide.errors import BadInput, Problems
from cleanslide.slides.dataset import check_names, with_tcga_cases
from cleanslide.slides.listing import Listing
from cleanslide.slides.slide_list import Row
from cleanslide.tumor_protocol import SPLITS, Patching, Split

_SPELLINGS: dict[str, Split] = {word: split for split in SPLITS for word in (split, f"{split}ing")}
_SPELLINGS |= {"val": "validation", "valid": "validation"}
_ANSWERS = dict.fromkeys(("", "yes", "y", "true", "1"), True) | dict.fromkeys(("no", "n", "false", "0"), False)


@dataclass(frozen=True)
class Member:
    name: str
    case: str
    split: Split
    exhaustive: bool  # All its tumour is outlined, so the rest of it is known to be normal.
    row: Row

    @property
    def annotation(self) -> Path | None:
        """None for a normal slide."""
        return self.row.annotation


def members_of(listing: Listing, patching: Patching) -> list[Member]:
    problems, names, spelt = Problems(), listing.slide_names(), dict[str, str]()
    rows = [row for row in with_tcga_cases(listing).rows if row.labelled]
    check_names(listing, problems)
    _check_columns(listing, rows, problems)
    members = []
    for row in sorted(rows, key=lambda row: names[row.slide]):
        split, exhaustive = (row.extra.get(column, "").lower() for column in ("split", "exhaustive"))
        if split not in _SPELLINGS and has_splits(listing):
            problems.add(f"{row.place}: split is '{split}'. Give train, validation or test for every slide, or none.")
        if exhaustive not in _ANSWERS:
            problems.add(f"{row.place}: exhaustive is '{exhaustive}'. Give yes or no.")
        name = names[row.slide]
        case = spelt.setdefault((row.case or name).casefold(), row.case or name)
        members.append(Member(name, case, _SPELLINGS.get(split, "train"), _ANSWERS.get(exhaustive, True), row))
    problems.raise_any()
    for first, *others in _by_case(members).values():
        if other := next((each for each in others if each.split != first.split), None):
            problems.add(
                f"{other.row.place}: case {first.case} is in {first.split} and in {other.split}, "
                "so the one would leak into the other. Keep it in one."
            )
    problems.raise_any()
    if not has_splits(listing):
        members = _drawn(members, "test", patching.test_share, patching.seed)
    if all(member.split != "validation" for member in members):
        members = _drawn(members, "validation", patching.validation_share, patching.seed)
    for split in SPLITS:
        for kind, tumor in (("normal", False), ("tumour", True)):
            if not any(each.split == split and bool(each.annotation) == tumor for each in members):
                raise BadInput(f"{listing.path}: no {kind} slide is left for {split}. Each split needs both kinds.")
    return members


def _check_columns(listing: Listing, rows: Sequence[Row], problems: Problems) -> None:
    """One that was passed over would move slides or labels without a word."""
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
            problems.add(
                f"{listing.path}: is the column '{name}' meant to be '{meant[0]}'? Name it so, or less like it."
            )


def has_splits(listing: Listing) -> bool:
    return any(row.extra.get("split") for row in listing.rows if row.labelled)


def _by_case(members: Sequence[Member]) -> dict[str, list[Member]]:
    cases = defaultdict(list)
    for member in members:
        cases[member.case].append(member)
    return cases


def _drawn(members: Sequence[Member], split: Split, share: float, seed: int) -> list[Member]:
    """Takes whole cases from training: that share of those with tumour, and of the others."""
    strata, taken = defaultdict(list), set()
    for case, slides in _by_case([each for each in members if each.split == "train"]).items():
        strata[any(each.annotation for each in slides), all(each.annotation for each in slides)].append(case)
    for cases in strata.values():
        count = min(max(1, round(share * len(cases))), len(cases) - 1)
        taken.update(sorted(cases, key=lambda case: digest(seed, split, case))[:count])
    return [replace(each, split=split) if each.case in taken else each for each in members]
