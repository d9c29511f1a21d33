"""Passes, and the engines that run them over a source."""
