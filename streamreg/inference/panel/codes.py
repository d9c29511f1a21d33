"""The level codes and weights of rows, in a scratch file."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from streamreg.kernels.compile import Codes, Floats
from streamreg.kernels.panel import transfer
from streamreg.statistics.scratch import ScratchFile

_PARTS = 4  # of a sweep, whatever the number of threads, so that it cannot change a bit
_PART_BYTES = 32 << 20


class Chunk(NamedTuple):
    codes: Codes
    """By effect and row."""
    weights: Floats
    """Empty for none."""


class CodeFile:
    def __init__(self, effects: int, threads: int) -> None:
        self.effects, self.threads, self.rows = effects, threads, 0
        self._file = ScratchFile()
        self._chunks: list[tuple[int, int, int]] = []
        self._order, self._offsets = list(range(effects)), np.zeros((effects, 1), np.int32)

    def close(self) -> None:
        self._file.close()

    def append(self, chunk: Chunk) -> None:
        if rows := chunk.codes.shape[1]:
            self._chunks.append((self._file.append(*chunk), rows, len(chunk.weights)))
            self.rows += rows

    def arrange(self, order: Sequence[int], offsets: Sequence[int]) -> None:
        """From now on, read the effects in this order, with these added to their codes."""
        self._order, self._offsets = list(order), np.array(offsets, np.int32)[:, None]

    def __iter__(self) -> Iterator[Chunk]:
        return map(self._read, self._chunks)

    def sweep(self, sources: slice, targets: slice, source: Floats) -> Floats:
        """For each level of the target effects, the weighted sum over its rows of `source`'s."""

        def part(chunks: Sequence[tuple[int, int, int]]) -> Floats:
            out = np.zeros(source.shape)
            for codes, weights in map(self._read, chunks):
                transfer(codes[sources], codes[targets], weights, source, out)
            return out

        parts = min(_PARTS, len(self._chunks)) if source.nbytes < _PART_BYTES else 1
        if parts < 2:
            return part(self._chunks)
        with ThreadPoolExecutor(self.threads) as pool:
            total, *others = pool.map(part, [self._chunks[i::parts] for i in range(parts)])
        for other in others:
            total += other
        return total

    def _read(self, place: tuple[int, int, int]) -> Chunk:
        start, rows, weights = place
        chunk = Chunk(np.empty((self.effects, rows), np.int32), np.empty(weights))
        stored = (chunk.codes[self._order.index(effect)] for effect in range(self.effects))
        self._file.read(start, *stored, chunk.weights)
        for codes, offset in zip(chunk.codes, self._offsets, strict=True):
            if offset:
                codes += offset
        return chunk
