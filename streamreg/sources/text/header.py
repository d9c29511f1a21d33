"""Finding the header and the separator, with the help of the columns that the model names."""

from __future__ import annotations

import codecs
import csv
import io
import re
from collections.abc import Collection, Iterator
from itertools import islice, takewhile
from typing import NamedTuple

from streamreg.errors import DataError, UnknownNameError
from streamreg.sources.columns import loose
from streamreg.sources.streams import ReadAhead
from streamreg.sources.text.decoding import wrong_encoding
from streamreg.sources.text.options import Options, option
from streamreg.sources.text.row_ends import Bytes, Dialect

MAX_COLUMNS = 100_000
MAX_TITLE_LINES = 1000
_SEPARATORS = ";\t|, "
_ALIGNED = "  "
"""Stands for any run of spaces and tabs."""
_NUMBER = re.compile(r"[-+]?[.,]?[0-9][0-9.,]*(?:[eE][-+]?[0-9]+)?")
_COMPARED_ROWS = 8


class Header(NamedTuple):
    """What is known of a text before its rows are read."""

    file: str
    options: Options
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
    fits_next_row: bool
    mostly_filled: bool


class _Candidate(NamedTuple):
    evidence: _Evidence
    names: list[str]
    separator: str
    lines: int


def find_header(head: Bytes, name: str, named: Collection[str], options: Options) -> Header:
    """The header within `head`, the first bytes of a text."""
    if b"\0" in head[:4]:  # UTF-16 with no byte-order mark is valid UTF-8.
        raise wrong_encoding(name, options)
    skipped = len(codecs.BOM_UTF8) if head.startswith(codecs.BOM_UTF8) else 0
    unread = io.BytesIO(memoryview(head)[skipped:])
    lines = ReadAhead(io.TextIOWrapper(unread, "utf-8", "surrogateescape", newline=""))
    if options.names:
        names = list(options.names)
        separator, count = _layout_of_given(lines, name, options)
    else:
        _, names, separator, count = _search(lines, name, named, options)
    if len(names) > MAX_COLUMNS:
        raise DataError(f"{name} has {len(names):,} columns; the limit is {MAX_COLUMNS:,}.")
    end = skipped + sum(len(_bytes(line)) for line in islice(lines.peek(), count))
    marks = separator[0].encode(), options.quote.encode()
    dialect = Dialect(*marks, len(names), separator == _ALIGNED)
    return Header(name, options, names, dialect, end, count)


def _search(
    lines: ReadAhead[str], name: str, named: Collection[str], options: Options
) -> _Candidate:
    wanted = set(map(loose, named))
    best: _Candidate | None = None
    for number in range(MAX_TITLE_LINES + 1):
        if next(lines.peek(number), None) is None:
            break
        candidates: list[_Candidate] = []
        for separator in _separators(options):
            fitting = (each for each in candidates if each.evidence.fits_next_row)
            if separator == " " and any(len(each.names) > 1 for each in fitting):
                break
            if candidate := _candidate(lines, number, separator, wanted, options):
                candidates.append(candidate)
        if candidates:
            candidate = max(candidates, key=lambda each: (each.evidence, len(each.names)))
            # To take a header that is repeated further down would lose the rows above it.
            if best is None or (
                candidate.evidence > best.evidence and candidate.names != best.names
            ):
                best = candidate
        if best and best.evidence == (len(wanted), True, True, True):
            break
    if best is None:
        raise DataError(f"{name} has no header: its first lines hold no column names.")

    # Bytes that are not UTF-8 matter only in a name that the model may mean.
    names = [_bytes(cell).decode(errors="replace") for cell in best.names]
    absent = wanted.difference(map(loose, best.names))
    if names != best.names and absent and (absent == wanted or not "".join(absent).isascii()):
        raise wrong_encoding(name, options)
    if absent and absent == wanted and any(map(_NUMBER.fullmatch, names)):
        raise UnknownNameError(
            f"Unknown column {min(named)!r} in {name}, whose rows start with {names[:5]}. "
            f"If the file has no header, name its columns with {option('names')}."
        )
    return best._replace(names=names)


def _candidate(
    lines: ReadAhead[str], number: int, separator: str, wanted: set[str], options: Options
) -> _Candidate | None:
    """Line `number` as the header."""
    records = _records(lines.peek(number), separator, options.quote)
    cells, taken = next(records, ([], 0))
    if not (filled := sum(map(bool, cells))):
        return None
    rows = list(islice((row for row, _ in records if any(row)), _COMPARED_ROWS))
    found = len(wanted.intersection(map(loose, cells)))
    first_row = next(lines.peek(number + taken), "")
    if found and (longer := list(takewhile(lambda row: len(row) == len(cells) + 1, rows))):
        is_quoted = bool(options.quote) and first_row.startswith(options.quote)
        cells = _with_unnamed_column(cells, longer, separator, is_quoted)
    elif cells[0] == "#" and rows and len(rows[0]) == len(cells) - 1:  # NumPy's savetxt
        cells = cells[1:]
    elif separator == _ALIGNED and rows and first_row.strip():
        # Row names and a name of two words would make up the right count, one column off.
        first_end = first_row.find(rows[0][0]) + len(rows[0][0])
        if next(lines.peek(number)).startswith(" " * (first_end + 1)):
            return None
    fits = [len(row) == len(cells) for row in rows]
    if separator[0] == " " and options.separator is None:
        # Any sentence has spaces, so the next row must have as many cells.
        is_confirmed = fits[0] if rows else number == 0
        if not is_confirmed or (separator == " " and not all(cells[1:])):
            return None
    is_table = bool(rows) and all(fits) and len(cells) > 1
    evidence = _Evidence(found, is_table, all(fits[:1]), 2 * filled >= len(cells))
    return _Candidate(evidence, cells, separator, number + taken)


def _with_unnamed_column(
    names: list[str], rows: list[list[str]], separator: str, is_quoted: bool
) -> list[str]:
    """For rows with a cell more than the header: R's row names, or a separator at the end."""
    firsts = [row[0] for row in rows]
    counts = [[str(start + step) for step in range(len(rows))] for start in (0, 1)]
    are_labels = firsts in counts or not any(map(_NUMBER.fullmatch, firsts))
    has_row_names = len(set(firsts)) == len(rows) and all(firsts)
    has_row_names &= is_quoted or (separator.isspace() and are_labels)
    ends_empty = not any(row[-1] for row in rows)
    if has_row_names == ends_empty:
        return names  # The wrong choice would shift every column, so the rows stay too long.
    return ["", *names] if has_row_names else [*names, ""]


def _layout_of_given(lines: ReadAhead[str], name: str, options: Options) -> tuple[str, int]:
    """The separator that gives a cell for each name, and the lines of a header that has them."""
    widths: list[int] = []
    for separator in _separators(options):
        records = _records(lines.peek(), separator, options.quote)
        cells, taken = next((record for record in records if any(record[0])), ([], 0))
        is_table = separator[0] != " " or (max(widths, default=1) == 1 and all(cells))
        if len(cells) in (0, len(options.names)) and (is_table or options.separator):
            is_header = list(map(loose, cells)) == list(map(loose, options.names))
            return separator, taken if is_header else 0
        widths.append(len(cells) if is_table else 1)
    raise DataError(
        f"The first row of {name} has {max(widths):,} cells, "
        f"but {option('names')} has {len(options.names):,}."
    )


def _separators(options: Options) -> list[str]:
    separators = list(options.separator or _SEPARATORS)
    return [*separators, _ALIGNED] if " " in separators else separators


def _bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def _records(lines: Iterator[str], separator: str, quote: str) -> Iterator[tuple[list[str], int]]:
    """The cells of the next few rows, each with the number of lines read so far."""
    if separator == _ALIGNED:
        lines = (line.replace("\t", " ").strip() for line in lines)
    reader = csv.reader(
        islice(lines, 100),
        delimiter=separator[0],
        quotechar=quote or None,
        quoting=csv.QUOTE_MINIMAL if quote else csv.QUOTE_NONE,
        skipinitialspace=separator != " ",
    )
    try:
        for cells in reader:
            yield [cell.strip() for cell in cells], reader.line_num
    except csv.Error:  # A cell too long to be a name.
        return
