"""Numbers as people write them, with either decimal mark and with or without thousands marks."""

from __future__ import annotations

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamreg.sources.arrays import from_numpy
from streamreg.sources.text.cells import (
    DISTINCT_TEXT,
    CellType,
    cell_values,
    matching,
    nulled,
    refuse,
)
from streamreg.sources.text.options import option
from streamreg.sources.text.verbatim import marked_verbatim

_EXACT_LIMIT = 2.0**53
_OTHER_MARK = {".": ",", ",": "."}
_NEUTRAL_MARKS = " '’\u00a0\u202f\u2009"
_INTEGER = r"-?[0-9]+"
_UNIT = r"[\s\x{a0}]*(?:[A-Z]{0,2}\p{Sc}|%|USD|EUR|GBP|CHF)?[\s\x{a0}]*"
_FLAG = r"(?: [A-Za-z]{1,2}| ?[(\[][A-Za-z0-9]{1,3}[)\]]| ?[†‡])"


def _pattern(decimal: str, thousands: str | None = None) -> str:
    marks = _OTHER_MARK[decimal] + _NEUTRAL_MARKS if thousands is None else thousands
    whole = "[0-9]+"
    if marks:  # In groups of three, or of two as in India.
        group = f"[{marks}][0-9]"
        whole += f"|[1-9][0-9]{{0,2}}(?:{group}{{3}})+|[1-9][0-9]?(?:{group}{{2}})+{group}{{3}}"
    number = f"(?:(?:{whole})(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)(?:[eE][-+]?[0-9]+)?"
    return f"[-+−]?(?:{number}|(?i:inf|infinity|nan))"


_ANY_NUMBER = f"(?:{_pattern('.')}|{_pattern(',')})"
NUMBER_LIKE = f"[-+('=]?{_UNIT}{_ANY_NUMBER}{_UNIT}[-)*]*{_FLAG}?"
"""Numbers in any spelling, counting `$5`, `5%` and `125 b`, as against words."""
FLAGGED_LIKE = f"(?:[<>≤≥~] ?)?{NUMBER_LIKE}(?: ?[A-Za-z]{{1,3}})?|: ?[a-z]+"
"""The same with more doubtful marks: `125b`, `<5`, and Eurostat's `: c` for missing."""


def decimal_votes(columns: Iterable[pa.Array]) -> dict[str, int]:
    """For each decimal mark, how many cells are numbers with it and not with the other."""
    cells = pc.utf8_trim_whitespace(pa.concat_arrays([pa.nulls(0, pa.string()), *columns]))
    point, comma = (matching(cells, _pattern(mark)) for mark in ".,")
    votes = {".": pc.and_not(point, comma).true_count, ",": pc.and_not(comma, point).true_count}
    return {mark: number for mark, number in votes.items() if number}


def has_long_integers(values: pa.Array) -> bool:
    """Whether some values are too large for a float to hold every integer."""
    return bool((np.abs(cell_values(values)) >= _EXACT_LIMIT).any())


@dataclass(frozen=True)
class NumberCells(CellType):
    """Floats, or integers where floats would round them."""

    long_integers: bool = False
    decimal: str | None = None
    """The file's decimal mark. Where its first rows show none, each block must show its own."""
    point_is_usual: bool = True
    """Whether 1.234 is a decimal when nothing shows otherwise."""
    as_text: bool = False
    """Whether Arrow is known to refuse the cells."""

    @property
    def type(self) -> pa.DataType:
        return pa.int64() if self.long_integers else pa.float64()

    @property
    def parsed_as(self) -> pa.DataType:
        if self.as_text:
            return pa.string()
        return self.type if self.decimal or self.point_is_usual else pa.int64()

    def finish(self, values: pa.Array) -> pa.Array | None:
        if not self.long_integers:
            if not has_long_integers(values):
                values = values if values.type == pa.float64() else values.cast(pa.float64())
            elif values.type == pa.float64():
                return None
        return self._with_na_as_null(values)

    def read(self, cells: pa.Array) -> pa.Array:
        plain = self.plain(self.present(cells))
        values = plain.cast(pa.float64())
        if self.long_integers or has_long_integers(values):
            exact = self.integers(plain)
            values = values if exact is None else exact
        return self._with_na_as_null(values)

    def plain(self, cells: pa.Array) -> pa.Array:
        """The cells with a decimal point and no other marks."""
        decimal = self.decimal or self.options.decimal_mark or self._own_mark(cells)
        thousands = self.options.thousands
        problem = f"is not a number{' with a decimal comma' if decimal == ',' else ''}. "
        if (wrong := pc.invert(matching(cells, _pattern(decimal, thousands)))).true_count:
            if matching(cells.filter(wrong)[:1], f"{_ANY_NUMBER}(?:{_FLAG}| ?[a-z]+)").true_count:
                problem = "is not a number: it has a flag or a unit, which must be taken off. "
            refuse(wrong, problem + self._advice())
        text = bytes(cells.buffers()[2] or b"")
        changes = dict.fromkeys(_OTHER_MARK[decimal] + _NEUTRAL_MARKS + "_", "")
        for old, new in {**changes, "−": "-", decimal: "."}.items():
            if old != new and old.encode() in text:
                cells = pc.replace_substring(cells, old, new)
        return cells

    @staticmethod
    def integers(plain: pa.Array) -> pa.Array | None:
        """The cells as int64, if they all are."""
        digits = pc.replace_substring_regex(plain, r"^\+|\.0*$", "")
        if not matching(digits, _INTEGER).false_count:
            with suppress(pa.ArrowInvalid):
                return digits.cast(pa.int64())
        return None

    def _own_mark(self, cells: pa.Array) -> str:
        if votes := decimal_votes([cells]):
            return max(votes, key=votes.__getitem__)
        marks = "," if self.point_is_usual else ".,"
        if self.options.thousands is not None:  # It is neither mark, so any mark is the decimal.
            return "," if pc.match_substring(cells, ",").true_count else "."
        refuse(
            pc.and_(matching(cells, f".*[{marks}].*"), matching(cells, _pattern(","))),
            "could have a decimal mark or a thousands mark, and nothing in the file shows which. "
            f"Pass {option('decimal')} or {option('thousands')}.",
        )
        return "."

    def _with_na_as_null(self, values: pa.Array) -> pa.Array:
        """Numbers in `na` match by value, so that -200 also stands for -200.0."""
        for code in self.options.na:
            if re.fullmatch(r"-?[0-9]+([.,][0-9]+)?", code):
                number = int(code) if code.lstrip("-").isdigit() else float(code.replace(",", "."))
                values = nulled(values, from_numpy(cell_values(values) == number))
        return values

    def _advice(self) -> str:
        return f"{self.if_missing()} If the column is a category, put it in C()."


@dataclass(frozen=True)
class NumberLabels(NumberCells):
    """Categories or ids that are plain numbers, so that they are the levels that Parquet gives."""

    whole: bool = True
    parsed_as = DISTINCT_TEXT

    @property
    def type(self) -> pa.DataType:
        return pa.int64() if self.whole else pa.float64()

    def read(self, cells: pa.Array) -> pa.Array:
        cells = self.present(cells)
        if (values := self.as_written(cells)) is not None:
            return marked_verbatim(values)
        values = self.numbers(cells)
        is_respelled = pc.equal(values.cast(pa.string()), cells).false_count
        return values if is_respelled else marked_verbatim(values)

    def as_written(self, cells: pa.Array) -> pa.Array | None:
        """The cells as integers, if each is just how that is printed. Then no pattern is needed."""
        with suppress(pa.ArrowInvalid):
            values = cells.cast(pa.int64())
            if self.whole and values.cast(cells.type).equals(cells):
                return self._with_na_as_null(values)
        return None

    def numbers(self, cells: pa.Array) -> pa.Array:
        """The values of cells that have been through `present`."""
        # 007, +7 and 7E2 are codes. R writes the id 100000 as 1e+05.
        is_plain = matching(cells, r"-?(?:0|[1-9][0-9]*)(?:[.,][0-9]+)?(?:e[-+][0-9]+)?")
        problem = f"is a code, though the column starts with plain numbers. {self._advice()}"
        refuse(pc.invert(is_plain), problem)
        plain = self.plain(cells)
        if self.whole and (values := self.integers(plain)) is not None:
            return self._with_na_as_null(values)
        values = plain.cast(pa.float64())
        too_long = from_numpy(np.abs(cell_values(values)) >= _EXACT_LIMIT)
        refuse(pc.and_(too_long, pc.is_valid(values)), problem)
        return self._with_na_as_null(values)

    def _advice(self) -> str:
        return f"To read the column as text, name it in {option('text')}. {self.if_missing()}"
