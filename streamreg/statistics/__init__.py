"""States that are updated from batches and merged, and their files."""
