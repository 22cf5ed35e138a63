"""The fixed numbers of the artifact protocol, and the few choices that a study may make."""

from collections.abc import Mapping
from typing import Any, Literal, get_args

from pydantic import Field, field_validator

from cleanslide.userfiles import Strict

VERSION = 1  # Raise it with any change of method that moves a count: results on either side are not comparable.

MPP = 1.0
WINDOW_PX = 1024
CELL_PX = 8
WINDOW_CELLS = WINDOW_PX // CELL_PX
POOL_STRIDE_PX = 512
WINDOW_MIN_TISSUE = 0.1
PATCH_MIN_TISSUE = 0.5
CLEAR_SPACE_OD = 0.15

THUMBNAIL_PX = 2000
ENTROPY_MPP = 4.0
ENTROPY_MAX_PIXELS = 20_000_000
TEAL_HUE_DEGREES = (150, 210)
TEAL_MIN_SATURATION = 0.30
TEAL_MAX_VALUE = 0.90

PERCENTILES = (65, 75)
SIGMA_CELLS = 2
OTSU_BINS = 256
MORPHOLOGY_CELLS = 5

_FIXED = {name.lower(): value for name, value in dict(vars()).items() if name.isupper()}

TissueMethod = Literal["saturation", "entropy", "given", "grandqc", "brightness"]
TISSUE_METHODS: tuple[TissueMethod, ...] = get_args(TissueMethod)
Region = Literal["entropy", "saturation", "annotator"]
REGIONS: tuple[Region, ...] = get_args(Region)
PRIMARY_REGION: Region = "entropy"
SENSITIVITY_REGION: Region = "saturation"
TaskName = Literal["artifact", "tumor"]
Level = Literal["exact", "nearest"]
Origin = Literal["real", "injected", "synthetic"]
Output = Literal["scores", "mask"]

UNANNOTATED = "unannotated"
OTHER = "other"  # Annotated, but in no scored artifact type.
IGNORE = "ignore"  # Not reviewed: in no pool or metric.


class PoolRule(Strict):
    tissue: TissueMethod
    balance: float = Field(1.0, ge=0, le=1)  # A patch weighs n^(balance - 1), where its slide gives n patches.
    # "keep"; "colour", by the rule; a reviewed list's file; or "remove", by the data set's list or else the rule.
    ink: str = "keep"
    size_of: str | None = None  # Cut at random, in each fold, to that pool's size.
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


class Protocol(Strict):
    level: Level = "exact"
    folds: int = Field(4, ge=2)
    fold_seed: int = Field(0, ge=0)

    def describe(self, fold_of_slide: Mapping[str, str]) -> dict[str, Any]:
        """All that two results must share to be comparable. How the folds came about does not matter."""
        fixed = {name: list(value) if isinstance(value, tuple) else value for name, value in _FIXED.items()}
        return {**fixed, "level": self.level, "folds": dict(sorted(fold_of_slide.items()))}
