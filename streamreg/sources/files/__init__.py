"""Finding the files of a data set, and reading them as one source."""
