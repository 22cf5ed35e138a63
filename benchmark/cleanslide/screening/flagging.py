"""Turns one slide's score map into its mask, outlines and picture."""

from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Self

import numpy as np
from PIL import Image

from cleanslide.boards.drawing import ORANGE, OUTSIDE, Canvas
from cleanslide.cache.digests import code_digest
from cleanslide.cache.store import Cache, Draft
from cleanslide.counts.judging import SlideMap
from cleanslide.maps.scoring import MAP_FILE
from cleanslide.pools.layout import EITHER
from cleanslide.protocol import CELL_PX
from cleanslide.runs.plan import Context
from cleanslide.runs.tasks import EntryTask
from cleanslide.screening.geojson import geojson_of
from cleanslide.screening.model import FrozenRule, flags_of
from cleanslide.tissue.survey import Survey

KINDS = {"maps": ".npy", "masks": ".png", "overlays": ".png", "geojson": ".geojson"}
_PANEL_PX = 640


@dataclass(frozen=True)
class Flag(EntryTask):
    stage = "Flagging"
    map: SlideMap
    rule: FrozenRule | None

    @classmethod
    def of(cls, scores: SlideMap, rule: FrozenRule | None, cache: Cache) -> Self:
        code = code_digest("screening", "maps/threshold.py", "boards/drawing.py")
        return cls(
            cache.entry("overlays", code, scores.entry.key, scores.layout.entry.key, rule and dict(rule)), scores, rule
        )

    @property
    def memory_mb(self) -> float:
        return prod(self.map.layout.slide.pixels.slide.grid) * 50e-6

    def files(self) -> dict[str, Path]:
        """By kind."""
        return {kind: self.entry.path / kind for kind in KINDS} | {"maps": self.map.entry.path / MAP_FILE}

    def make(self, draft: Draft, context: Context) -> None:
        layout, (scores, region) = self.map.layout, self.map.scored(EITHER)
        slide, flags = layout.slide.pixels.slide, flags_of(scores, region, self.rule)
        Image.fromarray(flags.astype(np.uint8) * 255).save(draft.path / "masks", "PNG", compress_level=3)
        (draft.path / "geojson").write_bytes(geojson_of(flags, slide))
        survey = Survey.load(layout.survey.path)
        unscored = (survey.entropy | survey.saturated_or_dark) & ~region
        canvas = Canvas(slide, survey.thumbnail, _PANEL_PX)
        tinted = canvas.tint(canvas.tint(canvas.faded(), ~region, OUTSIDE, 0.8), flags, ORANGE, 0.65)
        Image.fromarray(np.hstack([canvas.picture, tinted])).save(draft.path / "overlays", "PNG", compress_level=1)
        cell_mm2 = (CELL_PX * slide.mpp / 1000) ** 2 * prod(slide.levels[0]) / prod(slide.size_px)
        draft.facts["mm2"] = [int(cells.sum()) * cell_mm2 for cells in (region, unscored, flags)]
