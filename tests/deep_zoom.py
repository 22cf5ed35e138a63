"""Cuts an image into Deep Zoom tiles, as libvips and OpenSlide do."""

import io
import math
import zipfile

from PIL import Image

TILE_PX = 254


def deep_zoom_files(pixels):
    image, top = Image.fromarray(pixels), math.ceil(math.log2(max(pixels.shape)))
    index = f"""<Image xmlns="http://schemas.microsoft.com/deepzoom/2008"
        Format="jpeg" Overlap="1" TileSize="{TILE_PX}">
        <Size Height="{image.height}" Width="{image.width}"/></Image>"""
    files = {"HE.dzi": index.encode()}
    for level in range(top, top - 5, -1):
        for y in range(0, image.height, TILE_PX):
            for x in range(0, image.width, TILE_PX):
                far = min(x + TILE_PX + 1, image.width), min(y + TILE_PX + 1, image.height)
                image.crop((max(0, x - 1), max(0, y - 1), *far)).save(
                    jpeg := io.BytesIO(), "JPEG", quality=95, subsampling=0
                )
                files[f"HE_files/{level}/{x // TILE_PX}_{y // TILE_PX}.jpeg"] = jpeg.getvalue()
        image = image.reduce(2)
    return files


def block_of(level, columns, rows):
    return [f"HE_files/{level}/{x}_{y}.jpeg" for y in rows for x in columns]


def write_zip(path, files, compression=zipfile.ZIP_DEFLATED):
    path.parent.mkdir(exist_ok=True)
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return path
