"""Checks of a model's assumptions, from one further pass."""
