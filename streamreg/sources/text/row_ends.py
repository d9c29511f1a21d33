"""Where the rows of a run of CSV bytes start and end, by the rules of Arrow's parser."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Offsets = NDArray[np.intp]
Bytes = bytes | bytearray

_LF, _CR = b"\n\r"
_TAIL_BYTES = 1 << 14


class Quotes(NamedTuple):
    """Quoted spans. One that is still open closes at the end of the bytes."""

    opens: Offsets
    closes: Offsets

    def outside(self, offsets: Offsets) -> Offsets:
        if not len(self.opens):
            return offsets
        opened = np.searchsorted(self.opens, offsets, "right")
        return offsets.compress(opened == np.searchsorted(self.closes, offsets, "right"))


class TextRows(NamedTuple):
    starts: Offsets
    stops: Offsets
    lines: Offsets
    """The line, from 0, on which each row starts."""
    blanks: list[slice]
    """Lines of nothing but spaces and separators that do not have the shape of a row."""
    line_count: int


@dataclass(frozen=True)
class Dialect:
    """Every method takes bytes that start at the start of a row."""

    separator: bytes
    quote: bytes
    width: int
    aligned: bool = False
    """Whether runs of spaces separate the cells, so that rows must be `squeezed` to be parsed."""

    def has_quotes(self, data: Bytes) -> bool:
        return bool(self.quote) and self.quote in data

    def quotes_every_cell(self, data: Bytes) -> bool:
        quote, between = re.escape(self.quote), re.escape(self.separator)
        cells = rb"(?:%s[^%s]*+%s|[\s%s])*+" % (quote, quote, quote, between)
        return self.has_quotes(data) and re.fullmatch(cells, data) is not None

    def open_quote(self, data: Bytes, end: int) -> int | None:
        """The offset of the quote that is still open at `end`, if there is one."""
        last = data.rfind(self.quote, 0, end) if self.quote else -1
        if last < 0:
            return None
        quotes = self._quotes(data, max(last - _TAIL_BYTES, 0), last + 1)
        quotes = quotes or self._quotes(data, 0, last + 1)
        is_undecided = quotes and len(quotes.closes) and quotes.closes[-1] > last + 1
        return int(quotes.opens[-1]) if quotes and is_undecided else None

    def last_row_end(self, data: Bytes, end: int) -> int:
        """The offset just past the last row that is complete at `end`, or 0."""
        # A CR at the very end may be the first half of a CRLF.
        end -= data[end - 1 : end] == b"\r"
        while True:
            line_feed = data.rfind(b"\n", 0, end)
            end = max(line_feed, data.rfind(b"\r", line_feed + 1, end)) + 1
            if (opened := self.open_quote(data, end)) is None:
                return end
            end = opened

    def quotes(self, data: Bytes) -> Quotes:
        found = self._quotes(data, 0, len(data)) if self.has_quotes(data) else None
        return found or Quotes(np.empty(0, np.intp), np.empty(0, np.intp))

    def squeezed(self, data: Bytes) -> Bytes:
        """The same lines with one space between cells, and none around them."""
        codes = np.frombuffer(data := data.replace(b"\t", b" "), np.uint8)
        spaces = self.quotes(data).outside(np.flatnonzero(codes == ord(" ")))
        firsts = spaces[np.diff(spaces, prepend=-2) > 1]
        lasts = spaces[np.diff(spaces, append=len(data) + 1) > 1]
        is_edge = np.append((codes == _LF) | (codes == _CR), True)
        kept = np.ones(len(data), bool)
        kept[spaces] = False
        kept[firsts] = ~is_edge[firsts - 1] & ~is_edge[lasts + 1]
        return codes[kept].tobytes()

    def rows(self, data: Bytes) -> TextRows:
        codes = np.frombuffer(data, np.uint8)
        breaks = line_breaks(data)
        ends = self.quotes(data).outside(breaks)
        starts, stops = np.append(0, ends + 1), np.append(ends, len(data))
        stops -= (stops > starts) & (codes[stops - 1] == _CR)
        starts, stops = starts[stops > starts], stops[stops > starts]

        filler = b" \t" + self.separator
        is_filler = np.isin(np.arange(256), list(filler))
        kept = np.ones(len(starts), bool)
        blanks = []
        middles = (starts + stops) // 2
        suspects = (
            is_filler[codes[starts]] & is_filler[codes[middles]] & is_filler[codes[stops - 1]]
        )
        for index in np.flatnonzero(suspects):
            line = data[starts[index] : stops[index]]
            if not line.strip(filler) and line.count(self.separator) != self.width - 1:
                kept[index] = False
                blanks.append(slice(starts[index], stops[index]))
        starts, stops = starts[kept], stops[kept]
        return TextRows(starts, stops, np.searchsorted(breaks, starts), blanks, len(breaks))

    def widths(self, data: Bytes, rows: TextRows) -> Offsets:
        """The number of cells in each row."""
        found = np.flatnonzero(np.frombuffer(data, np.uint8) == ord(self.separator))
        found = self.quotes(data).outside(found)
        return np.searchsorted(found, rows.stops) - np.searchsorted(found, rows.starts) + 1

    def stray_quote(self, data: Bytes) -> int | None:
        """The offset of a quote that spans lines and closes in the middle of a cell.

        Such a quote was not meant as one, and has swallowed the rows between.
        """
        opens, closes = self.quotes(data)
        breaks = line_breaks(data)
        spans_lines = np.searchsorted(breaks, opens) < np.searchsorted(breaks, closes)
        following = np.frombuffer(bytes(data) + b"\n\n", np.uint8)[closes]
        stray = opens[spans_lines & ~np.isin(following, list(self.separator + b"\r\n "))]
        return int(stray[0]) if len(stray) else None

    def _quotes(self, data: Bytes, start: int, end: int) -> Quotes | None:
        """The spans between two offsets; None if it is unknown whether the last is open.

        An even run of quotes changes nothing. An odd run at the start of a cell opens a span or
        closes one. An odd run elsewhere closes one or is plain text, so it always ends outside.
        """
        codes = np.frombuffer(data, np.uint8)[start:end]
        found = np.flatnonzero(codes == ord(self.quote))
        heads = np.flatnonzero(np.diff(found, prepend=-2) > 1)
        lengths = np.diff(heads, append=len(found))
        odd = lengths % 2 == 1
        runs, lengths = found[heads[odd]], lengths[odd]
        before = codes[runs - 1]
        toggles = (runs == 0) | (before == ord(self.separator)) | (before == _LF) | (before == _CR)
        if start and toggles.all():
            return None
        toggled = np.cumsum(toggles)
        inside = np.flatnonzero((toggled - np.maximum.accumulate(toggled * ~toggles)) % 2)
        run_ends = np.append(runs + lengths, len(codes) + 1)
        return Quotes(start + runs[inside], start + run_ends[inside + 1])


def start_of_last_lines(data: Bytes, count: int) -> int:
    starts = np.append(0, line_breaks(data) + 1)
    starts = starts[starts < len(data)]
    return int(starts[-count]) if count <= len(starts) else 0


def line_breaks(data: Bytes) -> Offsets:
    """The offset of the last byte of each LF, CRLF or CR."""
    codes = np.frombuffer(data, np.uint8)
    is_break = codes == _LF
    if b"\r" in data:
        is_break |= (codes == _CR) & ~np.append(is_break[1:], False)
    return np.flatnonzero(is_break)
