"""Instructions for adding rows to records that lie all over memory."""

import math
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic


@intrinsic  # type: ignore[untyped-decorator]
def prefetch(_: Any, pointer: Any) -> Any:
    """Start to bring a cache line in, without waiting for it."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        word, address = ir.IntType(32), builder.bitcast(values[0], cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [address.type, word, word, word])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        for_writing, into_every_level, as_data = word(1), word(3), word(1)
        builder.call(function, [address, for_writing, into_every_level, as_data])

    return types.void(pointer), lower


@intrinsic  # type: ignore[untyped-decorator]
def transposed(_: Any, block: Any) -> Any:
    """A square block, as `load_block` gives it, with its rows and columns exchanged."""
    side = math.isqrt(block.lanes)
    order = [row * side + column for column in range(side) for row in range(side)]

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        mask = ir.Constant(ir.VectorType(ir.IntType(32), block.lanes), order)
        return builder.shuffle_vector(values[0], values[0], mask)

    return block(block), lower


@intrinsic  # type: ignore[untyped-decorator]
def advanced(_: Any, pointer: Any, count: Any) -> Any:
    """A pointer that many elements on, without the checks that slicing an array makes."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.gep(values[0], values[1:])

    return pointer(pointer, types.intp), lower
