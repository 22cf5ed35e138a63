"""Turns the rows of a generated data set into slide files and masks."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np
from PIL import Image

from cleanslide.cache.digests import digest, seed_from
from cleanslide.cache.store import Cache, Entry
from cleanslide.data import injector
from cleanslide.data.constants import CELL_PX, MPP, WINDOW_PX
from cleanslide.data.datasets.card import Generator, Injector
from cleanslide.data.datasets.dataset import open_dataset
from cleanslide.data.datasets.listing import Listing, check_present
from cleanslide.data.datasets.slide_list import Row, read_row
from cleanslide.data.phantom.histology import CENTRES, MAX_LESIONS, ORGANS, OUTLINES, NodeRecipe, draw_section
from cleanslide.data.phantom.injection import InjectionRecipe
from cleanslide.data.phantom.marks import CELL_UM, CLASSES, Marks, under
from cleanslide.data.phantom.scanner import scanned, write_scan
from cleanslide.errors import BadInput, Problems

VERSIONS = {"artifact": 2, "tumor": 1}  # Part of a cohort's digest. Raise one with any change to what is drawn.
_ANNOTATION, _STRENGTHS, _TISSUE, _OUTLINE = "annotation.png", "strengths.png", "tissue.png", "outline.png"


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
        pixels, marks, tissue = draw_slide(self)
        pixels = np.asarray(Image.fromarray(pixels).reduce(self.mpp)) if self.mpp else pixels
        write_scan(pixels, self.name, folder, self.mpp or MPP)
        marks.save(folder / _ANNOTATION, folder / _STRENGTHS)
        Image.fromarray(tissue).save(folder / _TISSUE)
        outline = np.where(tissue[::4, ::4], 1, 7).astype(np.uint8)  # In GrandQC's values.
        Image.fromarray(outline).save(folder / _OUTLINE)


DrawnRecipe = SectionRecipe | NodeRecipe
AnyRecipe = DrawnRecipe | InjectionRecipe


def read_recipes(listing: Listing, cache: Cache) -> tuple[Listing, list[AnyRecipe]]:
    """Returns a generated data set's listing, with the paths that its files will have, and each row's recipe."""
    if listing.source and listing.card.injector:
        return _injections(listing, listing.source, listing.card.injector, cache)
    if not (generator := listing.card.generator):
        return listing, []
    problems, version = Problems(), VERSIONS[listing.card.task]
    rows, recipes, identities = [], list[AnyRecipe](), {}
    for row in listing.rows:
        with problems.gather():
            recipe, masks = _RECIPE_READERS[listing.card.task](row, generator)
            folder = recipe.entry(cache).path
            slide = folder / f"{recipe.name}.tiff"
            files: dict = {column: name and folder / name for column, name in masks.items()}
            rows.append(replace(row, slide=slide, labelled=True, **files))
            recipes.append(recipe)
            identities[slide] = digest(version, {key: x for key, x in asdict(recipe).items() if x is not None})
    problems.raise_any()
    card = listing.card.model_copy(update={"classes": CLASSES} if listing.card.task == "artifact" else {})
    return replace(listing, card=card, rows=rows, recipes=identities), recipes


def _injections(listing: Listing, source: Listing, settings: Injector, cache: Cache) -> tuple[Listing, list[AnyRecipe]]:
    check_present(source)
    if source.card.generator:
        raise BadInput(f"{listing.path}: its source is generated. Name the artifacts in that data set's own list.")
    rows, recipes, identities = [], list[AnyRecipe](), {}
    for slide in open_dataset(source, cache, Problems()).slides:
        recipe = InjectionRecipe(slide, settings)
        folder, fold = recipe.entry(cache).path, slide.fold if any(row.fold for row in listing.rows) else ""
        for ending, cells in recipe.rows().items():
            rows.append(read_row(str(listing.path), folder, cells | {"fold": fold}))
            recipes.append(recipe)
            identities[rows[-1].slide] = digest(recipe.identity, ending)
    card = listing.card.model_copy(update={"classes": CLASSES, "clean_share": 0})
    return replace(listing, card=card, rows=rows, recipes=identities, source=None), recipes


def _section(row: Row, generator: Generator) -> tuple[DrawnRecipe, dict[str, str | None]]:
    organ, artifacts = row.extra.get("organ", "").lower(), tuple(row.extra.get("artifacts", "").lower().split())
    if organ not in ORGANS or not set(artifacts) <= {*injector.KINDS}:
        kinds = ", ".join(injector.KINDS)
        raise BadInput(f"{row.place}: 'organ' is one of {', '.join(ORGANS)}; 'artifacts' any of {kinds}.")
    masks = {"annotation": _ANNOTATION, "tissue": _TISSUE, "grandqc": _OUTLINE if row.grandqc else None}
    masks["strength_map"] = _STRENGTHS
    return SectionRecipe(row.slide.stem, organ, artifacts, **generator.model_dump()), masks


def _node(row: Row, generator: Generator) -> tuple[DrawnRecipe, dict[str, str | None]]:
    centre, lesions = row.extra.get("centre", "").lower(), row.extra.get("lesions", "")
    if centre not in CENTRES or lesions not in map(str, range(MAX_LESIONS + 1)):
        raise BadInput(f"{row.place}: 'centre' is {' or '.join(CENTRES)}; 'lesions' from 0 to {MAX_LESIONS}.")
    recipe = NodeRecipe(row.slide.stem, centre, int(lesions), generator.seed, generator.width_px, generator.height_px)
    return recipe, {"annotation": OUTLINES if recipe.lesions else None}


_RECIPE_READERS = {"artifact": _section, "tumor": _node}


def draw_slide(recipe: SectionRecipe) -> tuple[np.ndarray, Marks, np.ndarray]:
    """Returns RGB pixels, the artifacts' marks, and the section's outline."""
    # Separate streams, so that the section and the sensor's noise are the same with and without artifacts.
    drawing, placing, scanning = np.random.default_rng(seed_from(recipe.seed, recipe.name)).spawn(3)
    density, tissue = draw_section(drawing, (recipe.height_px, recipe.width_px), ORGANS[recipe.organ])
    if recipe.tint:
        density *= np.array(recipe.tint, np.float32)
    pixels, cells = scanned(scanning, density), tissue[CELL_PX - 1 :: CELL_PX, CELL_PX - 1 :: CELL_PX]
    marks = Marks.ignoring(np.zeros(cells.shape, bool))
    for spot in injector.place(cells, CELL_UM, placing, [*dict.fromkeys(recipe.artifacts)]):
        pixels[under(spot)] = marks.draw(spot, pixels[under(spot)], cells)
    return pixels, marks, tissue


_RECIPE = SectionRecipe("sample", "lung", ("fold", "focus"), 0, 1536, 1536)
_MIDDLE = np.s_[256 : 256 + WINDOW_PX, 256 : 256 + WINDOW_PX]


def sample_window(cache: Cache) -> np.ndarray:
    """Returns the fixed window on which half precision is checked against float32."""
    entry = cache.entry("phantom", "sample", asdict(_RECIPE))
    entry.ensure(lambda draft: np.save(draft.path / "pixels.npy", draw_slide(_RECIPE)[0][_MIDDLE]))
    return np.load(entry.path / "pixels.npy")
