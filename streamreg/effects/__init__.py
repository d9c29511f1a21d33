"""All of fixed effects."""
