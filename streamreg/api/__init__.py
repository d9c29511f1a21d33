"""The public names, and the choice of which passes to run."""
