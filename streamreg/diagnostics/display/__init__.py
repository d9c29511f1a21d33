"""The findings as text, as plots and as a report."""
