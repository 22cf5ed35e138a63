"""The scale, the tissue methods' numbers, and the reserved class names. The numbers are in the protocols' digests."""

from typing import Literal, get_args

MPP = 1.0
WINDOW_PX = 1024
CELL_PX = 8
WINDOW_CELLS = WINDOW_PX // CELL_PX

THUMBNAIL_PX = 2000
ENTROPY_MPP = 4.0
ENTROPY_MAX_PIXELS = 20_000_000
CLEAR_SPACE_OD = 0.15
TEAL_HUE_DEGREES = (150, 210)
TEAL_MIN_SATURATION = 0.30
TEAL_MAX_VALUE = 0.90

TissueMethod = Literal["saturation", "entropy", "given", "grandqc", "brightness", "robust"]
TISSUE_METHODS: tuple[TissueMethod, ...] = get_args(TissueMethod)
Level = Literal["exact", "nearest"]
Origin = Literal["real", "injected", "synthetic"]
Output = Literal["scores", "mask"]

UNANNOTATED = "unannotated"
OTHER = "other"  # Annotated, but not as an artifact type that is scored.
IGNORE = "ignore"  # Not reviewed, and so left out of every pool and metric.
