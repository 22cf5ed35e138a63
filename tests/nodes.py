"""A lab's own lymph nodes, and the plain way of labelling patches that ours is held to."""

import numpy as np
import pytest
import shapely

from cleanslide.data.phantom.histology import OUTLINES, NodeRecipe

STUDY = 'task = "tumor"\ndataset = "{dataset}"\n[patches]\nsize_px = 64\nper_class = 100\ntest_per_class = 40\n'
REDNESS = """
class Detector:
    def score(self, patches, seeds):
        return patches[..., 0].mean(axis=(1, 2))
"""


@pytest.fixture(scope="session")
def nodes(tmp_path_factory):
    """Read it only. The odd slides have tumour, and the last four are for the test."""
    folder, rows = tmp_path_factory.mktemp("data") / "nodes", ["slide,annotation,split"]
    folder.mkdir()
    for number in range(12):
        NodeRecipe(name := f"n{number:02}", "ab"[number // 2 % 2], 2 * (number % 2), 5, 1400, 1400).write(folder)
        annotation = (folder / OUTLINES).rename(folder / f"{name}.xml").name if number % 2 else "normal"
        rows.append(f"{name}.tiff,{annotation},{'train' if number < 8 else 'test'}")
    (folder / "slides.csv").write_text("\n".join(rows) + "\n")
    (folder / "study.toml").write_text(STUDY.format(dataset="."))
    return folder


def box_by_box(tumor, tissue, size, side):
    """Class 1 on the whole grid, and the finer grids only near the polygons."""
    found, parts = {1: set(), 2: set(), 3: set()}, shapely.get_parts(tumor)
    tree = shapely.STRtree(parts)
    for kind, stride, low, high in ((1, side, 0, 0.01), (2, side // 4, 0.01, 0.5), (3, side // 2, 0.5, 2)):
        frames = [(0, 0, *size)] if kind == 1 else shapely.bounds(parts).astype(int).tolist()
        corners = {
            (x, y)
            for left, top, right, bottom in frames
            for x in range(max(0, (left - side) // stride * stride), min(right, size[0] - side) + 1, stride)
            for y in range(max(0, (top - side) // stride * stride), min(bottom, size[1] - side) + 1, stride)
        }
        for x, y in corners:
            if tissue[(y + side // 2) * len(tissue) // size[1], (x + side // 2) * tissue.shape[1] // size[0]]:
                box = shapely.box(x, y, x + side, y + side)
                share = sum(box.intersection(parts[index]).area for index in tree.query(box)) / side**2
                if low <= round(share, 9) < high:
                    found[kind].add((x, y))
    return found


def as_sets(candidates):
    return {kind: set(map(tuple, np.asarray(corners).tolist())) for kind, corners in candidates.items()}
