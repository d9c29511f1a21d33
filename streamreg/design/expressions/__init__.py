"""Expressions evaluated on record batches."""

from streamreg.design.expressions.evaluation import Evaluated, evaluate, result_type
