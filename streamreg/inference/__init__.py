"""From sums of products to estimates, covariances, tests and the quantities of single rows."""
