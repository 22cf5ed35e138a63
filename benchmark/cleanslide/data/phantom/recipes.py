"""Turns the rows of a generated data set into slide files and masks."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np
from PIL import Image

from cleanslide.cache.digests import digest, seed_from
from cleanslide.cache.store import Cache, Entry
from cleanslide.data.constants import MPP, WINDOW_PX
from cleanslide.data.datasets.card import Generator
from cleanslide.data.datasets.listing import Listing
from cleanslide.data.datasets.slide_list import Row
from cleanslide.data.phantom.artifacts import KINDS, add_artifact, label_of, write_annotation
from cleanslide.data.phantom.fields import depth
from cleanslide.data.phantom.histology import CENTRES, MAX_LESIONS, ORGANS, OUTLINES, NodeRecipe, draw_section
from cleanslide.data.phantom.scanner import scanned, write_scan
from cleanslide.errors import BadInput, Problems

VERSION = 1  # Part of the cohort's digest. Raise it with any change to what is drawn.
_ANNOTATION, _TISSUE, _OUTLINE = "annotation.png", "tissue.png", "outline.png"


@dataclass(frozen=True)
class SectionRecipe:
    name: str
    organ: str
    artifacts: tuple[str, ...]
    seed: int
    width_px: int
    height_px: int
    tint: tuple[float, float, float] | None = None
    mpp: int | None = None

    def entry(self, cache: Cache) -> Entry:
        return cache.entry("phantom", asdict(self))

    def write(self, folder: Path) -> None:
        pixels, labels, tissue = draw_slide(self)
        pixels = np.asarray(Image.fromarray(pixels).reduce(self.mpp)) if self.mpp else pixels
        write_scan(pixels, self.name, folder, self.mpp or MPP)
        write_annotation(labels, folder / _ANNOTATION)
        Image.fromarray(tissue).save(folder / _TISSUE)
        outline = np.where(tissue[::4, ::4], 1, 7).astype(np.uint8)  # In GrandQC's values.
        Image.fromarray(outline).save(folder / _OUTLINE)


AnyRecipe = SectionRecipe | NodeRecipe


def read_recipes(listing: Listing, cache: Cache) -> tuple[Listing, list[AnyRecipe]]:
    """Returns a generated data set's listing, with the paths that its files will have, and its recipes."""
    if not (generator := listing.card.generator):
        return listing, []
    problems = Problems()
    rows, recipes, identities = [], [], {}
    for row in listing.rows:
        with problems.gather():
            recipe, masks = _RECIPE_READERS[listing.card.task](row, generator)
            folder = recipe.entry(cache).path
            slide = folder / f"{recipe.name}.tiff"
            files: dict = {column: name and folder / name for column, name in masks.items()}
            rows.append(replace(row, slide=slide, labelled=True, **files))
            recipes.append(recipe)
            identities[slide] = digest(VERSION, {key: x for key, x in asdict(recipe).items() if x is not None})
    problems.raise_any()
    return replace(listing, rows=rows, recipes=identities), recipes


def _section(row: Row, generator: Generator) -> tuple[AnyRecipe, dict[str, str | None]]:
    organ, artifacts = row.extra.get("organ", "").lower(), tuple(row.extra.get("artifacts", "").lower().split())
    if organ not in ORGANS or not set(artifacts) <= KINDS.keys():
        raise BadInput(f"{row.place}: 'organ' is one of {', '.join(ORGANS)}; 'artifacts' any of {', '.join(KINDS)}.")
    masks = {"annotation": _ANNOTATION, "tissue": _TISSUE, "grandqc": _OUTLINE if row.grandqc else None}
    return SectionRecipe(row.slide.stem, organ, artifacts, **generator.model_dump()), masks


def _node(row: Row, generator: Generator) -> tuple[AnyRecipe, dict[str, str | None]]:
    centre, lesions = row.extra.get("centre", "").lower(), row.extra.get("lesions", "")
    if centre not in CENTRES or lesions not in map(str, range(MAX_LESIONS + 1)):
        raise BadInput(f"{row.place}: 'centre' is {' or '.join(CENTRES)}; 'lesions' from 0 to {MAX_LESIONS}.")
    recipe = NodeRecipe(row.slide.stem, centre, int(lesions), generator.seed, generator.width_px, generator.height_px)
    return recipe, {"annotation": OUTLINES if recipe.lesions else None}


_RECIPE_READERS = {"artifact": _section, "tumor": _node}


def draw_slide(recipe: SectionRecipe) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns RGB pixels, labels that number AIRAQC's classes from 1, and the section's outline."""
    # Separate streams, so that the section and the sensor's noise are the same with and without artifacts.
    drawing, placing, scanning = np.random.default_rng(seed_from(recipe.seed, recipe.name)).spawn(3)
    density, tissue = draw_section(drawing, (recipe.height_px, recipe.width_px), ORGANS[recipe.organ])
    labels = np.zeros(tissue.shape, np.uint8)
    for kind in recipe.artifacts:
        mask = add_artifact(placing, density, tissue, kind, _free_spot(placing, tissue & (labels == 0)))
        labels[mask] = label_of(kind)
    if recipe.tint:
        density *= np.array(recipe.tint, np.float32)
    return scanned(scanning, density), labels, tissue


def _free_spot(rng: np.random.Generator, free: np.ndarray) -> np.ndarray:
    room = depth(free[::16, ::16]) * 16
    lots = rng.random(room.shape) * (room >= min(420, 0.8 * room.max()))
    return np.array(np.unravel_index(lots.argmax(), room.shape)[::-1]) * 16


_RECIPE = SectionRecipe("sample", "lung", ("fold", "focus"), 0, 1536, 1536)
_MIDDLE = np.s_[256 : 256 + WINDOW_PX, 256 : 256 + WINDOW_PX]


def sample_window(cache: Cache) -> np.ndarray:
    """Returns the fixed window on which half precision is checked against float32."""
    entry = cache.entry("phantom", "sample", asdict(_RECIPE))
    entry.ensure(lambda draft: np.save(draft.path / "pixels.npy", draw_slide(_RECIPE)[0][_MIDDLE]))
    return np.load(entry.path / "pixels.npy")
