"""Scratch files, for what a pass must keep of every row."""

from __future__ import annotations

import tempfile
import threading
import weakref
from collections.abc import Iterator
from contextlib import closing
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamreg.errors import OutputError

_IN_MEMORY_BYTES = 8 << 20
_BUCKET_BYTES = 32 << 20
_TASK_BUCKETS = 2  # that a task holds, so that few write what a merge must then write again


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
    """Records with the same `key`, a hash, share a bucket. Many of them go to a scratch file."""

    def __init__(self, dtype: np.dtype[Any], key: str, expected: int) -> None:
        self.dtype, self._key, self._expected = dtype, key, expected
        self.count = bucket_count(expected * dtype.itemsize)
        self._held: list[NDArray[Any]] = []
        self._file: ScratchFile | None = None
        self._runs: list[tuple[int, NDArray[np.int64]]] = []
        """Where each run of records starts in the file, and each bucket within it."""

    @property
    def nbytes(self) -> int:
        """In memory or in the file."""
        written = sum(int(edges[-1]) for _, edges in self._runs)
        return self.dtype.itemsize * (written + sum(map(len, self._held)))

    def fresh(self) -> Buckets:
        return Buckets(self.dtype, self._key, self._expected)

    def append(self, records: NDArray[Any], buckets_held: int = _TASK_BUCKETS) -> None:
        self._held.append(records)
        if sum(each.nbytes for each in self._held) > buckets_held * _BUCKET_BYTES:
            self._write()

    def merge(self, later: Buckets) -> None:
        for records in later.taken():
            self.append(records, 1)

    def taken(self) -> Iterator[NDArray[Any]]:
        """The records in runs of any buckets, after which none are left."""
        file, runs, self._file, self._runs = self._file, self._runs, None, []
        if file:
            with closing(file):
                for start, edges in runs:
                    file.read(start, records := np.empty(edges[-1], self.dtype))
                    yield records
        while self._held:
            yield self._held.pop(0)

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
        records, self._held = np.concatenate([np.empty(0, self.dtype), *self._held]), []
        buckets = records[self._key] % self.count
        edges = np.cumsum([0, *np.bincount(buckets, minlength=self.count)])
        records = records[np.argsort(buckets, kind="stable")]
        self._runs.append((self._file.append(records), edges))

    def __getstate__(self) -> dict[str, Any]:
        """A file cannot go to another process."""
        self._held = list(self.taken())
        return vars(self)


def bucket_count(nbytes: int) -> int:
    """Into which so many bytes of records are cut, so that each fits in memory."""
    return max(-(-nbytes // _BUCKET_BYTES), 1)
