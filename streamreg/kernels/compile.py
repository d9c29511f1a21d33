"""How kernels are compiled and cached.

The cache and two options rest on Numba's private names. Without them, kernels are only slower.
"""

import functools
import hashlib
import logging
import pickle
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.extending import register_jitable
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Codes = NDArray[np.int32]
Mask = NDArray[np.bool_]
Bytes = NDArray[np.uint8]

_Function = TypeVar("_Function", bound=Callable[..., Any])


def _supported(**options: Any) -> dict[str, Any]:
    with suppress(ImportError):
        from numba.core.cpu import CPUTargetOptions

        return {name: value for name, value in options.items() if hasattr(CPUTargetOptions, name)}
    return {}


# No fastmath: it would delete the error terms of double-double sums and the NaN checks.
# Without Numba's runtime a kernel cannot allocate, and pays no reference count for a view.
_OPTIONS = {"error_model": "numpy", **_supported(_nrt=False, no_cfunc_wrapper=True)}

# Numba's own cache misses edits to the helpers that a kernel takes from other files.
_SOURCES = hashlib.sha256(
    b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
).hexdigest()


@functools.cache
def _announce_compiling() -> None:
    logging.getLogger("streamreg").warning(
        "streamreg is compiling kernels for this CPU: a few seconds, once for each feature."
    )


class _SealedFiles:
    """Numba's cache files, with a checksum that ties machine code to its key and its sources.

    Numba trusts whatever file its index names, which a crash or a race may have left wrong.
    """

    def __init__(self, files: Any) -> None:
        self._files = files

    def load(self, key: object) -> Any:
        seal, code = self._files.load(repr(key)) or (None, b"")
        return pickle.loads(code) if seal == self._seal(key, code) else None

    def save(self, key: object, compiled: object) -> None:
        from numba.core.serialize import dumps

        code = dumps(compiled)
        entry = repr(key), (self._seal(key, code), code)
        try:
            self._files.save(*entry)
        except Exception:  # The index is damaged, so start an empty one.
            self._files.flush()
            self._files.save(*entry)

    def _seal(self, key: object, code: bytes) -> bytes:
        return hashlib.sha256(f"{_SOURCES}{numba.__version__}{key!r}".encode() + code).digest()


class _Cache:
    """Numba's cache of one kernel, in which any failure is a miss."""

    def __init__(self, function: Callable[..., Any], allocates: bool) -> None:
        from numba.core.caching import FunctionCache

        self._numba, self._allocates = FunctionCache(function), allocates
        self._numba._cache_file = _SealedFiles(self._numba._cache_file)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._numba, name)

    def load_overload(self, *arguments: Any) -> Any:
        compiled = None
        with suppress(Exception):
            load = self._numba.load_overload
            if not self._allocates:
                # Numba would first load its whole compiler, which takes longer than a small fit.
                load = getattr(self._numba, "_load_overload", load)
            compiled = load(*arguments)
        if compiled is None:
            _announce_compiling()
        return compiled

    def save_overload(self, *arguments: Any) -> None:
        with suppress(Exception):
            self._numba.save_overload(*arguments)


def kernel(function: _Function, **options: Any) -> _Function:
    """An entry point: called from Python, releases the GIL, and is cached on disk."""
    options = {"nogil": True} | _OPTIONS | options
    dispatcher = numba.njit(**options)(function)
    with suppress(Exception):  # With nowhere to write, or another Numba, each process compiles.
        dispatcher._cache = _Cache(function, options.get("_nrt", True))
    return cast(_Function, dispatcher)


def brief_kernel(function: _Function) -> _Function:
    """A kernel so short that it keeps the GIL: reacquiring it would cost more than the call."""
    return kernel(function, nogil=False)


def reordering_kernel(function: _Function) -> _Function:
    """A kernel of plain sums, which may be taken in any order so that they are vectorized."""
    return kernel(function, fastmath={"reassoc", "contract"})


def allocating_kernel(function: _Function) -> _Function:
    """A kernel that makes arrays and lists of its own."""
    return kernel(function, **_supported(_nrt=True))


def specialized(function: _Function, *arguments: Any) -> _Function:
    """A kernel for exactly these arguments' types, which it no longer spends 2 µs checking."""
    return cast(_Function, cast(Any, function).compile(tuple(map(numba.typeof, arguments))))


def helper(function: _Function) -> _Function:
    """A function that kernels call. `forceinline` is explicit, or Numba inherits the caller's."""
    return cast(_Function, register_jitable(forceinline=False, **_OPTIONS)(function))


def inline(function: _Function) -> _Function:
    """A helper so small that a call would cost more than its body."""
    return cast(_Function, register_jitable(forceinline=True, **_OPTIONS)(function))
