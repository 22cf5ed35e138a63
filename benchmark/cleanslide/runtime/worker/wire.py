"""A message is a JSON header and then raw arrays. Nothing in one can run code, whoever wrote it."""

from __future__ import annotations

import json
import math
import socket
import struct
from typing import Any

import numpy as np

STATUS = b"status "  # Before a forked worker's exit status, which must never pass for its process id.

_LENGTH = struct.Struct("<I")
_MAX_HEADER_BYTES = 1 << 20
_MAX_ARRAY_BYTES = 1 << 29
_DTYPES = {np.dtype(code).str for code in "?bhilqBHILQefd"}


def send(channel: socket.socket, header: dict[str, Any], arrays: dict[str, np.ndarray] | None = None) -> None:
    arrays = arrays or {}
    for array in arrays.values():
        if array.dtype.str not in _DTYPES:
            raise TypeError(f"only arrays of real numbers can be returned, not of {array.dtype}")
    layout = [(name, array.dtype.str, array.shape) for name, array in arrays.items()]
    text = json.dumps({**header, "arrays": layout}).encode()
    channel.sendall(_LENGTH.pack(len(text)) + text)
    for array in arrays.values():
        if array.size:
            channel.sendall(np.ascontiguousarray(array).data.cast("B"))


def receive(channel: socket.socket) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Raises EOFError once the other side has gone, and ValueError for what is not a message."""
    (length,) = _LENGTH.unpack(_read(channel, _LENGTH.size).data)
    if length > _MAX_HEADER_BYTES:
        raise ValueError("a header is too long")
    try:
        header = json.loads(_read(channel, length).tobytes())
        arrays, room = {}, _MAX_ARRAY_BYTES
        for name, dtype, shape in header.pop("arrays"):
            if dtype not in _DTYPES:
                raise ValueError("an array is not of real numbers")
            size = math.prod(map(int, shape)) * np.dtype(dtype).itemsize
            if not 0 <= size <= room:
                raise ValueError(f"its arrays are over {_MAX_ARRAY_BYTES >> 20} MiB; lower --batch-size")
            room -= size
            arrays[name] = _read(channel, size).view(dtype).reshape(shape)
    except (AttributeError, KeyError, TypeError, OverflowError, RecursionError) as error:
        raise ValueError("a header is malformed") from error
    return header, arrays


def _read(channel: socket.socket, size: int) -> np.ndarray:
    buffer = np.empty(size, np.uint8)
    rest = buffer.data
    while rest:
        count = channel.recv_into(rest)
        if not count:
            raise EOFError
        rest = rest[count:]
    return buffer
