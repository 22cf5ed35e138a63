"""Turns one slide's score map into its mask, outlines and picture."""

import json
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Self

import contourpy
import numpy as np
from PIL import Image

from cleanslide.artifact.counts import SlideMap
from cleanslide.artifact.maps.scoring import MAP_FILE
from cleanslide.artifact.pools.layout import RANKED
from cleanslide.cache.store import Cache, Draft
from cleanslide.data.constants import CELL_PX
from cleanslide.data.slides.slide import Slide
from cleanslide.execution.plan import EntryTask, TaskContext
from cleanslide.reports.drawing import ORANGE, OUTSIDE, Canvas
from cleanslide.tools.qc.model import FrozenRule, flags_of

OUTPUT_SUFFIXES = {"maps": ".npy", "masks": ".png", "overlays": ".png", "geojson": ".geojson"}
_PANEL_PX = 640


@dataclass(frozen=True)
class FlagSlide(EntryTask):
    stage = "Flagging"
    map: SlideMap
    rule: FrozenRule | None

    @classmethod
    def of(cls, scores: SlideMap, rule: FrozenRule | None, cache: Cache) -> Self:
        return cls(
            cache.entry("overlays", "flags", scores.entry.key, scores.layout.entry.key, rule and dict(rule)),
            scores,
            rule,
        )

    @property
    def memory_mb(self) -> float:
        return self.map.memory_mb

    def files(self) -> dict[str, Path]:
        """Returns its file for each of the output's folders."""
        return {kind: self.entry.path / kind for kind in OUTPUT_SUFFIXES} | {"maps": self.map.entry.path / MAP_FILE}

    def make(self, draft: Draft, context: TaskContext) -> None:
        layout, (scores, region) = self.map.layout, self.map.scored(RANKED)
        slide, flags = layout.slide.pixels.slide, flags_of(scores, region, self.rule)
        Image.fromarray(flags.astype(np.uint8) * 255).save(draft.path / "masks", "PNG", compress_level=3)
        (draft.path / "geojson").write_bytes(geojson_of(flags, slide))
        found_masks = layout.tissue_masks()
        unscored = found_masks.robust & ~region
        canvas = Canvas(slide, found_masks.thumbnail, _PANEL_PX)
        tinted = canvas.tint(canvas.tint(canvas.faded(), ~region, OUTSIDE, 0.8), flags, ORANGE, 0.65)
        Image.fromarray(np.hstack([canvas.picture, tinted])).save(draft.path / "overlays", "PNG", compress_level=1)
        draft.facts["mm2"] = [int(cells.sum()) * slide.cell_mm2 for cells in (region, unscored, flags)]


_PROPERTIES = {"objectType": "annotation", "classification": {"name": "Artifact", "color": ORANGE}}


def geojson_of(flags: np.ndarray, slide: Slide) -> bytes:
    """Returns outlines for QuPath. They run halfway between cells' centres, in the coordinates that QuPath uses."""
    scale = CELL_PX * np.divide(slide.levels[0], slide.size_px)
    tracer = contourpy.contour_generator(z=np.pad(flags, 1), fill_type="OuterOffset")
    features = []
    for points, starts in zip(*tracer.filled(0.5, 2), strict=True):
        rings = (_corners(points[start:end]) for start, end in pairwise(starts))
        placed = [((ring - 0.5) * scale - slide.scanned[:2]).round(2).tolist() for ring in rings]
        geometry = {"type": "Polygon", "coordinates": placed}
        features.append({"type": "Feature", "geometry": geometry, "properties": _PROPERTIES})
    return json.dumps({"type": "FeatureCollection", "features": features}, separators=(",", ":")).encode()


def _corners(ring: np.ndarray) -> np.ndarray:
    """Drops the points that lie on a straight line."""
    steps = np.diff(ring, axis=0)
    return ring[np.r_[True, (steps[1:] != steps[:-1]).any(axis=1), True]]
