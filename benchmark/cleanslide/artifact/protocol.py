"""The fixed numbers of the two artifact protocols, and the few choices that a study may make."""

from collections.abc import Mapping
from typing import Any, Literal, get_args

from pydantic import Field, field_validator

from cleanslide.data import constants
from cleanslide.data.constants import TISSUE_METHODS, Level, TissueMethod
from cleanslide.userfiles import StrictModel

VERSION = 1  # Raise it with any change of method that moves a count, since older results are then not comparable.

POOL_STRIDE_PX = 512
WINDOW_MIN_TISSUE = 0.1
PATCH_MIN_TISSUE = 0.5
PERCENTILES = (65, 75)
SIGMA_CELLS = 2
OTSU_BINS = 256
MORPHOLOGY_CELLS = 5

# Stored results are compared by a digest of these names and values, so none can be added or renamed.
_PAPER = {
    name.lower(): list(value) if isinstance(value, tuple) else value
    for name, value in (vars(constants) | vars()).items()
    if name.isupper()
    and all(isinstance(each, int | float) for each in (value if isinstance(value, tuple) else [value]))
}

# Where the standard protocol departs from the paper's.
STANDARD_WINDOW_MIN_TISSUE = 0.01
MIN_TYPE_MM2, MIN_TYPE_CASES = 0.05, 2  # An artifact type with less is not ranked.
MIN_CASE_CELLS = 16  # A case with fewer cells of a type does not count as having it.
_STANDARD = _PAPER | {
    "tissue": "robust",
    "tissue_version": 1,  # Raise it with any change of that method which moves a cell.
    "window_min_tissue": STANDARD_WINDOW_MIN_TISSUE,
    "min_type_mm2": MIN_TYPE_MM2,
    "min_type_cases": MIN_TYPE_CASES,
    "min_case_cells": MIN_CASE_CELLS,
}

ProtocolName = Literal["standard", "paper"]
DEFAULT_POOL = "entropy"

Region = Literal["entropy", "saturation", "annotator"]
REGIONS: tuple[Region, ...] = get_args(Region)
PRIMARY_REGION: Region = "entropy"
SENSITIVITY_REGION: Region = "saturation"


class PoolRule(StrictModel):
    tissue: TissueMethod
    balance: float = Field(1.0, ge=0, le=1)  # A patch weighs n^(balance - 1), where its slide gives n patches.
    # "keep"; "colour", by the rule; a reviewed list's file; or "remove", by the data set's list or else the rule.
    ink: str = "keep"
    size_of: str | None = None  # The pool is cut at random, in each fold, to the size of this other pool.
    seed: int = Field(0, ge=0, lt=2**32)

    @field_validator("ink")
    @classmethod
    def _is_a_word_or_a_file(cls, ink: str) -> str:
        if ink not in ("keep", "colour", "remove") and "." not in ink:
            raise ValueError("must be 'keep', 'remove', 'colour', or a reviewed list such as 'ink.csv'")
        return ink


PLAIN_POOLS: dict[str, PoolRule] = {method: PoolRule(tissue=method) for method in TISSUE_METHODS if method != "grandqc"}
PAPER_POOLS = {
    "original": PoolRule(tissue="saturation"),
    "original-no-ink": PoolRule(tissue="saturation", ink="remove"),
    "curated": PoolRule(tissue="entropy", ink="remove"),
    "curated-balanced": PoolRule(tissue="entropy", ink="remove", balance=0.5),
    "curated-subsampled": PoolRule(tissue="entropy", ink="remove", size_of="original-no-ink"),
    "grandqc": PoolRule(tissue="grandqc", ink="remove"),
}


class ProtocolOptions(StrictModel):
    name: ProtocolName = "standard"
    level: Level = "exact"
    folds: int = Field(4, ge=2)
    fold_seed: int = Field(0, ge=0)

    def describe(self, fold_of_slide: Mapping[str, str]) -> dict[str, Any]:
        """Returns all that two results must share to be comparable. How the folds were drawn does not matter."""
        fixed = _PAPER if self.name == "paper" else _STANDARD
        return {**fixed, "level": self.level, "folds": dict(sorted(fold_of_slide.items()))}
