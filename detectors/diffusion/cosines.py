"""A latent that needs no weights: 16 cosine components of each 8 x 8 block."""

import numpy as np

_BLOCK = 8
# Lightness takes the ten lowest frequencies, and each of two axes of colour the three lowest.
_COLOURS = (((1, 1, 1), 4), ((1, -1, 0), 2), ((1, 1, -2), 2))


def _basis() -> np.ndarray:
    waves = np.cos(np.pi * np.outer(np.arange(_BLOCK), np.arange(_BLOCK) + 0.5) / _BLOCK)
    rows = [
        np.einsum("y,x,c->yxc", waves[down], waves[across], colour).ravel()
        for colour, reach in _COLOURS
        for down in range(reach)
        for across in range(reach - down)
    ]
    return (rows / np.linalg.norm(rows, axis=1, keepdims=True)).astype(np.float32)


_BASIS = _basis()


def cosine_latents(tiles: np.ndarray) -> np.ndarray:
    """uint8 (n, side, side, 3) to (n, 16, side / 8, side / 8)."""
    count, cells = len(tiles), tiles.shape[1] // _BLOCK
    blocks = tiles.reshape(count, cells, _BLOCK, cells, -1).swapaxes(2, 3).reshape(count, cells * cells, -1)
    return np.stack([_BASIS @ (tile / np.float32(127.5) - 1).T for tile in blocks]).reshape(count, -1, cells, cells)
