"""Streaming, out-of-core linear regression."""
