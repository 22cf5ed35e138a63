"""Generated slides, laid out as a user's own data set, so that no timing includes drawing them."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from cleanslide.data.datasets.listing import read_listing
from cleanslide.data.phantom.recipes import read_recipes
from cleanslide.errors import Problems
from cleanslide.runtime.placement import cores
from makers import ROOT

SEED = 9  # Not that of any built-in cohort.


def cohort(kept, name, width_px, height_px, times=1):
    """The built-in cohort of that name, drawn anew at another size, with `times` as many slides."""
    folder = kept.root / f"{name}-{width_px}-{height_px}-{times}"
    if (folder / "slides.csv").exists():
        return folder
    header, *rows = (ROOT / "datasets" / name / "slides.csv").read_text().splitlines()
    task = 'task = "tumor"\n' if "split" in header else ""
    (design := folder / "design").mkdir(parents=True, exist_ok=True)
    (design / "slides.csv").write_text("\n".join([header, *(f"{n}-{row}" for n in range(times) for row in rows)]))
    size = f"[generator]\nseed = {SEED}\nwidth_px = {width_px}\nheight_px = {height_px}"
    (design / "dataset.toml").write_text(task + size)
    listing, recipes = read_recipes(read_listing(design, Path(), kept, Problems()), kept)

    def draw(recipe):
        (folder / recipe.name).mkdir(exist_ok=True)
        recipe.write(folder / recipe.name)

    with ThreadPoolExecutor(cores()) as threads:
        list(threads.map(draw, recipes))
    lines = [f"slide,annotation,{'split' if task else 'fold'}"]
    for row, recipe in zip(listing.rows, recipes, strict=True):
        annotation = f"{recipe.name}/{row.annotation.name}" if row.annotation else "clean"
        lines.append(f"{recipe.name}/{row.slide.name},{annotation},{row.extra['split'] if task else row.fold}")
    shutil.rmtree(design)
    (folder / "dataset.toml").write_text(f'{task}origin = "synthetic"')
    (folder / "slides.csv").write_text("\n".join(lines))
    return folder
