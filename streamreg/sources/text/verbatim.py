"""How a batch shows that its numbers are codes from text, which other files may have as text."""

import pyarrow as pa

# Arrays are passed around with no metadata, so the mark is in the type: a dictionary with unsigned
# indices, where other writers use signed ones.
_INDEX = pa.uint32()


def marked_verbatim(numbers: pa.Array) -> pa.Array:
    """For numbers whose cast to text gives the very cells that they were read from."""
    return numbers.dictionary_encode().cast(pa.dictionary(_INDEX, numbers.type))


def is_verbatim(stored: pa.DataType) -> bool:
    return bool(pa.types.is_dictionary(stored) and stored.index_type == _INDEX)
