"""Cutting a text into blocks of whole rows, which workers can parse on their own."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from streamreg.errors import DataError
from streamreg.sources.columns import loose
from streamreg.sources.text.decoding import Text
from streamreg.sources.text.header import Header, find_header
from streamreg.sources.text.options import Options, option
from streamreg.sources.text.row_ends import Bytes, Dialect, line_breaks, start_of_last_lines

BLOCK_BYTES = 4 << 20
MAX_ROW_BYTES = 64 << 20
_SAMPLE_BYTES = 256 << 10
_NOTE_LINES = 50


class LineCount(NamedTuple):
    rows: int
    lines: int


Earlier = Callable[[], LineCount]
"""Counts what comes before a block. That may be slow, so it is asked only for a message."""


@dataclass(frozen=True)
class Block:
    data: Bytes
    offset: int
    name: str
    header: Header
    earlier: Earlier

    def at_line(self, line: int) -> str:
        """The place of a line that is counted from 0 within the block."""
        return f"line {self.earlier().lines + line + 1} of {self.name}"

    def line_of(self, offset: int) -> int:
        return len(line_breaks(self.data[:offset]))

    def if_notes(self, line: int) -> str:
        """Advice for a bad line that may be one of the last."""
        if len(line_breaks(self.data)) - line > _NOTE_LINES:
            return ""
        return f" To leave out notes below the data, give their lines in {option('footer')}."

    def sample(self) -> Block:
        """The first few rows."""
        if len(self.data) <= _SAMPLE_BYTES:
            return self
        end = self.header.dialect.last_row_end(self.data, _SAMPLE_BYTES)
        return replace(self, data=self.data[:end]) if end else self

    def unclosed_quote(self, offset: int) -> DataError:
        line = self.line_of(offset)
        return DataError(
            f"The quote that opens on {self.at_line(line)} is not closed at the end of a cell. "
            f"If quotes are plain text in this file, pass an empty {option('quote')}."
            + self.if_notes(line)
        )


class BlockCutter:
    """The header of a text, and then its blocks."""

    def __init__(self, text: Text, named: Collection[str], size: int = BLOCK_BYTES) -> None:
        """`size` is a bound on the length of the text, where one is known."""
        self._text = text
        head, self._ended = text.extend(bytearray(), min(size + 1, BLOCK_BYTES))
        footer = text.options.footer if self._ended else 0
        above = head[: start_of_last_lines(head, footer) or None] if footer else head
        self.header = find_header(above, text.name, named, text.options)
        if self.header.end >= len(head) and not self._ended:
            raise DataError(f"{text.name} has no header in its first {BLOCK_BYTES >> 20} MiB.")
        del head[: self.header.end]
        self._head = head

    def blocks(self, recount: Callable[[int], LineCount] | None = None) -> Iterator[Block]:
        """The blocks, once. With no way to `recount` up to an offset, they are counted now."""
        header, dialect, footer = self.header, self.header.dialect, self._text.options.footer
        data, ended, offset = self._head, self._ended, header.end
        tally = LineCount(0, header.lines)
        while True:
            earlier = partial(recount, offset) if recount else partial(LineCount, *tally)
            block = Block(data, offset, self._text.name, header, earlier)
            end = len(data)
            if footer and ended:
                del data[(end := _start_of_footer(data, footer, dialect)) :]
            elif not ended:
                # Any lines may turn out to be the last, so a footer's worth waits for more.
                end = start_of_last_lines(data.rstrip(), footer) if footer else end
                end = dialect.last_row_end(data, end)
            if ended or len(data) - end > MAX_ROW_BYTES:
                if (opened := dialect.open_quote(data, len(data))) is not None:
                    raise block.unclosed_quote(opened)
                if not ended:
                    place = block.at_line(block.line_of(end))
                    raise DataError(f"The row on {place} is over {MAX_ROW_BYTES >> 20} MiB long.")
                end = _end_of_content(data, dialect.separator)
            rest = data[end:]
            del data[end:]
            if dialect.aligned:
                block = replace(block, data=dialect.squeezed(data))
            if block.data:
                if ended:
                    _require_no_totals(block, self._text.options)
                yield block
                if recount is None and not ended:
                    rows = dialect.rows(block.data)
                    tally = LineCount(tally.rows + len(rows.starts), tally.lines + rows.line_count)
            if ended:
                return
            offset += end
            data, ended = self._text.extend(rest, BLOCK_BYTES)


def _start_of_footer(data: Bytes, lines: int, dialect: Dialect) -> int:
    """People may or may not count blank lines at the very end, and neither must lose a row."""
    early, late = (start_of_last_lines(text, lines) for text in (data.rstrip(), data))
    between = dialect.squeezed(data[early:late]) if dialect.aligned else data[early:late]
    return (
        late
        if between and dialect.width in dialect.widths(between, dialect.rows(between))
        else early
    )


def _end_of_content(data: Bytes, separator: bytes) -> int:
    """The end of the last row that holds anything: spreadsheets save empty ones after it."""
    end = len(data.rstrip(b" \t\r\n" + separator))
    breaks = [found for mark in (b"\r", b"\n") if (found := data.find(mark, end)) >= 0]
    return min(breaks, default=len(data)) if end else 0


def _require_no_totals(last: Block, options: Options) -> None:
    """A spreadsheet's row of totals would pass for one enormous observation."""
    data, header = last.data, last.header
    start = header.dialect.last_row_end(data, len(data))
    separator = re.escape(header.dialect.separator)
    found = re.compile(rb'(?i) *"?((?:grand )?totals?|sum):?"? *' + separator).match(data, start)
    is_category = loose(header.names[0]) in map(loose, options.text)
    if found and start and not is_category and data.find(found[0], 0, start) < 0:
        raise DataError(
            f"The last row, on {last.at_line(last.line_of(start))}, starts with "
            f"{found[1].decode()!r} and seems to hold totals. Leave it out with "
            f"{option('footer')}, or if it is data, name its first column in {option('text')}."
        )
