"""What is decided before rows are read: how to read each column, and each file's decimal mark."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

import pyarrow as pa
import pyarrow.compute as pc

from streamreg.sources.base import Use
from streamreg.sources.columns import loose, match_names
from streamreg.sources.text.blocks import Block
from streamreg.sources.text.cells import (
    DISTINCT_TEXT,
    BadCell,
    CellType,
    cleaned,
    half_match,
    matching,
    missing_spellings,
    refuse,
)
from streamreg.sources.text.dates import (
    CLOCK_FORMATS,
    CLOCK_LIKE,
    DATE_LIKE,
    SpelledDates,
    given_dates,
    in_own_zone,
    iso_dates,
    other_dates,
)
from streamreg.sources.text.header import Header
from streamreg.sources.text.numbers import (
    FLAGGED_LIKE,
    NUMBER_LIKE,
    NumberCells,
    NumberLabels,
    decimal_votes,
    has_long_integers,
)
from streamreg.sources.text.options import Options, option
from streamreg.sources.text.parsing import BlockParser, distinct_texts, raw_columns, texts

_BOOLEAN = "(?i:true|false)"
LABEL_SAMPLE_BYTES = 64 << 20
"""How far a category of plain numbers is searched for a code such as 007."""


@dataclass(frozen=True)
class Words(CellType):
    guessed: bool = False
    """Whether it is text only because its first cells were."""
    type = DISTINCT_TEXT

    def read(self, cells: pa.Array) -> pa.Array:
        cells = cleaned(cells, missing_spellings(self.options, among_words=True))
        if (
            self.guessed
            and (numbers := matching(cells, NUMBER_LIKE)).true_count > numbers.false_count
        ):
            refuse(
                numbers,
                "is one of many numbers, though the column starts with words. If those stand for "
                f"missing values, pass {option('na')}. If it is a category, put it in C().",
            )
        return cells.dictionary_encode()


@dataclass(frozen=True)
class Booleans(CellType):
    type = pa.bool_()

    def read(self, cells: pa.Array) -> pa.Array:
        cells = self.present(cells)
        refuse(pc.invert(matching(cells, _BOOLEAN)), f"is not true or false. {self.if_missing()}")
        return matching(cells, "(?i:true)")


@dataclass(frozen=True)
class Unseen(CellType):
    """A column that has been empty so far."""

    use: Use
    is_undecided = True

    @property
    def type(self) -> pa.DataType:
        return self.assumed().type

    def assumed(self) -> CellType:
        return Words(self.options) if self.use is Use.LABEL else NumberCells(self.options)

    def refined(self, cells: pa.Array) -> CellType:
        present = self.present(cells).drop_null()
        if not len(present):
            return self
        if self.use is Use.LABEL:
            distinct = present.unique()
            return _confirmed(_label_type(distinct, self.options), distinct)
        cell_type = _value_type(present, self.use, self.options)
        return in_own_zone(cell_type, present[0].as_py(), self.use is Use.CLOCK)

    def read(self, cells: pa.Array) -> pa.Array:
        return self.assumed().read(cells)


def _confirmed(cell_type: CellType, cells: pa.Array) -> CellType:
    """The cell type of a category or id, or text if these cells do not fit it."""
    if isinstance(cell_type, Words):
        return cell_type
    present = cell_type.present(cells).drop_null()
    if isinstance(cell_type, NumberLabels) and cell_type.as_written(present) is not None:
        return cell_type
    distinct = present.unique()
    try:
        if not isinstance(cell_type, NumberLabels):
            cell_type.read(distinct)
            return cell_type
        values = cell_type.numbers(distinct)
    except BadCell:
        return Words(cell_type.options)
    # 1 and 1.0 are one number, but 1.1 beside 1.10 shows that they are codes.
    fractions = values.filter(matching(distinct, ".*[.,]0*[1-9][0-9]*")).drop_null()
    if len(fractions.unique()) < len(fractions):
        return Words(cell_type.options)
    return NumberLabels(cell_type.options, whole=values.type == pa.int64())


def _label_type(distinct: pa.Array, options: Options) -> CellType:
    if not matching(distinct, _BOOLEAN).false_count:
        return Booleans(options)
    return given_dates(distinct, options) or iso_dates(distinct, options) or NumberLabels(options)


def _value_type(cells: pa.Array, use: Use, options: Options) -> CellType:
    distinct = cells.unique()

    def prevails(pattern: str) -> bool:
        """In half the distinct cells or in half of all, so that stray words do not decide."""
        return any(half_match(some, pattern) for some in (distinct, cells))

    if given := given_dates(distinct, options):
        return given
    with suppress(pa.ArrowInvalid):
        is_long = has_long_integers(distinct.cast(pa.float64()))
        return NumberCells(options, is_long and NumberCells.integers(distinct) is not None)
    if prevails(DATE_LIKE):
        dates = distinct.filter(matching(distinct, DATE_LIKE))
        return iso_dates(dates, options) or other_dates(dates, options)
    if prevails(CLOCK_LIKE):
        return SpelledDates(options, CLOCK_FORMATS)
    # Beside plain numbers, 12b and <5 are numbers too. Alone they may be grades or ranges.
    if prevails(FLAGGED_LIKE if matching(distinct, NUMBER_LIKE).true_count else NUMBER_LIKE):
        return NumberCells(options)
    if not matching(distinct, _BOOLEAN).false_count:
        return Booleans(options)
    return NumberCells(options) if use is not Use.VALUE else Words(options, guessed=True)


def _indexes(header: Header, named: Iterable[str]) -> dict[str, int]:
    """The index of each named column that the header has."""
    known = set(map(loose, header.names))
    present = [name for name in named if loose(name) in known]
    index_of = {name: index for index, name in enumerate(header.names)}
    stored = match_names(present, header.names, header.file)
    return {name: index_of[match] for name, match in zip(present, stored, strict=True)}


class TypeInference:
    """Decides the cell types of columns, each once, so that every pass reads them alike."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self._decided: dict[tuple[str, Use], CellType] = {}

    def cell_types(self, blocks: Iterable[Block], named: Mapping[str, Use]) -> dict[str, CellType]:
        """The cell types of the named columns, from as few blocks as will settle them."""
        cell_types = {
            name: self._decided.get((name, use)) or _initial_type(name, use, self._options)
            for name, use in named.items()
        }
        if new := {name: use for name, use in named.items() if (name, use) not in self._decided}:
            seen = self._refine(cell_types, new, blocks)
            for name, use in new.items():
                if isinstance(unseen := cell_types[name], Unseen):
                    cell_types[name] = unseen.assumed()
                if seen:
                    self._decided[name, use] = cell_types[name]
        return cell_types

    def _refine(
        self, cell_types: dict[str, CellType], new: Mapping[str, Use], blocks: Iterable[Block]
    ) -> int:
        """Decide the `new` columns in place. Returns how many bytes that took."""
        pending, seen = list(new), 0

        def is_pending(name: str) -> bool:
            may_be_text = new[name] is Use.LABEL and not isinstance(cell_types[name], Words)
            return cell_types[name].is_undecided or (may_be_text and seen < LABEL_SAMPLE_BYTES)

        for block in blocks:
            indexes = _indexes(block.header, cell_types)
            sample = block if seen else block.sample()
            for part in [block] if sample is block else [sample, block]:
                if pending := [name for name in pending if name in indexes and is_pending(name)]:
                    columns = distinct_texts(part, map(indexes.__getitem__, pending))
                for name in pending:
                    so_far, cells = cell_types[name], columns[indexes[name]]
                    if so_far.is_undecided:
                        cell_types[name] = so_far.refined(cells)
                    else:
                        cell_types[name] = _confirmed(so_far, cells.dictionary)
            seen += len(block.data)
            if not any(map(is_pending, pending)):
                break
        return seen


def text_schema(
    header: Header, first: Block | None, cell_types: Mapping[str, CellType]
) -> pa.Schema:
    """The named columns as they were decided, and the others as the first rows show them."""
    known = {index: cell_types[name] for name, index in _indexes(header, cell_types).items()}
    others = {
        index: _initial_type(name, Use.VALUE, header.options)
        for index, name in enumerate(header.names)
        if index not in known
    }
    if first and others:
        for index, cells in _legible_columns(first.sample(), others).items():
            others[index] = others[index].refined(cells)
    known |= others
    return pa.schema((name, known[index].type) for index, name in enumerate(header.names))


def parser_for(first: Block, cell_types: Mapping[int, CellType]) -> BlockParser:
    """A parser that knows how the file of the block `first` writes its numbers."""
    sample, dialect = first.sample(), first.header.dialect
    numeric = {index: each for index, each in cell_types.items() if isinstance(each, NumberCells)}
    decimal, styled = _number_styles(sample, numeric) if numeric else (None, {})
    quotes_mark_text = not dialect.quotes_every_cell(sample.data)
    return BlockParser({**cell_types, **styled}, decimal or ".", quotes_mark_text)


def _number_styles(
    sample: Block, numeric: Mapping[int, NumberCells]
) -> tuple[str | None, dict[int, NumberCells]]:
    """The decimal mark if the sample shows one, and the columns set to read numbers its way."""
    dialect, given = sample.header.dialect, sample.header.options.decimal_mark
    if dialect.separator == b"," and not dialect.has_quotes(sample.data):  # No cell has a comma.
        decimal = given or ("." if re.search(rb"\.[0-9]", sample.data) else None)
        return decimal, {index: replace(each, decimal=decimal) for index, each in numeric.items()}

    columns = texts(sample, numeric)
    marks = [given] if given else [*decimal_votes(c.unique() for c in columns.values())]
    point_is_usual = dialect.separator != b";" and not marks
    if not marks:
        marks = [*decimal_votes(_legible_columns(sample, range(dialect.width)).values())]
        point_is_usual = point_is_usual and "," not in marks
        if dialect.separator == b"," and "," in marks:
            marks, point_is_usual = [], len(marks) == 2  # "1,5" in another column may be a list.
    decimal = marks[0] if len(marks) == 1 else None
    has_thousands = f"[0-9][{'.' if decimal == ',' else ','} '][0-9]"
    styled = {}
    for index, each in numeric.items():
        as_text = pc.match_substring_regex(columns[index], has_thousands).true_count > 0
        styled[index] = replace(
            each, decimal=decimal, point_is_usual=point_is_usual, as_text=as_text
        )
    return decimal, styled


def _initial_type(name: str, use: Use, options: Options) -> CellType:
    return Words(options) if loose(name) in map(loose, options.text) else Unseen(options, use)


def _legible_columns(block: Block, indexes: Iterable[int]) -> dict[int, pa.Array]:
    """Columns that may never be needed, so that bad bytes in them are not an error yet."""
    columns = {}
    for index, cells in raw_columns(block, indexes).items():
        with suppress(pa.ArrowInvalid):
            columns[index] = cells.cast(pa.string())
    return columns
