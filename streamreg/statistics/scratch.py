"""A file for what a pass must keep of every row."""

import tempfile
import threading
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamreg.errors import OutputError

_IN_MEMORY_BYTES = 8 << 20


class ScratchFile:
    """It has no name, so the system removes it however the process ends. Threads may read it."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES, prefix="streamreg-")  # noqa: SIM115
        self._lock = threading.Lock()

    def append(self, *arrays: NDArray[Any]) -> int:
        """Returns where they start."""
        try:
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
