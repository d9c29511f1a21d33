"""Parsing one block with Arrow, and naming the line when that fails."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from streamreg.errors import DataError
from streamreg.sources.arrays import record_batch, text_array
from streamreg.sources.text.blocks import Block
from streamreg.sources.text.cells import (
    DISTINCT_TEXT,
    BadCell,
    CellType,
    cast_cells,
    missing_spellings,
    words_if_quoted,
)
from streamreg.sources.text.decoding import wrong_encoding
from streamreg.sources.text.row_ends import Bytes

_TEXT_TYPES = (pa.string(), DISTINCT_TEXT)
_SHOWN_CHARACTERS = 60


@dataclass(frozen=True)
class BlockParser:
    """Reads some columns of the blocks of one file."""

    cell_types: Mapping[int, CellType]
    """By index in the header."""
    decimal: str = "."
    quotes_mark_text: bool = True
    """False for a file that quotes every cell, missing ones too."""

    def __call__(self, block: Block) -> pa.RecordBatch:
        names = [block.header.names[index] for index in self.cell_types]
        if not self.cell_types:
            return record_batch([], [], len(next(iter(texts(block, [0]).values()))))
        columns = self._typed(block)
        if refused := [index for index in self.cell_types if columns.get(index) is None]:
            for index, cells in texts(block, refused).items():
                distinct = self.cell_types[index].parsed_as == DISTINCT_TEXT
                cells = cells.dictionary_encode() if distinct else cells
                columns[index] = self._read(block, index, cells)
        return pa.RecordBatch.from_arrays([columns[index] for index in self.cell_types], names)

    def _typed(self, block: Block) -> dict[int, pa.Array | None]:
        """The columns that Arrow's own conversions can give."""
        types = {index: cell_type.parsed_as for index, cell_type in self.cell_types.items()}
        if pa.int64() in types.values() and _may_hold_hexadecimals(block.data):
            return {}
        try:
            parsed = _parse(block, types, self.decimal)
        except pa.ArrowInvalid:
            return {}
        _require_no_stray_quote(block, len(next(iter(parsed.values()))))
        return {
            index: self._read(block, index, values)
            if values.type in _TEXT_TYPES
            else self.cell_types[index].finish(values)
            for index, values in parsed.items()
        }

    def _read(self, block: Block, index: int, cells: pa.Array) -> pa.Array:
        cell_type, is_distinct = self.cell_types[index], cells.type == DISTINCT_TEXT
        try:
            if not is_distinct:
                return cell_type.read(cells)
            values = cell_type.read(cells.dictionary).take(cells.indices)
        except BadCell as bad:
            row = pc.index(cells.indices, bad.index).as_py() if is_distinct else bad.index
            cell = cells[row].as_py().strip()
            shown = cell if len(cell) <= _SHOWN_CHARACTERS else cell[:_SHOWN_CHARACTERS] + "..."
            name, line = block.header.names[index], _line_of_row(block, row)
            may_be_note = index == 0 or block.header.dialect.separator == b" "
            raise DataError(
                f"{shown!r} in column {name!r}, on {block.at_line(line)}, {bad.problem}"
                + (block.footer_advice(line) if may_be_note else "")
            ) from None
        if values.type == DISTINCT_TEXT and values.null_count and self.quotes_mark_text:
            return self._with_quoted_words(block, index, cells.dictionary, values)
        return values

    def _with_quoted_words(
        self, block: Block, index: int, spellings: pa.Array, values: pa.Array
    ) -> pa.Array:
        """Keep a quoted "NA" as text. Arrow does so for all columns or none: parse again."""
        dialect, options = block.header.dialect, block.header.options
        words = spellings.filter(pc.is_in(spellings, text_array(words_if_quoted(options))))
        quoted = (dialect.quote + word.encode() + dialect.quote for word in words.to_pylist())
        if not dialect.has_quotes(block.data) or not any(word in block.data for word in quoted):
            return values
        block = _without_blank_lines(block)
        cells = _parse(block, {index: pa.string()}, bare_nulls=True)[index]
        is_word = pc.is_in(cells, words)
        return pc.if_else(is_word, cells, values.dictionary_decode()).dictionary_encode()


def texts(block: Block, indexes: Iterable[int]) -> dict[int, pa.Array]:
    """Some columns as they are written."""
    columns = raw_columns(block, indexes)
    try:
        return {index: cast_cells(cells, pa.string(), "") for index, cells in columns.items()}
    except BadCell as bad:
        where = block.at_line(_line_of_row(block, bad.index))
        raise wrong_encoding(f"The row on {where}", block.header.options) from None


def distinct_texts(block: Block, indexes: Iterable[int]) -> dict[int, pa.Array]:
    """The same as dictionaries."""
    types = dict.fromkeys(indexes, DISTINCT_TEXT)
    try:
        return _parse(block, types)
    except pa.ArrowInvalid:
        return {index: c.dictionary_encode() for index, c in texts(block, types).items()}


def raw_columns(block: Block, indexes: Iterable[int]) -> dict[int, pa.Array]:
    types = dict.fromkeys(indexes, pa.binary())
    try:
        columns = _parse(block, types)
    except pa.ArrowInvalid:
        columns = _parse(_without_blank_lines(block), types)
    _require_no_stray_quote(block, len(next(iter(columns.values()))))
    return columns


def _parse(
    block: Block, types: Mapping[int, pa.DataType], decimal: str = ".", bare_nulls: bool = False
) -> dict[int, pa.Array]:
    data, dialect = block.data, block.header.dialect
    # Arrow's own threads may drop the buffer last, so it must not need Python to be released.
    held = pa.py_buffer(data)
    table = arrow_csv.read_csv(
        pa.BufferReader(pa.foreign_buffer(held.address, held.size)),
        arrow_csv.ReadOptions(
            use_threads=False,
            block_size=len(data) + 1,
            column_names=list(map(str, range(dialect.width))),
        ),
        arrow_csv.ParseOptions(
            delimiter=dialect.separator.decode(), quote_char=dialect.quote.decode() or False
        ),
        arrow_csv.ConvertOptions(
            include_columns=list(map(str, types)),
            column_types={str(index): cell_type for index, cell_type in types.items()},
            null_values=missing_spellings(block.header.options),
            decimal_point=decimal,
            strings_can_be_null=bare_nulls,
            quoted_strings_can_be_null=not bare_nulls,
        ),
    )
    return {
        index: column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
        for index, column in zip(types, table.columns, strict=True)
    }


def _without_blank_lines(block: Block) -> Block:
    """The block as Arrow accepts it, unless a row is short or long."""
    dialect = block.header.dialect
    rows = dialect.rows(block.data)
    widths = dialect.widths(block.data, rows)
    if len(wrong := np.flatnonzero(widths != dialect.width)):
        _require_no_stray_quote(block, 0)
        width, line = widths[wrong[0]], rows.lines[wrong[0]]
        raise DataError(
            f"The row on {block.at_line(line)} has {width:,} "
            f"{'cell' if width == 1 else 'cells'}, but the header has {dialect.width:,}."
            + block.footer_advice(line)
        )
    data = bytearray(block.data)
    for blank in rows.blanks:
        data[blank] = b"\n" * len(data[blank])
    return replace(block, data=data)


def _require_no_stray_quote(block: Block, rows: int) -> None:
    dialect, data = block.header.dialect, block.data
    if dialect.has_quotes(data):
        line_end = ord("\n" if b"\n" in data else "\r")
        lines = np.count_nonzero(np.frombuffer(data, np.uint8)[:-1] == line_end) + 1
        if lines > rows and (stray := dialect.stray_quote(data)) is not None:
            raise block.unclosed_quote(stray)


def _may_hold_hexadecimals(data: Bytes) -> bool:
    """Arrow would read the word 0x1F as the integer 31."""
    return any(letter in data and b"0" + letter in data for letter in (b"x", b"X"))


def _line_of_row(block: Block, row: int) -> int:
    return int(block.header.dialect.rows(block.data).lines[row])
