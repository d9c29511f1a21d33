"""A model meets data: each Arrow batch becomes numeric columns, labels and a row mask."""

from streamreg.design.batch import Batch, drop_missing
from streamreg.design.design import Design, design_of
from streamreg.design.expressions import evaluate
from streamreg.design.expressions.evaluation import result_type
from streamreg.design.expressions.times import wall_clock
from streamreg.design.expressions.vectors import (
    DAY,
    NANOS,
    Kind,
    Numbers,
    Times,
    as_floats,
    vector_of,
)
from streamreg.design.kinds import FLOAT64_ROUNDING, UNITS, kind_of, value_type
from streamreg.design.layout import (
    ARGUMENT,
    MAX_TERMS,
    Grouping,
    Layout,
    Product,
    factor_columns,
    multiply,
    sorted_factors,
    too_many_columns,
)
from streamreg.design.levels import (
    UNSEEN,
    Levels,
    columns_of,
    grown,
    indicated_levels,
    ordered_levels,
    python_levels,
    reference_level,
)
from streamreg.design.spec import RowRules, Spec
from streamreg.design.vector_columns import element_names, with_elements
