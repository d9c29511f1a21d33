"""From sums to a solution, and a solution applied to rows."""
