"""From a formula and data to a fit."""
