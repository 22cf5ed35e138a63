"""The fixed numbers of the tumour protocol, and the choices that a study may make."""

from typing import Any, Literal, get_args

from pydantic import Field

from cleanslide.userfiles import StrictModel

# Raise it, and the version of the stage "extracted", with any change of method that moves a patch or its pixels.
VERSION = 1

BOUNDARY_SHARE = 0.01
PURE_SHARE = 0.5
CELLS_A_PATCH = 4  # Along a side. A cell is the smallest stride.
STRIDE_CELLS = (4, 4, 1, 2)  # By class.

# Stored results are compared by a digest of the names and values above, so none can be added or renamed.
_FIXED = {name.lower(): list(x) if isinstance(x, tuple) else x for name, x in dict(vars()).items() if name.isupper()}

CLASSES = ("normal_from_normal", "normal_from_tumor", "boundary_tumor", "pure_tumor")
NORMAL, BESIDE, BOUNDARY, PURE = range(4)
EXPERIMENTS = {1: (BESIDE, BOUNDARY, PURE), 2: (PURE,), 3: (BESIDE,), 4: (BOUNDARY, PURE), 5: (BOUNDARY,)}
Experiment = Literal[1, 2, 3, 4, 5]
Split = Literal["train", "validation", "test"]
SPLITS: tuple[Split, ...] = get_args(Split)


def question_of(experiment: int) -> str:
    return f"{CLASSES[NORMAL]} against {', '.join(CLASSES[kind] for kind in EXPERIMENTS[experiment])}"


class Patching(StrictModel):
    size_px: int = Field(224, ge=32, le=1024, multiple_of=CELLS_A_PATCH)
    per_class: int = Field(100_000, ge=2, le=10**7)  # For training and validation together.
    test_per_class: int = Field(25_000, ge=1, le=10**7)
    validation_share: float = Field(0.3, gt=0, lt=1)
    test_share: float = Field(0.3, gt=0, lt=1)  # Where slides.csv has no splits.
    seed: int = Field(0, ge=0, lt=2**32)
    normalise: bool = True
    reference: str | None = None  # A patch's image file, in place of the customary stain vectors.

    def target(self, split: Split) -> int:
        validation = min(max(1, round(self.per_class * self.validation_share)), self.per_class - 1)
        return {"train": self.per_class - validation, "validation": validation, "test": self.test_per_class}[split]

    @property
    def patch_bytes(self) -> int:
        return 3 * self.size_px**2

    def describe(self) -> dict[str, Any]:
        return _FIXED | self.model_dump(exclude={"reference", "test_share"})
