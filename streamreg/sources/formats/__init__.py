"""A file for each format but CSV."""
