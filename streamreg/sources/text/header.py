"""Finding the header and the separator, with the help of the columns that the model names."""

from __future__ import annotations

import codecs
import csv
import io
from collections.abc import Collection, Iterator
from itertools import islice
from typing import NamedTuple

from streamreg.errors import DataError
from streamreg.sources.columns import loose
from streamreg.sources.text.decoding import wrong_encoding
from streamreg.sources.text.options import Options
from streamreg.sources.text.rows import Bytes, Dialect

MAX_COLUMNS = 100_000
MAX_TITLE_LINES = 1000
_SEPARATORS = ";\t|,"
_COMPARED_ROWS = 8


class Header(NamedTuple):
    names: list[str]
    dialect: Dialect
    end: int
    """The offset of the first row."""
    lines: int
    """The lines before the first row."""


class _Evidence(NamedTuple):
    """What speaks for a line being the header, strongest first."""

    names_found: int
    heads_a_table: bool
    fits_next_rows: bool
    mostly_filled: bool


def find_header(head: Bytes, name: str, named: Collection[str], options: Options) -> Header:
    """The header within `head`, the first bytes of a text."""
    skipped = len(codecs.BOM_UTF8) if head.startswith(codecs.BOM_UTF8) else 0
    lines = _Lines(head, skipped, name, options)
    wanted = set(map(loose, named))
    best: tuple[_Evidence, list[str], str, int] | None = None
    for number in range(MAX_TITLE_LINES + 1):
        candidates = []
        for separator in options.separator or _SEPARATORS:
            records = _records(lines.after(number), separator, options.quote)
            cells, taken = next(records, ([], 0))
            if filled := sum(map(bool, cells)):
                following = islice((row for row, _ in records if any(row)), _COMPARED_ROWS)
                fits = all(len(row) == len(cells) for row in following)
                found = len(wanted.intersection(map(loose, cells)))
                evidence = _Evidence(found, fits and len(cells) > 1, fits, 2 * filled >= len(cells))
                candidates.append((evidence, cells, separator, number + taken))
        if candidates:
            candidate = max(candidates, key=lambda found: (found[0], len(found[1])))
            best = candidate if best is None or candidate[0] > best[0] else best
        if best and best[0] == (len(wanted), True, True, True):
            break
        if next(lines.after(number), None) is None:
            break
    if best is None:
        raise DataError(f"{name} has no header: its first lines hold no column names.")
    _, names, separator, count = best
    if len(names) > MAX_COLUMNS:
        raise DataError(f"{name} has {len(names):,} columns; the limit is {MAX_COLUMNS:,}.")
    end = skipped + sum(len(line.encode()) for line in islice(lines.after(0), count))
    return Header(
        names, Dialect(separator.encode(), options.quote.encode(), len(names)), end, count
    )


class _Lines:
    """The lines of a head, decoded when they are first asked for."""

    def __init__(self, head: Bytes, skipped: int, name: str, options: Options) -> None:
        self._not_text = wrong_encoding(name, options)
        if b"\0" in head[:4]:  # UTF-16 with no byte-order mark is valid UTF-8.
            raise self._not_text
        self._unread = io.TextIOWrapper(io.BytesIO(memoryview(head)[skipped:]), "utf-8", newline="")
        self._read: list[str] = []

    def after(self, number: int) -> Iterator[str]:
        while True:
            if number >= len(self._read):
                try:
                    line = self._unread.readline()
                except UnicodeDecodeError:
                    raise self._not_text from None
                if not line:
                    return
                self._read.append(line)
            else:
                yield self._read[number]
                number += 1


def _records(lines: Iterator[str], separator: str, quote: str) -> Iterator[tuple[list[str], int]]:
    """The cells of the next few rows, each with the number of lines read so far."""
    reader = csv.reader(
        islice(lines, 100),
        delimiter=separator,
        quotechar=quote or None,
        quoting=csv.QUOTE_MINIMAL if quote else csv.QUOTE_NONE,
        skipinitialspace=separator != " ",
    )
    try:
        for cells in reader:
            yield [cell.strip() for cell in cells], reader.line_num
    except csv.Error:  # A cell too long to be a name.
        return
