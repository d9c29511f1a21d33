"""What a column's cells can mean, and what all the meanings share."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamreg.sources.arrays import text_array, values_view
from streamreg.sources.text.options import Options, option

DISTINCT_TEXT = pa.dictionary(pa.int32(), pa.string())

_MISSING_ANYWHERE = ("NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "#N/A", "<NA>", "\\N")
# Among words, these may well be words.
_MISSING_AMONG_NUMBERS = (
    *("na", "Na", "n.a.", "N.A.", "NAN", "-nan", "-NaN", "NaT", "Null", "None", "none"),
    *("#NA", ".", "..", ":", "?"),
)


class BadCell(Exception):
    """A cell that cannot be read. Whoever knows its line turns this into a DataError."""

    def __init__(self, index: int, problem: str) -> None:
        self.index = index
        self.problem = problem


@dataclass(frozen=True)
class CellType(ABC):
    """A way to read a column."""

    options: Options

    @property
    @abstractmethod
    def type(self) -> pa.DataType:
        """What the column is read as."""

    @property
    def parsed_as(self) -> pa.DataType:
        """What Arrow is asked for. If that is not text, a block that it refuses is read as text."""
        return DISTINCT_TEXT

    @property
    def is_undecided(self) -> bool:
        """Whether later cells must be seen before any can be read."""
        return False

    def refined(self, cells: pa.Array) -> CellType:
        """This cell type, given some more of the column's text."""
        return self

    def finish(self, values: pa.Array) -> pa.Array | None:
        """The column from what Arrow made of it, or None if its text is needed after all."""
        return values

    @abstractmethod
    def read(self, cells: pa.Array) -> pa.Array:
        """The column from its text."""

    def present(self, cells: pa.Array) -> pa.Array:
        """The cells trimmed, and null where they are missing."""
        return cleaned(cells, missing_spellings(self.options))

    def if_missing(self) -> str:
        return f"If it stands for a missing value, pass {option('na')}."


def missing_spellings(options: Options, among_words: bool = False) -> list[str]:
    usual = _MISSING_ANYWHERE if among_words else _MISSING_ANYWHERE + _MISSING_AMONG_NUMBERS
    return ["", *options.na, *(usual if options.usual_na else ())]


def words_if_quoted(options: Options) -> list[str]:
    """The usual spellings of missing, which in quotes are text such as Namibia's "NA"."""
    return [word for word in _MISSING_ANYWHERE if options.usual_na and word not in options.na]


def cleaned(cells: pa.Array, missing: list[str]) -> pa.Array:
    if cells.type == DISTINCT_TEXT:
        cells = cells.dictionary_decode()
    trimmed = pc.utf8_trim_whitespace(cells)
    if not trimmed.equals(cells):
        # Arrow does not see a quote that follows a space, as in `1, "a"`.
        trimmed = pc.utf8_trim_whitespace(pc.replace_substring_regex(cells, r'^ +"(.*)" *$', r"\1"))
    return nulled(trimmed, pc.is_in(trimmed, text_array(missing)))


def nulled(values: pa.Array, where: pa.Array) -> pa.Array:
    if not where.true_count:
        return values
    return pc.if_else(where, pa.nulls(len(values), values.type), values)


def matching(cells: pa.Array, pattern: str) -> pa.Array:
    return pc.match_substring_regex(cells, f"^(?:{pattern})$")


def half_match(cells: pa.Array, pattern: str) -> bool:
    return bool(2 * matching(cells, pattern).true_count >= len(cells))


def refuse(where: pa.Array, problem: str) -> None:
    """Raise for the first cell of a mask, if it has any."""
    if where.true_count:
        raise BadCell(pc.indices_nonzero(where)[0].as_py(), problem)


def cast_cells(cells: pa.Array, target: pa.DataType, problem: str) -> pa.Array:
    """Cast, finding the cell at fault by halving, since Arrow does not say which it was."""
    try:
        return cells.cast(target)
    except pa.ArrowInvalid:
        good, bad = 0, len(cells)
    while bad - good > 1:
        middle = (good + bad) // 2
        try:
            cells[good:middle].cast(target)
            good = middle
        except pa.ArrowInvalid:
            bad = middle
    raise BadCell(good, problem)


def cell_values(array: pa.Array) -> Any:
    """A NumPy view of an int64 or float64 array."""
    return values_view(array, np.int64 if array.type == pa.int64() else np.float64)
