"""The mergeable sums, and the columns that they describe."""
