"""Models that are updated, merged and saved."""
