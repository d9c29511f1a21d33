"""The formats other than CSV."""
