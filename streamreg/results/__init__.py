"""What a fit says: estimates, tests, tables and rows.

What few fits need is not listed here, so that a small job need not import it.
"""

from streamreg.results.association import Correlation, correlation, variance_inflation
from streamreg.results.delta_method import Contrasts, estimates_text, function_of
from streamreg.results.distributions import chi2_pvalue, f_pvalue, ratio
from streamreg.results.estimates import Coefficient, Estimates
from streamreg.results.formatting import (
    Table,
    aligned,
    cell,
    json_rows,
    number,
    probability,
    shortened,
    strict,
)
from streamreg.results.hypotheses import TestResult, auxiliary_regressions
from streamreg.results.prediction import Predictions, Unseen, allows_unseen, as_table
from streamreg.results.row_results import cooks_distance, fitted, interval_bounds
from streamreg.results.rows import Rows, column_names
from streamreg.results.score import Score, score
from streamreg.results.summary import Summary, summarize
from streamreg.results.writing import require_not_input, write_file
