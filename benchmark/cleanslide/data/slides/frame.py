"""The scale and margin at which a detector sees a window or patch."""

from dataclasses import dataclass

import numpy as np

from cleanslide.data.constants import MPP, WINDOW_PX
from cleanslide.data.slides.reader import Corner, Pixels


@dataclass(frozen=True)
class Frame:
    """Corners and sides are at the protocol's scale, unless they are called scaled."""

    mpp: float = MPP
    context_um: float = 0

    @property
    def scaled_window_px(self) -> int:
        return round(WINDOW_PX * MPP / self.mpp)

    @property
    def scaled_margin_px(self) -> int:
        return round(self.context_um / self.mpp)

    @property
    def step(self) -> float:
        """The size of a scaled pixel. It is rounded so that a whole number of them covers a window exactly."""
        return WINDOW_PX / self.scaled_window_px

    @property
    def margin_px(self) -> float:
        return self.scaled_margin_px * self.step

    def tile_px(self, scaled_px: int) -> int | None:
        """Returns the side of a tile, or None if a window does not divide into such tiles."""
        count, rest = divmod(self.scaled_window_px, scaled_px)
        return None if rest or WINDOW_PX % count else WINDOW_PX // count

    def window(self, pixels: Pixels, corner: Corner) -> np.ndarray:
        x, y = (side - self.margin_px for side in corner)
        return self.square(pixels, (x, y), self.scaled_window_px + 2 * self.scaled_margin_px)

    def square(self, pixels: Pixels, corner: tuple[float, float], scaled_px: int) -> np.ndarray:
        if self.step == 1:
            return pixels.square((int(corner[0]), int(corner[1])), scaled_px)
        return pixels.scaled((*corner, scaled_px * self.step, scaled_px * self.step), (scaled_px, scaled_px))
