"""Raw pointers, which unlike array views a helper may return."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from streamreg.kernels.compile import Floats, inline

LOOK_AHEAD = 24
"""Rows between asking for a level's sums and needing them."""

Pointer = Any
"""For annotations: a pointer, or where only indexing is needed, a one-dimensional array."""


def declared(builder: Any, name: str, signature: Any) -> Any:
    """One of LLVM's own functions."""
    return builder.module.globals.get(name) or ir.Function(builder.module, signature, name)


@intrinsic  # type: ignore[untyped-decorator]
def pointer(_: Any, address: Any, element: Any) -> Any:
    result = types.CPointer(element.instance_type)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.inttoptr(values[0], context.get_value_type(result))

    return result(types.int64, element), lower


@intrinsic  # type: ignore[untyped-decorator]
def start_of(_: Any, array: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return context.make_array(array)(context, builder, values[0]).data

    return types.CPointer(array.dtype)(array), lower


@inline
def prefetch_row(matrix: Floats, row: int) -> None:
    """Its first two cache lines."""
    start = np.int64(matrix.ctypes.data) + row * matrix.strides[0]
    prefetch(start)
    prefetch(start + 56)


@intrinsic  # type: ignore[untyped-decorator]
def prefetch(_: Any, address: Any) -> Any:
    """Ask for an address or pointer to be brought into the cache. Any address is safe."""
    is_pointer = isinstance(address, types.CPointer)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        convert = builder.bitcast if is_pointer else builder.inttoptr
        target, word = convert(values[0], ir.IntType(8).as_pointer()), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [target.type, word, word, word])
        function = declared(builder, "llvm.prefetch.p0", kind)
        builder.call(function, [target, word(0), word(2), word(1)])

    return types.void(address if is_pointer else types.int64), lower


@intrinsic  # type: ignore[untyped-decorator]
def advanced(_: Any, pointer: Any, count: Any) -> Any:
    """A pointer that many elements on, without the checks that slicing an array makes."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.gep(values[0], values[1:])

    return pointer(pointer, types.intp), lower
