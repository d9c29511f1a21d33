"""Where a batch's numeric inputs are in memory, and how exactly their types store them."""

from __future__ import annotations

import ctypes
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from streamreg.design.kinds import (
    FLOAT64_ROUNDING,
    storage_of,
)
from streamreg.kernels import columns
from streamreg.kernels.compile import Floats, Integers

_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Plan(NamedTuple):
    """How to read the inputs from batches of one schema."""

    schema: pa.Schema
    stored: list[pa.DataType]
    """The type of each input, which an overflow can change from one batch to the next."""
    inputs: Integers
    rounding: Floats


def plan_for(
    products: Integers,
    schema: pa.Schema,
    children: list[int],
    stored: list[pa.DataType],
) -> Plan:
    """For inputs that are these children of a batch, and have these types."""
    storages = [storage_of(found) for found in stored]
    inputs = np.zeros((len(children), columns.FIELDS), np.int64)
    inputs[:, columns.CHILD], inputs[:, columns.STRIDE] = children, 1
    inputs[:, columns.KIND] = [storage.layout for storage in storages]
    inputs[:, columns.DIVISOR] = [storage.divisor for storage in storages]
    rounding = np.array([*(storage.rounding for storage in storages), 0.0])[products].max(axis=1)
    if products.shape[1] > 1:
        # Powers are formed in double-double: they are as distinct as the stored values.
        is_power = products[:, 0] == products[:, 1]
        rounding[is_power] = np.minimum(rounding[is_power], FLOAT64_ROUNDING**2)
    return Plan(schema, stored, inputs, np.stack([rounding, np.zeros_like(rounding)]))


def locate(data: pa.RecordBatch, inputs: Integers) -> object:
    """Fill in where the inputs are, in one call for all. They stay valid while the result lives."""
    capsule = data.__arrow_c_array__()[1]
    columns.locate_arrow(_capsule_pointer(capsule, b"arrow_array"), inputs)
    return capsule
