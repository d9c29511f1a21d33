"""A batch and a formula become numeric columns, labels and a row mask."""
