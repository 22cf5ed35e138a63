"""The tumour track's tissue method: dark blobs on a small thumbnail, clear of its border."""

from collections.abc import Callable

import cv2
import numpy as np

SIDE_PX = 512
_GREY_BELOW = 180
_SPECK_PX, _MARGIN_PX, _BLOB_PX, _MAX_ASPECT = 100, 5, 500, 5


def brightness_mask(thumbnail: np.ndarray) -> np.ndarray:
    rows, columns = thumbnail.shape[:2]
    mask = cv2.cvtColor(thumbnail, cv2.COLOR_RGB2GRAY) < _GREY_BELOW
    mask = _objects(mask, 4, lambda x, y, w, h, area: area >= _SPECK_PX)
    mask = _objects(mask, 8, lambda x, y, w, h, area: (x > 0) & (y > 0) & (x + w < columns) & (y + h < rows))
    mask = ~_objects(~mask, 4, lambda x, y, w, h, area: area >= _SPECK_PX)
    mask[:_MARGIN_PX] = mask[-_MARGIN_PX:] = mask[:, :_MARGIN_PX] = mask[:, -_MARGIN_PX:] = False
    return _objects(
        mask, 8, lambda x, y, w, h, area: (area >= _BLOB_PX) & (w <= _MAX_ASPECT * h) & (h <= _MAX_ASPECT * w)
    )


def _objects(mask: np.ndarray, connectivity: int, keep: Callable[..., np.ndarray]) -> np.ndarray:
    _, labels, boxes, _ = cv2.connectedComponentsWithStats(mask.astype(np.uint8), connectivity=connectivity)
    return keep(*boxes.T)[np.asarray(labels, int)] & mask
