"""How kernels are compiled and cached."""

import functools
import hashlib
import logging
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core import caching
from numba.extending import register_jitable
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Codes = NDArray[np.int32]
Mask = NDArray[np.bool_]

_Function = TypeVar("_Function", bound=Callable[..., Any])

# No fastmath: it would delete the error terms of double-double sums and the NaN checks.
# Without Numba's runtime a kernel cannot allocate, and pays no reference count for a view.
_OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}

_SOURCES = hashlib.sha256(
    b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
).hexdigest()


@functools.cache
def _announce_compiling() -> None:
    logging.getLogger("streamreg").warning(
        "streamreg is compiling kernels for this CPU: a few seconds, once for each feature."
    )


class _PackageCache(caching.FunctionCache):  # type: ignore[misc]
    """Numba's own cache misses edits to the helpers that a kernel takes from other files."""

    allocates = False

    def _index_key(self, signature: Any, codegen: Any) -> Any:
        return (*super()._index_key(signature, codegen), _SOURCES)

    def load_overload(self, signature: Any, context: Any) -> Any:
        if self.allocates:
            compiled = super().load_overload(signature, context)
        else:
            # Numba would first load its whole compiler, which takes longer than a small fit.
            compiled = self._load_overload(signature, context)
        if compiled is None:
            _announce_compiling()
        return compiled


def kernel(function: _Function, **options: Any) -> _Function:
    """An entry point: called from Python, releases the GIL, and is cached on disk."""
    dispatcher = numba.njit(**({"nogil": True} | _OPTIONS | options))(function)
    with suppress(RuntimeError):  # With nowhere to write, each process compiles.
        dispatcher._cache = _PackageCache(function)
        dispatcher._cache.allocates = dispatcher.targetoptions["_nrt"]
    return cast(_Function, dispatcher)


def brief_kernel(function: _Function) -> _Function:
    """A kernel that keeps the GIL, which would take longer to win back than it takes to run."""
    return kernel(function, nogil=False)


def allocating_kernel(function: _Function) -> _Function:
    """A kernel that makes arrays and lists of its own."""
    return kernel(function, _nrt=True)


def specialized(function: _Function, *arguments: Any) -> _Function:
    """A kernel for exactly these arguments' types, which it no longer spends 2 µs checking."""
    return cast(_Function, cast(Any, function).compile(tuple(map(numba.typeof, arguments))))


def helper(function: _Function) -> _Function:
    """A function that kernels call. Left unsaid, `forceinline` would come from its caller."""
    return cast(_Function, register_jitable(forceinline=False, **_OPTIONS)(function))


def inline(function: _Function) -> _Function:
    """A helper so small that a call would cost more than its body."""
    return cast(_Function, register_jitable(forceinline=True, **_OPTIONS)(function))
