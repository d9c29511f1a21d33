"""The working memory of kernels, allocated once for each thread and number of columns."""

import math
import threading
from functools import lru_cache

import numpy as np

from streamreg.kernels.accumulate import CHUNK_VECTORS, Chunk
from streamreg.kernels.compile import Floats
from streamreg.kernels.intrinsics import LANES
from streamreg.kernels.strips import MOST_COLUMNS, Strips
from streamreg.kernels.tiles import LANES_STRIDE, SCRATCH_ROWS, STRIP, TILE_ROWS, TILE_STRIDE, Tile

_OVERHANG = 3  # columns that a block may run past the last, when blocks start at column 1


def padded(count: int) -> int:
    """The length that an axis needs for whole vectors and blocks on any CPU."""
    return -(-count // 8) * 8


def aligned_zeros(*shape: int) -> Floats:
    """Zeros that start on a cache line, so that no vector straddles two."""
    size = math.prod(shape)
    memory = np.zeros(size + 8)
    start = -memory.ctypes.data % 64 // 8
    return memory[start : start + size].reshape(shape)


def _new_tile(columns: int) -> Tile:
    values = aligned_zeros(2, padded(columns + _OVERHANG), TILE_STRIDE)
    return Tile(
        values, aligned_zeros(columns, LANES_STRIDE), aligned_zeros(SCRATCH_ROWS, TILE_STRIDE)
    )


def _new_chunk(columns: int) -> Chunk:
    size = padded(columns + _OVERHANG)
    vectors = np.zeros((CHUNK_VECTORS, columns))
    return Chunk(
        aligned_zeros(2, size, size),
        aligned_zeros(size, size),
        vectors,
        aligned_zeros(columns, LANES_STRIDE),
        _new_strips(columns if columns <= MOST_COLUMNS else 0),
    )


def _new_strips(columns: int) -> Strips:
    values, products = aligned_zeros(columns, STRIP), aligned_zeros(columns**2 // 2 * LANES)
    return Strips(values, products, np.zeros((columns, 2), np.int64))


def _new_by_row(columns: int) -> Floats:
    return aligned_zeros(2, TILE_ROWS, padded(columns))


class _Workspace(threading.local):
    def __init__(self) -> None:
        self.tile = lru_cache(maxsize=2)(_new_tile)
        self.chunk = lru_cache(maxsize=1)(_new_chunk)
        self.by_row = lru_cache(maxsize=1)(_new_by_row)


workspace = _Workspace()

# glibc hands freed memory back at once until it has seen a block this large freed. A batch's
# temporary arrays would then fault in afresh every time, which can double the cost of a pass.
np.empty(16 << 20, np.uint8)
