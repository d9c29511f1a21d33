"""The mergeable sums, and the columns that they describe."""

from streamreg.moments.directions import (
    SMALLEST_SQUARE,
    ColumnFinder,
    Columns,
    Series,
    rounding_of_dense,
)
from streamreg.moments.geometry import (
    ARITHMETIC_NOISE,
    Geometry,
    Residuals,
    matmul,
    product,
    transposed,
)
from streamreg.moments.grouped import GroupMoments, Sums
from streamreg.moments.moments import Counts, Moments, Reweigh, too_large
from streamreg.moments.products import Products, dense_slots
from streamreg.moments.sliding import SlidingSums
from streamreg.moments.slots import Slots
