"""Parsing one block with Arrow, and naming the line when that fails."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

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
from streamreg.sources.text.options import Options
from streamreg.sources.text.row_ends import Bytes, Dialect

_TEXT_TYPES = (pa.string(), DISTINCT_TEXT)
_SHOWN_CHARACTERS = 60


@dataclass(frozen=True)
class BlockParser:
    """Reads some columns of the blocks of one file."""

    kinds: Mapping[int, CellType]
    """By position in the header."""
    options: Options
    decimal: str = "."
    quotes_mark_text: bool = True
    """False for a file that quotes every cell, missing ones too."""

    def __call__(self, block: Block) -> pa.RecordBatch:
        names = [block.header.names[position] for position in self.kinds]
        if not self.kinds:
            return record_batch([], [], len(next(iter(texts(block, [0], self.options).values()))))
        columns = self._typed(block)
        if refused := [position for position in self.kinds if columns.get(position) is None]:
            for position, cells in texts(block, refused, self.options).items():
                distinct = self.kinds[position].parsed_as == DISTINCT_TEXT
                cells = cells.dictionary_encode() if distinct else cells
                columns[position] = self._read(block, position, cells)
        return pa.RecordBatch.from_arrays([columns[position] for position in self.kinds], names)

    def _typed(self, block: Block) -> dict[int, pa.Array | None]:
        """The columns that Arrow's own conversions can give."""
        types = {position: kind.parsed_as for position, kind in self.kinds.items()}
        if pa.int64() in types.values() and _may_hold_hexadecimals(block.data):
            return {}
        try:
            parsed = _parse(block.data, block.header.dialect, types, self.options, self.decimal)
        except pa.ArrowInvalid:
            return {}
        _require_no_stray_quote(block, len(next(iter(parsed.values()))))
        return {
            position: self._read(block, position, values)
            if values.type in _TEXT_TYPES
            else self.kinds[position].finish(values)
            for position, values in parsed.items()
        }

    def _read(self, block: Block, position: int, cells: pa.Array) -> pa.Array:
        kind, is_distinct = self.kinds[position], cells.type == DISTINCT_TEXT
        try:
            if not is_distinct:
                return kind.read(cells)
            values = kind.read(cells.dictionary).take(cells.indices)
        except BadCell as bad:
            row = pc.index(cells.indices, bad.index).as_py() if is_distinct else bad.index
            cell = cells[row].as_py().strip()
            shown = cell if len(cell) <= _SHOWN_CHARACTERS else cell[:_SHOWN_CHARACTERS] + "..."
            name, line = block.header.names[position], _line_of_row(block, row)
            may_be_note = position == 0 or block.header.dialect.separator == b" "
            raise DataError(
                f"{shown!r} in column {name!r}, on {block.at_line(line)}, {bad.problem}"
                + (block.if_notes(line) if may_be_note else "")
            ) from None
        if values.type == DISTINCT_TEXT and values.null_count and self.quotes_mark_text:
            return self._with_quoted_words(block, position, cells.dictionary, values)
        return values

    def _with_quoted_words(
        self, block: Block, position: int, spellings: pa.Array, values: pa.Array
    ) -> pa.Array:
        """Arrow tells "NA" from NA only by making nulls, which would suit no other column."""
        dialect = block.header.dialect
        words = spellings.filter(pc.is_in(spellings, text_array(words_if_quoted(self.options))))
        quoted = (dialect.quote + word.encode() + dialect.quote for word in words.to_pylist())
        if not dialect.has_quotes(block.data) or not any(word in block.data for word in quoted):
            return values
        data, types = _without_blank_lines(block), {position: pa.string()}
        cells = _parse(data, dialect, types, self.options, bare_nulls=True)[position]
        is_word = pc.is_in(cells, words)
        return pc.if_else(is_word, cells, values.dictionary_decode()).dictionary_encode()


def texts(block: Block, positions: Iterable[int], options: Options) -> dict[int, pa.Array]:
    """Some columns as they are written."""
    columns = raw_columns(block, positions, options)
    try:
        return {place: cast_cells(cells, pa.string(), "") for place, cells in columns.items()}
    except BadCell as bad:
        place = block.at_line(_line_of_row(block, bad.index))
        raise wrong_encoding(f"The row on {place}", options) from None


def distinct_texts(block: Block, positions: Iterable[int], options: Options) -> dict[int, pa.Array]:
    """The same as dictionaries."""
    types = dict.fromkeys(positions, DISTINCT_TEXT)
    try:
        return _parse(block.data, block.header.dialect, types, options)
    except pa.ArrowInvalid:
        return {place: c.dictionary_encode() for place, c in texts(block, types, options).items()}


def raw_columns(block: Block, positions: Iterable[int], options: Options) -> dict[int, pa.Array]:
    types = dict.fromkeys(positions, pa.binary())
    try:
        columns = _parse(block.data, block.header.dialect, types, options)
    except pa.ArrowInvalid:
        columns = _parse(_without_blank_lines(block), block.header.dialect, types, options)
    _require_no_stray_quote(block, len(next(iter(columns.values()))))
    return columns


def _parse(
    data: Bytes,
    dialect: Dialect,
    types: Mapping[int, pa.DataType],
    options: Options,
    decimal: str = ".",
    bare_nulls: bool = False,
) -> dict[int, pa.Array]:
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
            column_types={str(position): kind for position, kind in types.items()},
            null_values=missing_spellings(options),
            decimal_point=decimal,
            strings_can_be_null=bare_nulls,
            quoted_strings_can_be_null=not bare_nulls,
        ),
    )
    return {
        position: column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
        for position, column in zip(types, table.columns, strict=True)
    }


def _without_blank_lines(block: Block) -> Bytes:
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
            + block.if_notes(line)
        )
    data = bytearray(block.data)
    for blank in rows.blanks:
        data[blank] = b"\n" * len(data[blank])
    return data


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
