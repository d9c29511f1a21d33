"""Expressions evaluated on record batches."""

from streamreg.design.expressions.evaluation import Evaluated, evaluate, result_type

__all__ = ["Evaluated", "evaluate", "result_type"]
