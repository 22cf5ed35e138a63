"""Draws blur, folds, ink, bubbles and debris on an image of tissue, and labels every pixel that it changes.

This file needs only NumPy, so a detector can ship a copy of it and train on its artifacts:

    pixels, labels = inject(patch, tissue, np.random.default_rng(seed))

Everything is drawn from formulas and from the image itself. Lengths are in micrometres, and `mpp` is a pixel's size.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np

Kind = Literal["focus", "fold", "pen", "bubble", "debris"]
KINDS: tuple[Kind, ...] = get_args(Kind)  # Their labels count from 1.
FRINGE = 255  # The label of an artifact's faint edge, which is neither artifact nor clean.
STRENGTHS = (0.25, 0.5, 1.0)
MAX_SPOTS = 400

# For each kind: the least and greatest side of its square, how many lie on 1 mm² of tissue, and the fewest on an image.
_SQUARES: dict[str, tuple[int, int, float, int]] = {
    "focus": (384, 960, 0.12, 3),
    "fold": (192, 640, 0.6, 9),
    "pen": (512, 1088, 0.12, 3),
    "bubble": (192, 704, 0.2, 3),
    "debris": (192, 256, 0.8, 12),
}
_TRIES, _POINTS = 48, 4096
_GLASS = 243


@dataclass(frozen=True)
class Spot:
    """The square that holds one artifact, in elements of the mask that it was placed on."""

    kind: str
    strength: float
    left: int
    top: int
    side: int
    seed: int

    @property
    def box(self) -> tuple[slice, slice]:
        return np.s_[self.top : self.top + self.side, self.left : self.left + self.side]


def inject(
    pixels: np.ndarray,
    tissue: np.ndarray,
    rng: np.random.Generator,
    kinds: Sequence[str] = KINDS,
    strengths: Sequence[float] = STRENGTHS,
    mpp: float = 1,
) -> tuple[np.ndarray, np.ndarray]:
    """Returns a copy of uint8 RGB `pixels` with artifacts on the mask `tissue`, and a label for each pixel."""
    pixels, labels = pixels.copy(), np.zeros(tissue.shape, np.uint8)
    for spot in place(tissue, mpp, rng, kinds, strengths):
        pixels[spot.box], labels[spot.box] = draw(spot, pixels[spot.box], tissue[spot.box], mpp)
    return pixels, labels


def place(
    tissue: np.ndarray,
    mpp: float,
    rng: np.random.Generator,
    kinds: Sequence[str] = KINDS,
    strengths: Sequence[float] = STRENGTHS,
    avoid: np.ndarray | None = None,
) -> list[Spot]:
    """Places separate squares on one half of the tissue, with several of each kind as far as there is room.

    The other half is left alone, so that a copy of a slide shares most of its tiles with the original. The places do
    not depend on the strengths, which each kind takes in turn.
    """
    rows, columns = tissue.shape
    taken = np.zeros(tissue.shape, bool) if avoid is None else avoid.copy()
    direction = np.array([np.cos(angle := rng.uniform(0, 2 * np.pi)), np.sin(angle)])

    area, spots = int(tissue.sum()), list[Spot]()

    def on_tissue(rng: np.random.Generator) -> np.ndarray:
        """Points are drawn over the whole mask, so that a mask which differs by a few elements gives the same ones."""
        points = (rng.random((_POINTS * min(64, 1 + tissue.size // (20 * area)), 2)) * (columns, rows)).astype(int)
        return points[tissue[points[:, 1], points[:, 0]]]

    if not (kinds and area and len(sample := on_tissue(rng))):
        return []
    middle = np.median(sample @ direction)
    wanted = {kind: max(round(_SQUARES[kind][2] * area * mpp**2 / 1e6), _SQUARES[kind][3]) for kind in kinds}
    share = min(1, MAX_SPOTS / sum(wanted.values()))
    order = [kind for turn in range(MAX_SPOTS) for kind in kinds if turn < int(wanted[kind] * share)]
    turns = dict(zip(kinds, rng.integers(60, size=len(kinds)).tolist(), strict=True))
    for kind, own in zip(order, rng.spawn(len(order)), strict=True):
        # A square that finds no room shrinks, and in the end may go on the other half.
        (least, greatest, *_), seed = _SQUARES[kind], int(own.integers(2**31))
        sides = np.linspace(own.uniform(least, greatest), 192, _TRIES).clip(max=min(rows, columns) * mpp)
        points = on_tissue(own)
        points = np.concatenate([points[points @ direction >= middle][: _TRIES * 3 // 4], points])
        for (x, y), side in zip(points.tolist(), (sides // 32 * 32 / mpp).round().astype(int).tolist(), strict=False):
            left, top = min(max(0, x - side // 2), columns - side), min(max(0, y - side // 2), rows - side)
            spot = Spot(kind, strengths[turns[kind] % len(strengths)], left, top, side, seed)
            centre = tissue[spot.box][side // 4 : -side // 4, side // 4 : -side // 4]
            if side * mpp >= 160 and not taken[spot.box].any() and centre.mean() >= 0.6:
                taken[spot.box] = True
                turns[kind] += 1
                spots.append(spot)
                break
    return spots


def draw(spot: Spot, pixels: np.ndarray, tissue: np.ndarray, mpp: float = 1) -> tuple[np.ndarray, np.ndarray]:
    """Returns the spot's square with its artifact, and its labels. Those do not depend on the strength."""
    square = _Square(np.random.default_rng(spot.seed), pixels.astype(np.float32), tissue, mpp)
    changed, cover = _DRAWERS[spot.kind](square, spot.strength)
    labels = np.select([cover >= 0.5, cover > 0.02], [1 + KINDS.index(spot.kind), FRINGE]).astype(np.uint8)
    return np.where(labels[..., None] > 0, changed.clip(0, 255).round().astype(np.uint8), pixels), labels


def ramp(values: np.ndarray, start: float, end: float) -> np.ndarray:
    """0 at `start`, 1 at `end`, and level beyond both."""
    return np.clip((values - start) * (1 / (end - start)), 0, 1)


def _mix(one: np.ndarray, other: np.ndarray, share: np.ndarray) -> np.ndarray:
    return one + (other - one) * share[..., None]


def _absorbed(light: np.ndarray, density: np.ndarray) -> np.ndarray:
    """A little light is scattered around even what is opaque."""
    return light * (0.04 + 0.96 * np.exp(np.float32(-2.303) * density))


class _Square:
    """An artifact's square, with `x` and `y` counted from its centre."""

    def __init__(self, rng: np.random.Generator, light: np.ndarray, tissue: np.ndarray, mpp: float) -> None:
        self.rng, self.light, self.tissue, self.mpp = rng, light, tissue, mpp
        self.half = len(light) * mpp / 2
        axis = (np.arange(len(light), dtype=np.float32) + 0.5) * mpp - self.half
        self.x, self.y = axis[None], axis[:, None]
        self.angle = self.between(0, 2 * np.pi)

    def between(self, low: float, high: float) -> float:
        return float(self.rng.uniform(low, high))

    def turned(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns the distances along and across the artifact's own direction."""
        cos, sin = float(np.cos(self.angle)), float(np.sin(self.angle))
        return self.x * cos + self.y * sin, self.y * cos - self.x * sin

    def noise(self, size: float) -> np.ndarray:
        """Smooth noise of unit deviation, whose features are about `size` across."""
        knots = np.arange(-self.half - size, self.half + 2 * size, size, dtype=np.float32)
        weights = np.exp(-np.minimum(((self.y - knots) / size) ** 2, 30))
        weights /= np.linalg.norm(weights, axis=1, keepdims=True)
        return weights @ self.rng.standard_normal((len(knots),) * 2, np.float32) @ weights.T

    def wave(self, along: np.ndarray, size: float) -> np.ndarray:
        """Noise that varies along one direction alone."""
        knots = np.arange(-1.5 * self.half, 1.5 * self.half + size, size / 4)
        values = np.convolve(self.rng.standard_normal(len(knots) + 8), np.hanning(9) / 3**0.5, "valid")
        return np.interp(along, knots, values).astype(np.float32)

    def blob(self, radius: float, stretch: float, roughness: float) -> np.ndarray:
        """Returns about how deep each pixel lies in a rough ellipse, whose longer radius is `radius`."""
        along, across = self.turned()
        outline = radius * (1 + roughness * np.tanh(self.noise(radius * 0.6)))
        return (outline - np.hypot(along, across * stretch)) / stretch**0.5

    def stroke(self, reach: float, bend: float) -> tuple[np.ndarray, np.ndarray]:
        """Returns the distances along and across a bent line, which runs for `reach` either side of the centre."""
        along, across = self.turned()
        bow = self.between(-bend, bend) * reach * ((along / reach) ** 2 - 0.4)
        return along, across - bow - self.wave(along, reach) * (0.1 * bend * reach)

    def defocused(self, image: np.ndarray, radius: float) -> np.ndarray:
        """Out of focus, a lens spreads each point evenly over a disc."""
        side = len(image)
        offsets = np.fft.fftfreq(side, 1 / side).astype(np.float32)
        disc = np.clip(radius / self.mpp + 0.5 - np.hypot(offsets, offsets[:, None]), 0, 1)
        # With any other norm, NumPy works in float64, which takes twice as long.
        planes = np.fft.rfft2(np.atleast_3d(image).transpose(2, 0, 1).astype(np.float32, order="C"), norm="ortho")
        planes *= np.fft.rfft2(disc * (side / disc.sum()), norm="ortho").real
        spread = np.fft.irfft2(planes, (side, side), norm="ortho")
        return spread.transpose(1, 2, 0).reshape(image.shape)

    def density(self) -> np.ndarray:
        """The optical density of the section, without that of the glass."""
        return np.maximum(-np.log10((self.light + 1) / _GLASS), 0)

    def within(self) -> np.ndarray:
        """Falls to 0 just inside the square's border, so that no artifact is cut off by a hard edge."""
        return ramp(self.half - np.maximum(np.abs(self.x), np.abs(self.y)), 2, 14)


_Change = tuple[np.ndarray, np.ndarray]  # The new pixels, and how fully the artifact covers each, from 0 to 1.


def _focus(s: _Square, strength: float) -> _Change:
    """A patch that fades out of focus, or part of one of the stripes that a line scanner focuses one by one."""
    radius = s.between(6, 10) * strength
    if s.rng.random() < 0.35:
        along, across = (s.x, s.y) if s.rng.random() < 0.5 else (s.y, s.x)
        cover = ramp(s.half - np.abs(along), 16, s.half * 0.35) * (np.abs(across) < s.half * s.between(0.45, 0.8))
    else:
        cover = ramp(s.blob(s.half * 0.8, s.between(1, 1.6), 0.15), 0, s.half * s.between(0.12, 0.3))
    cover = cover * s.tissue * s.within()
    halfway = _mix(s.light, s.defocused(s.light, radius / 2), ramp(cover, 0, 0.5))
    return _mix(halfway, s.defocused(s.light, radius), ramp(cover, 0.5, 1)), cover


def _fold(s: _Square, strength: float) -> _Change:
    """The section lies up to three deep along a band. The extra layers are its own neighbourhood, squeezed."""
    reach = s.half * 0.88
    along, across = s.stroke(reach, 0.12)
    half_width = min(7.5 * 3.4 ** s.rng.random(), reach / 3.5) * (1.6 if s.rng.random() < 0.12 else 1)
    taper = np.clip(1 - np.abs(along / reach) ** s.between(2, 5), 0, 1) ** 0.7
    ragged = 1 + 0.2 * s.wave(along, 70) + 0.16 * s.noise(16) + 0.1 * s.noise(6)
    density = s.density()
    fine, stain = (s.defocused(density.sum(axis=2), radius) for radius in (2.5, 9))
    # The edge follows the cells: it takes in what is dense, and stops short of gaps.
    inside = half_width * taper * ragged - np.abs(across) + 4 * np.tanh(3 * (fine - stain) / (stain + 0.1))
    # One edge is a crease, and the other slopes down to the section.
    edge = np.where(across > 0, s.between(1.5, 4), s.between(3, 0.6 * half_width + 3)).astype(np.float32)
    upper = np.zeros_like(density)
    for side in (1, -1):
        shift = (across * s.between(0.4, 1.2) + side * half_width * s.between(1, 2.5)) / s.mpp
        rows, columns = np.indices(inside.shape) + shift * np.array([np.cos(s.angle), -np.sin(s.angle)])[:, None, None]
        upper += density[rows.astype(int) % len(density), columns.astype(int) % len(density)]
    upper = s.defocused(upper, s.between(0.9, 2)) * s.between(0.65, 1)
    cover = np.clip(inside / edge + 0.3, 0, 1) * ramp(taper, 0, 0.25) * s.tissue * s.within()
    cover *= ramp(stain, 0.06, 0.2)  # Where nothing is stained, there is nothing to double.
    upper += (0.1 * upper.mean(axis=2) + 0.03)[..., None]  # Thick tissue also scatters light.
    upper *= (strength**0.75 * cover * (1 + 0.12 * s.wave(across, 6) + 0.15 * s.noise(40)))[..., None]
    return _absorbed(_mix(s.light, s.defocused(s.light, 1.5), cover * min(1, 0.2 + strength / 2)), upper), cover


# The optical density in R, G and B of green, blue, red and black marker.
_INKS = np.array([[0.95, 0.2, 0.32], [1.1, 0.45, 0.08], [0.08, 1.1, 0.85], [0.9, 0.9, 0.88]], np.float32)


def _pen(s: _Square, strength: float) -> _Change:
    """A line or dot of marker. It lies on the coverslip, above the focal plane, so its edge is soft."""
    half_width = s.half * s.between(0.2, 0.38)
    reach = (s.half * 0.8 - half_width) * (0.15 if s.rng.random() < 0.2 else 1)
    along, across = s.stroke(reach + half_width, 0.25)
    away = np.hypot(np.maximum(np.abs(along) - reach, 0), across)
    inside = half_width * (1 + 0.1 * s.noise(130)) + 8 * s.noise(35) - away
    skips = -s.between(0.8, 3)
    wet = (inside > 0) * ramp(s.noise(45) + s.noise(160), skips - 0.5, skips)
    softness = s.between(12, 40)
    cover = s.defocused(wet, softness) * s.within()
    load = np.exp(0.2 * s.noise(150) + 0.13 * s.noise(1.5 * softness) + 0.14 * s.wave(across, 40))
    load *= 1 + s.between(0.02, 0.12) * s.noise(5) + s.between(0, 0.4) * ramp(inside, 0.5 * half_width, 0)
    load *= 1 - s.between(0, 0.6) * ramp(along, 0, reach + half_width)  # The pen lifts.
    ink = _INKS[s.rng.integers(len(_INKS))] * s.rng.uniform(0.85, 1.2, 3).astype(np.float32)
    return _absorbed(s.light, (cover * load * strength)[..., None] * ink), cover


def _bubble(s: _Square, strength: float) -> _Change:
    """Air under the coverslip. Its rim refracts light away, and dry tissue is grey, with dark outlines."""
    inside = s.blob(s.half * 0.72, s.between(1, 1.3), s.between(0, 0.2) * s.half / 350)
    cover = ramp(inside, -7, 1) * s.within()
    width = s.between(1.5, 4.5) * (1 + 0.15 * np.tanh(s.noise(90)))
    rim = np.exp(-np.minimum(((inside - width) / width) ** 2, 30)) * s.between(0.6, 1.1)
    rim += np.exp(-np.minimum(((inside - 3.5 * width) / width) ** 2, 30)) * 0.05
    grey = s.light.mean(axis=2)
    outlines = np.abs(grey - s.defocused(grey, 3)) * (s.between(0.2, 1) / 100)
    dry = _mix(s.defocused(s.light, s.between(1, 3.5) * strength), grey[..., None], cover * min(1, 0.35 * strength))
    shade = rim * strength**0.5 + (s.between(0.03, 0.09) + outlines) * ramp(inside, 0, 6) * strength
    return _absorbed(_mix(s.light, dry, cover), (shade * cover)[..., None]), cover


def _dust(s: _Square, strength: float) -> _Change:
    """A speck on top of the coverslip is so far out of focus that it only casts a grey veil."""
    softness = s.between(14, 30)
    veil = s.defocused(s.blob(s.between(16, 55), s.between(1, 4), 0.45) > 0, softness)
    veil = s.defocused(veil, softness * 0.6) * s.within()
    veil /= max(veil.max(), 1e-6)
    colour = np.array([1, s.between(0.97, 1.08), s.between(0.95, 1.05)], np.float32) * s.between(60, 125)
    opacity = 1 - (1 - s.between(0.6, 0.95)) ** strength
    return _mix(s.light, colour, veil * opacity), ramp(veil, 0, 0.7)


# The optical density of flakes: skin stained red, pink or lavender, and a yellowish crumb.
_FLAKES = np.array([[0.07, 0.62, 0.5], [0.1, 0.5, 0.25], [0.4, 0.52, 0.22], [0.2, 0.27, 0.55]], np.float32)


def _flake(s: _Square, strength: float) -> _Change:
    """A shed skin cell or a flake of dried stain, with creases."""
    inside = s.blob(s.between(20, 50), s.between(1.1, 2.4), 0.35) + 2 * s.noise(8)
    softness, thickness = s.between(1, 3), np.exp(0.3 * s.noise(18) + 0.5 * (np.abs(s.noise(25)) < 0.15))
    cover = s.defocused(inside > 0, softness) * s.within()
    under = _mix(s.light, s.defocused(s.light, 5), cover * min(1, 0.4 + strength / 2))
    density = (s.defocused(thickness, softness) * cover * strength)[..., None] * _FLAKES[s.rng.integers(len(_FLAKES))]
    return _absorbed(under, 0.8 * density), cover


def _fragment(s: _Square, strength: float) -> _Change:
    """A thick, torn crumb of tissue that has landed on the section."""
    inside = s.blob(s.between(22, 62), s.between(1.2, 3), 0.3) + 3 * s.noise(12) + 1.5 * s.noise(5)
    cover = s.defocused(inside > 0, s.between(1.5, 4)) * s.within()
    own = s.defocused(np.rot90(s.density()), 2) * 1.2 + np.array([0.5, 1, 0.6], np.float32) * s.between(0.6, 1.3)
    thickness = np.exp(0.22 * s.noise(14)) * ramp(inside, -12, 10)
    under = _mix(s.light, s.defocused(s.light, 4), cover)
    return _absorbed(under, (cover * thickness * strength)[..., None] * own), cover


def _granules(s: _Square, strength: float) -> _Change:
    """A clump of brown or black precipitate."""
    inside = s.blob(s.between(28, 60), s.between(1, 2), 0.3) + 7 * s.noise(16)
    grains = ramp(0.9 * s.noise(2) + 0.6 * s.noise(7) + ramp(inside, -8, 14) * 2, 0.9, 2.2)
    cover = ramp(inside, -8, 8) * s.within()
    colour = np.array([45, 40, 45], np.float32) + np.array([83, 52, 23], np.float32) * s.between(0, 1) ** 0.5
    colour = colour * np.exp(0.2 * s.noise(2.5) + 0.15 * s.noise(9))[..., None]
    return _mix(s.light, colour, s.defocused(grains, 1) * ramp(cover, 0, 0.3) * (1 - 0.06**strength)), cover


def _fibre(s: _Square, strength: float) -> _Change:
    """A fibre of paper or cloth, with dark edges, which drifts out of focus along its length."""
    reach, half_width = s.half * s.between(0.55, 0.8), s.between(5, 9)
    along, across = s.stroke(reach, 0.45)
    inside = np.minimum(half_width * (1 + 0.2 * s.wave(along, 40)) - np.abs(across), reach - np.abs(along))
    body = ramp(inside, -1, 1)
    shade = np.stack([body, body * (0.7 + 0.6 * ramp(inside, 3.5, 1) + 0.2 * s.wave(across, 3))], axis=2)
    shade = _mix(s.defocused(shade, 1.5), s.defocused(shade, s.between(3, 8)), ramp(along, -reach, reach))
    colour = 0.6 + (_FLAKES[s.rng.integers(len(_FLAKES))] * 1.5 - 0.6) * s.between(0, 1)
    cover = shade[..., 0] * s.within()
    under = _mix(s.light, s.defocused(s.light, 4), cover * 0.7)
    return _absorbed(under, (shade[..., 1] * s.within() * strength)[..., None] * colour), cover


def _debris(s: _Square, strength: float) -> _Change:
    sort = s.rng.choice(5, p=[0.4, 0.22, 0.14, 0.12, 0.12])
    return (_dust, _flake, _fragment, _granules, _fibre)[sort](s, strength)


_DRAWERS: dict[str, Callable[[_Square, float], _Change]] = dict(
    zip(KINDS, (_focus, _fold, _pen, _bubble, _debris), strict=True)
)
