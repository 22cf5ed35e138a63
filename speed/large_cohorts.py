"""Writes the large inputs that docs/performance.md is measured on. Not a test.

python speed/large_cohorts.py slide FOLDER      one slide of 100,000 x 80,000 px, with polygons
python speed/large_cohorts.py images FOLDER N   N images of SlideInspect's size, with masks
"""

import json
import sys
from pathlib import Path

import cv2
import imagecodecs
import numpy as np
import shapely
import tifffile
from PIL import Image

from makers import tissue_pixels


def huge_slide(folder, width=100_000, height=80_000, mpp=0.25):
    """An oval section that covers half of it. A few tiles are encoded once and repeated."""
    glass = imagecodecs.jpeg8_encode(np.full((256, 256, 3), 243, np.uint8))
    tissue = [imagecodecs.jpeg8_encode(tissue_pixels(seed, 512, 512)[:256, 256:].copy(), 80) for seed in range(7)]
    with tifffile.TiffWriter(folder / "huge.tiff", bigtiff=True) as tiff:
        for downsample in (1, 4, 16, 64):
            rows, columns = height // downsample, width // downsample
            tiles = (
                tissue[(x + 3 * y) // 256 % 7] if np.hypot(x / columns - 0.5, y / rows - 0.5) < 0.4 else glass
                for y in range(0, rows, 256)
                for x in range(0, columns, 256)
            )
            size = {"resolution": (1e4 / mpp / downsample,) * 2, "resolutionunit": "CENTIMETER"}
            layout = {"shape": (rows, columns, 3), "dtype": np.uint8, "tile": (256, 256), "metadata": None}
            tiff.write(tiles, compression="jpeg", subfiletype=int(downsample > 1), **layout, **size)
    centres = np.random.default_rng(0).uniform(0.2, 0.8, (50, 2)) * (width, height)
    features = [
        {"type": "Feature", "geometry": circle.__geo_interface__, "properties": {"classification": {"name": "fold"}}}
        for circle in shapely.buffer(shapely.points(centres), 2000, quad_segs=250)
    ]
    (folder / "huge.geojson").write_text(json.dumps(features))
    (folder / "slides.csv").write_text("slide,annotation\nhuge.tiff,huge.geojson\n")


def images(folder, count, width=6400, height=4800):
    """One PNG is encoded, and each copy gets other bytes after its end, so that the copies are distinct files."""
    pixels = np.full((height, width, 3), 240, np.uint8)
    pixels[1400:3400, 2000:4400] = tissue_pixels(0, 2400, 2000)
    pixels += np.random.default_rng(0).integers(0, 14, pixels.shape, np.uint8)
    Image.fromarray(pixels).save(folder / "0.png", compress_level=1)
    encoded, lines = (folder / "0.png").read_bytes(), ["slide,annotation,tissue,mpp"]
    for number in range(count):
        (folder / f"{number}.png").write_bytes(encoded + str(number).encode())
        for name, radius in (("mask", 300 * (number % 5 > 0)), ("tissue", 1000)):
            mask = cv2.circle(
                np.zeros((height, width), np.uint8), (3000 + number, 2200), radius, 255 * bool(radius), -1
            )
            cv2.imwrite(str(folder / f"{number}_{name}.png"), mask)
        lines.append(f"{number}.png,{number}_mask.png,{number}_tissue.png,2")
    (folder / "slides.csv").write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    kind, name, *numbers = sys.argv[1:]
    Path(name).mkdir(parents=True)
    {"slide": huge_slide, "images": images}[kind](Path(name), *map(int, numbers))
