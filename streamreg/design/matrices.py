"""Computed columns, in the form that kernels take."""

import numpy as np

from streamreg.design.encoder import NO_CELLS, UNWEIGHTED
from streamreg.kernels import columns
from streamreg.kernels.cells import Sparse
from streamreg.kernels.compile import Floats, Mask
from streamreg.kernels.tiles import Frame

NO_CATEGORIES = Sparse(np.empty((0, 3), np.int64), np.empty((0, 1), np.int64))


def frame_of(values: Floats, keep: Mask) -> Frame:
    """A frame whose column j > 0 is values[j], which the caller must keep alive."""
    inputs = np.zeros((len(values) - 1, columns.FIELDS), np.int64)
    inputs[:, columns.DIVISOR] = inputs[:, columns.STRIDE] = 1
    inputs[:, columns.ADDRESS] = values.ctypes.data + values.strides[0] * np.arange(1, len(values))
    return Frame(inputs, np.arange(-1, len(inputs)).reshape(-1, 1), UNWEIGHTED, keep, NO_CELLS)
