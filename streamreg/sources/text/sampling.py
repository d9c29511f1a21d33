"""What is decided before rows are read: each column's kind, and each file's decimal mark."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace

import pyarrow as pa

from streamreg.sources.base import Use
from streamreg.sources.columns import loose, match_names
from streamreg.sources.text.blocks import Block
from streamreg.sources.text.cell_types import Unseen, Words, confirmed
from streamreg.sources.text.cells import CellType, count, matching
from streamreg.sources.text.header import Header
from streamreg.sources.text.numbers import NumberCells, decimal_votes
from streamreg.sources.text.options import Options
from streamreg.sources.text.parsing import BlockParser, distinct_texts, raw_columns, texts

LABEL_SURVEY_BYTES = 64 << 20
"""How far a category of plain numbers is searched for a code such as 007."""


def positions(header: Header, named: Iterable[str], where: str) -> dict[str, int]:
    """Where those of `named` are that the header has."""
    known = set(map(loose, header.names))
    present = [name for name in named if loose(name) in known]
    position_of = {name: position for position, name in enumerate(header.names)}
    stored = match_names(present, header.names, where)
    return {name: position_of[match] for name, match in zip(present, stored, strict=True)}


class TextSurvey:
    """Decides the kinds of columns, each once, so that every pass reads them alike."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self._decided: dict[tuple[str, Use], CellType] = {}

    def kinds(self, blocks: Iterable[Block], named: Mapping[str, Use]) -> dict[str, CellType]:
        """The kinds of the named columns, from as few blocks as will settle them."""
        kinds = {
            name: self._decided.get((name, use)) or _first_kind(name, use, self._options)
            for name, use in named.items()
        }
        if new := {name: use for name, use in named.items() if (name, use) not in self._decided}:
            seen = self._refine(kinds, new, blocks)
            kinds = {name: k.assumed() if isinstance(k, Unseen) else k for name, k in kinds.items()}
            if seen:
                self._decided |= {(name, use): kinds[name] for name, use in new.items()}
        return kinds

    def _refine(
        self, kinds: dict[str, CellType], new: Mapping[str, Use], blocks: Iterable[Block]
    ) -> int:
        pending = list(new)
        seen = 0

        def is_pending(name: str) -> bool:
            may_be_text = new[name] is Use.LABEL and not isinstance(kinds[name], Words)
            return kinds[name].is_open or (may_be_text and seen < LABEL_SURVEY_BYTES)

        for block in blocks:
            places = positions(block.header, kinds, block.name)
            sample = block if seen else block.sample()
            for part in [block] if sample is block else [sample, block]:
                if pending := [name for name in pending if name in places and is_pending(name)]:
                    columns = distinct_texts(part, map(places.__getitem__, pending), self._options)
                for name in pending:
                    kind, cells = kinds[name], columns[places[name]]
                    kinds[name] = (
                        kind.refined(cells) if kind.is_open else confirmed(kind, cells.dictionary)
                    )
            seen += len(block.data)
            if not any(map(is_pending, pending)):
                break
        return seen


def text_schema(
    header: Header, first: Block | None, kinds: Mapping[str, CellType], options: Options, where: str
) -> pa.Schema:
    """The columns of a file: those of `kinds`, and the others as its first rows show them."""
    known = {place: kinds[name] for name, place in positions(header, kinds, where).items()}
    others = {
        place: _first_kind(name, Use.VALUE, options)
        for place, name in enumerate(header.names)
        if place not in known
    }
    if first and others:
        for place, cells in _legible_columns(first.sample(), others, options).items():
            others[place] = others[place].refined(cells)
    known |= others
    return pa.schema((name, known[place].type) for place, name in enumerate(header.names))


def parser_for(first: Block, kinds: Mapping[int, CellType], options: Options) -> BlockParser:
    """A parser that knows how the file of the block `first` writes its numbers."""
    numeric = {place: kind for place, kind in kinds.items() if isinstance(kind, NumberCells)}
    sample, dialect = first.sample(), first.header.dialect
    parser = BlockParser(
        kinds, options, quotes_mark_text=not dialect.quotes_every_cell(sample.data)
    )
    if not numeric:
        return parser
    if dialect.separator == b"," and not dialect.has_quotes(sample.data):
        # No cell holds a comma, so there is nothing to weigh.
        decimal = options.decimal_mark or ("." if re.search(rb"\.[0-9]", sample.data) else None)
        styled = {place: replace(kind, decimal=decimal) for place, kind in numeric.items()}
        return replace(parser, kinds={**kinds, **styled}, decimal=decimal or ".")

    columns = texts(sample, numeric, options)
    marks = [options.decimal_mark] if options.decimal_mark else [*decimal_votes(columns.values())]
    point_is_usual = dialect.separator != b";" and not marks
    if not marks:
        everything = _legible_columns(sample, range(dialect.width), options)
        marks = [*decimal_votes(everything.values())]
        point_is_usual = point_is_usual and "," not in marks
        if dialect.separator == b"," and "," in marks:
            marks, point_is_usual = [], len(marks) == 2  # "1,5" in another column may be a list.
    decimal = marks[0] if len(marks) == 1 else None
    not_for_arrow = f".*[0-9][{'.' if decimal == ',' else ','} '][0-9].*"
    styled = {
        place: replace(
            kind,
            decimal=decimal,
            point_is_usual=point_is_usual,
            as_text=count(matching(columns[place], not_for_arrow)) > 0,
        )
        for place, kind in numeric.items()
    }
    return replace(parser, kinds={**kinds, **styled}, decimal=decimal or ".")


def _first_kind(name: str, use: Use, options: Options) -> CellType:
    return Words(options) if loose(name) in map(loose, options.text) else Unseen(options, use)


def _legible_columns(block: Block, places: Iterable[int], options: Options) -> dict[int, pa.Array]:
    """Columns that may never be needed, so that bad bytes in them are not an error yet."""
    columns = {}
    for place, cells in raw_columns(block, places, options).items():
        with suppress(pa.ArrowInvalid):
            columns[place] = cells.cast(pa.string())
    return columns
