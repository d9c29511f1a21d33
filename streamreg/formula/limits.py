"""How large a formula may be. Past these it is refused before it costs time or memory."""

MAX_LENGTH = 1_000_000  # characters
MAX_BRACKETS = 50  # open at once
MAX_DEPTH = 100  # operations applied one to the result of another
MAX_EXPANSION = 10_000  # at any step of the expansion
MAX_PRODUCTS = 300_000  # terms formed during the expansion, repeats included
MAX_FACTORS = 12  # in one interaction
MAX_DEGREE = 30  # of poly and bs
MAX_KNOTS = 1_000
