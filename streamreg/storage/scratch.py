"""Scratch files, for what a pass must keep of every row."""

from __future__ import annotations

import tempfile
import threading
import weakref
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamreg.errors import OutputError

_IN_MEMORY_BYTES = 8 << 20
_BUCKET_BYTES = 32 << 20


class ScratchFile:
    """It has no name, so the system removes it however the process ends. Threads may share it."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES, prefix="streamreg-")  # noqa: SIM115
        self._lock = threading.Lock()

    def append(self, *arrays: NDArray[Any]) -> int:
        """Returns where they start."""
        try:
            with self._lock:
                start = self._file.seek(0, 2)
                for array in arrays:
                    self._file.write(_bytes_of(np.ascontiguousarray(array)))
                self._file.flush()
        except OSError as error:
            raise OutputError(
                f"Cannot write a scratch file in {tempfile.gettempdir()}: {error.strerror}. "
                "Set TMPDIR to a folder with more space."
            ) from error
        return start

    def read(self, start: int, *arrays: NDArray[Any]) -> None:
        """Fill contiguous arrays."""
        with self._lock:
            self._file.seek(start)
            for array in arrays:
                self._file.readinto(_bytes_of(array))

    def close(self) -> None:
        self._file.close()


def _bytes_of(array: NDArray[Any]) -> memoryview:
    return array.reshape(-1).view(np.uint8).data


class Buckets:
    """Records with the same `key`, a hash, share a bucket. Merging moves them to a scratch file."""

    def __init__(self, dtype: np.dtype[Any], key: str, expected: int) -> None:
        self.dtype, self._key = dtype, key
        self.count = -(-expected * dtype.itemsize // _BUCKET_BYTES)
        self.held: list[NDArray[Any]] = []
        self._file: ScratchFile | None = None
        self._runs: list[tuple[int, NDArray[np.int64]]] = []
        """Where each run of records starts in the file, and each bucket within it."""

    def append(self, records: NDArray[Any]) -> None:
        self.held.append(records)

    def merge(self, later: Buckets) -> None:
        """`later` must not have been merged into."""
        self.held += later.held
        if sum(records.nbytes for records in self.held) > _BUCKET_BYTES:
            self._write()

    def taken(self) -> NDArray[Any]:
        """The records that are not in the file, which it then no longer has."""
        records, self.held = np.concatenate([np.empty(0, self.dtype), *self.held]), []
        return records

    def drained(self) -> Iterator[NDArray[Any]]:
        """The records of each bucket in turn, after which none are left."""
        self._write()
        assert self._file is not None
        for bucket in range(self.count):
            sizes = [edges[bucket + 1] - edges[bucket] for _, edges in self._runs]
            records = np.empty(sum(sizes), self.dtype)
            parts = np.split(records, np.cumsum(sizes)[:-1])
            for (start, edges), part in zip(self._runs, parts, strict=True):
                self._file.read(start + edges[bucket] * self.dtype.itemsize, part)
            yield records
        self._file.close()

    def _write(self) -> None:
        if self._file is None:
            self._file = ScratchFile()
            weakref.finalize(self, self._file.close)
        records = self.taken()
        buckets = records[self._key] % self.count
        edges = np.cumsum([0, *np.bincount(buckets, minlength=self.count)])
        self._runs.append((self._file.append(records[np.argsort(buckets, kind="stable")]), edges))
