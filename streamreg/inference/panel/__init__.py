"""Two or more fixed effects: the level codes of rows on disk, and the equations solved on them."""
