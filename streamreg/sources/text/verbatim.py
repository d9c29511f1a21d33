"""How a batch shows that its numbers are codes from text, which other files may have as text."""

import pyarrow as pa

# Labels are passed around as bare arrays, so their type has to tell. Other writers index
# dictionaries of numbers with signed integers.
_INDEX = pa.uint32()


def marked_verbatim(numbers: pa.Array) -> pa.Array:
    """For numbers whose cast to text gives the very cells that they were read from."""
    return numbers.dictionary_encode().cast(pa.dictionary(_INDEX, numbers.type))


def is_verbatim(stored: pa.DataType) -> bool:
    return bool(pa.types.is_dictionary(stored) and stored.index_type == _INDEX)
