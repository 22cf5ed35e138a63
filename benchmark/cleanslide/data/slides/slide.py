"""Opens a slide or a plain image, and describes its levels, its pixel size and the size at which it is read."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import openslide
from PIL import Image, UnidentifiedImageError

from cleanslide.data.constants import CELL_PX, MPP, Level
from cleanslide.data.slides import deep_zoom
from cleanslide.errors import BadInput

MAX_PIXELS = 250_000_000
_STRIP_PIXELS = 4_000_000
# 100x to 5x. Outside this, what a file states is far more often 72 dpi or a wrong unit than the truth.
CREDIBLE_MPP = (0.08, 2.2)
MAX_CELLS = 40_000_000  # A whole glass slide, 75 x 25 mm, has 29 million.
_LEVEL_SLACK = 1.05  # A 40x scan's second level, at 1.01 µm/px, serves as 10x.
_UM_PER_INCH = 25_400
INJECTED_MARK = "Artifacts injected by cleanslide"
Box = tuple[int, int, int, int]  # Left, top, width and height, in the pixels of level 0.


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


@dataclass(frozen=True)
class Slide:
    path: Path
    vendor: str | None  # The format, mostly by OpenSlide's name for it; None for a plain image.
    levels: tuple[tuple[int, int], ...]  # Width and height of each.
    downsamples: tuple[float, ...]
    mpp: float
    level: int  # The level that is read.
    size_px: tuple[int, int]  # The width and height that this level is resampled to.
    series: str | None = None  # Any file of a DICOM series opens all of it.
    bounds: Box | None = None  # The scanned part, if it is not the whole slide.
    injected: bool = False
    stated_mpp: float | None = None  # The pixel size that the file states, which is only reported.
    objective: float | None = None

    @property
    def scanned(self) -> Box:
        return self.bounds or (0, 0, *self.levels[0])

    @property
    def grid(self) -> tuple[int, int]:
        """The number of rows and columns of cells."""
        return self.size_px[1] // CELL_PX, self.size_px[0] // CELL_PX

    @property
    def scanned_cells(self) -> tuple[slice, slice]:
        """The rows and columns that lie within the scan bounds."""
        left, top, width, height = self.scanned

        def span(start: int, length: int, axis: int) -> slice:
            scale, cells = self.size_px[axis] / self.levels[0][axis] / CELL_PX, self.grid[1 - axis]
            first = min(math.ceil(start * scale), cells - 1)
            return slice(first, max(first + 1, min(cells, int((start + length) * scale + 1e-6))))

        return span(top, height, 1), span(left, width, 0)

    def level_for(self, mpp: float) -> int:
        return _level_for(mpp, [self.mpp * downsample for downsample in self.downsamples])

    def files(self) -> list[Path]:
        """Returns the slide's file and the companion files that hold its pixels."""
        folder = self.path.parent
        companions: list[Path] = []
        if self.vendor == "mirax":
            companions = [*self.path.with_suffix("").iterdir()]
        elif self.vendor == "hamamatsu" and self.path.suffix.lower() in (".vms", ".vmu"):
            index = self.path.read_bytes()
            companions = [file for file in folder.iterdir() if bytes(file.relative_to(folder)) in index]
        elif self.vendor == "dicom":
            companions = [file for file in folder.iterdir() if openslide.OpenSlide.detect_format(file) == "dicom"]
        return [self.path, *sorted(file for file in companions if file.is_file() and file != self.path)]

    @property
    def cell_mm2(self) -> float:
        return (CELL_PX * self.mpp / 1000) ** 2 * math.prod(self.levels[0]) / math.prod(self.size_px)


def _level_for(mpp: float, level_mpps: Sequence[float]) -> int:
    """Returns the coarsest level that is fine enough, or else the finest."""
    return max((index for index, size in enumerate(level_mpps) if size <= mpp * _LEVEL_SLACK), default=0)


def describe_slide(path: Path, mpp: float | None, choice: Level) -> Slide:
    """Reads only the file's header. `mpp` overrides the pixel size that the file states."""
    zipped = path.suffix.lower() in deep_zoom.SUFFIXES
    vendor = deep_zoom.VENDOR if zipped else openslide.OpenSlide.detect_format(path)
    read_header = _deep_zoom_header if zipped else _pyramid_header if vendor else _image_header
    levels, downsamples, stated, properties = read_header(path)
    mpp = mpp or _credible_mpp(path, stated)
    level_mpps = [mpp * downsample for downsample in downsamples]
    if choice == "nearest":
        # Nearest in magnification, as the paper has it: 5x is nearer to 10x than 20x is.
        level = min(range(len(levels)), key=lambda index: abs(1 / level_mpps[index] - 1 / MPP))
        width, height = levels[level]
    else:
        level = _level_for(MPP, level_mpps)
        width, height = (round(side * mpp / MPP) for side in levels[0])
    if min(width, height) < CELL_PX or width * height > MAX_CELLS * CELL_PX**2:
        raise BadInput(
            f"{path}: at {mpp:g} µm/px it would be {width} x {height} px at 10x, outside the limits of one cell and "
            f"{MAX_CELLS // 10**6} million cells. Check the column 'mpp'."
        )
    return Slide(
        *(path, vendor, levels, downsamples, mpp, level, (width, height)),
        series=properties.get("dicom.SeriesInstanceUID"),
        bounds=_bounds(properties, levels[0]),
        injected=properties.get(openslide.PROPERTY_NAME_COMMENT) == INJECTED_MARK,
        stated_mpp=stated[0] if stated else None,
        objective=float(properties.get(openslide.PROPERTY_NAME_OBJECTIVE_POWER, 0)) or None,
    )


_Header = tuple[tuple[tuple[int, int], ...], tuple[float, ...], list[float], dict[str, str]]


def _pyramid_header(path: Path) -> _Header:
    try:
        with openslide.OpenSlide(path) as handle:
            properties = dict(handle.properties)
            return handle.level_dimensions, handle.level_downsamples, _stated_mpps(properties), properties
    except openslide.OpenSlideError as error:
        fix = " Convert it to a TIFF with JPEG tiles." if "compression" in str(error) else ""
        raise BadInput(f"{path}: OpenSlide cannot read it: {error}.{fix}") from None


def _deep_zoom_header(path: Path) -> _Header:
    sizes = tuple(level.size_px for level in deep_zoom.levels_of(path))
    return sizes, tuple(2.0 ** round(math.log2(sizes[0][0] / width)) for width, _ in sizes), [], {}


def _bounds(properties: Mapping[str, str], size: tuple[int, int]) -> Box | None:
    whole = 0, 0, *size
    names = (f"openslide.bounds-{name}" for name in ("x", "y", "width", "height"))
    left, top, width, height = (int(properties.get(name, side)) for name, side in zip(names, whole, strict=True))
    return (left, top, width, height) if (left, top, width, height) != whole and min(width, height) > 0 else None


def _stated_mpps(properties: Mapping[str, str]) -> list[float]:
    names = (openslide.PROPERTY_NAME_MPP_X, openslide.PROPERTY_NAME_MPP_Y)
    return [float(properties[name]) for name in names if name in properties]


def _image_header(path: Path) -> _Header:
    with open_image(path, "a slide that OpenSlide opens, nor a PNG, JPEG or TIFF image") as image:
        if image.mode not in ("RGB", "RGBA", "P", "CMYK", "YCbCr"):
            raise BadInput(f"{path}: a greyscale image (mode {image.mode}). Slides must be in colour: export RGB.")
        # Pillow reports 1 dpi for a TIFF that states nothing.
        return (image.size,), (1.0,), [_UM_PER_INCH / float(dpi) for dpi in image.info.get("dpi", ()) if dpi > 1], {}


def _credible_mpp(path: Path, stated: list[float]) -> float:
    low, high = CREDIBLE_MPP
    if not stated:
        cause = "the file states no pixel size"
    elif not low <= stated[0] <= high:
        cause = f"the file states {stated[0]:.3g} µm/px, outside the {low:g} to {high:g} of slide scans"
    elif max(stated) > 1.02 * min(stated):
        cause = f"the file states pixels that are not square, {stated[0]:.3g} x {stated[1]:.3g} µm"
    else:
        return sum(stated) / len(stated)
    raise BadInput(f"{path}: {cause}. Give its µm per pixel in the column 'mpp' of slides.csv.")
