"""Opens plain image files, up to a size limit."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from PIL import Image, UnidentifiedImageError

from cleanslide.errors import BadInput

MAX_PIXELS = 250_000_000
_STRIP_PIXELS = 4_000_000


@contextmanager
def open_image(path: Path, expected: str) -> Iterator[Image.Image]:
    """Yields the image before it is decoded. A failure to decode it inside the block is bad input too."""
    # Pillow's own limit is below what scanners export. Ours is checked from the header instead.
    limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
    try:
        with Image.open(path) as image:
            if image.width * image.height > MAX_PIXELS:
                raise BadInput(
                    f"{path}: {image.width} x {image.height} px is over the limit of {MAX_PIXELS // 10**6} megapixels "
                    "for a plain image. Save a slide as a tiled TIFF, and a mask at a smaller scale."
                )
            try:
                yield image
            except (ValueError, SyntaxError) as error:
                raise OSError(error) from None
    except UnidentifiedImageError:
        raise BadInput(f"{path}: not {expected}.") from None
    except OSError as error:
        raise BadInput(f"{path}: cannot be read: {error.strerror or error}.") from None
    finally:
        Image.MAX_IMAGE_PIXELS = limit


def strips(image: Image.Image) -> Iterator[tuple[slice, Image.Image]]:
    """Yields bands of rows, so that converting a large image never needs a second copy of it."""
    step = max(1, _STRIP_PIXELS // image.width)
    for top in range(0, image.height, step):
        bottom = min(top + step, image.height)
        yield slice(top, bottom), image.crop((0, top, image.width, bottom))


def flatten(image: Image.Image, background: str) -> Image.Image:
    """Converts to RGB over a background. Dropping the alpha channel would turn transparent pixels black."""
    if not image.has_transparency_data:
        return image.convert("RGB")
    rgba = image if image.mode == "RGBA" else image.convert("RGBA")
    flat = Image.new("RGB", image.size, background)
    flat.paste(rgba, mask=rgba)
    return flat
