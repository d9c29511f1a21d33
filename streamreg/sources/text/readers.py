"""CSV files and pipes as partitions. One thread finds the row ends; the workers parse."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any

import pyarrow as pa

from streamreg.sources.base import ArrowBatch, Partition, Position, Request, Source, Use
from streamreg.sources.columns import model_schema
from streamreg.sources.files.datafile import DataFile, reading
from streamreg.sources.files.hive import HiveKeys
from streamreg.sources.files.source import Format, Projection, Scan
from streamreg.sources.streams import already_read
from streamreg.sources.text.blocks import BLOCK_BYTES, Block, BlockCutter, Earlier, LineCount
from streamreg.sources.text.cells import CellType
from streamreg.sources.text.decoding import Text
from streamreg.sources.text.header import Header
from streamreg.sources.text.options import Options
from streamreg.sources.text.parsing import BlockParser
from streamreg.sources.text.sampling import LABEL_SURVEY_BYTES, TextSurvey, parser_for, text_schema


@dataclass(frozen=True)
class _AfterBlocks(Position):
    """A position whose row number is counted only if it is asked for."""

    earlier: Earlier

    def row(self, index: int) -> int:
        return self.earlier().rows + super().row(index)


@dataclass
class _BlockPartition(Partition):
    block: Block
    parser: BlockParser
    projection: Projection
    size: int
    origin: DataFile | None = None
    """The file from which the block can be read again, instead of being sent along."""

    def __getstate__(self) -> dict[str, Any]:
        block = replace(self.block, data=b"") if self.origin else self.block
        return {**self.__dict__, "block": block}

    def batches(self, spare_cores: bool = False) -> Iterator[ArrowBatch]:
        block = self.block
        with reading(block.name):
            if self.origin and not block.data:
                self.origin.require_unchanged()
                with self.origin.open() as stream:
                    block = replace(block, data=stream.read_at(self.size, block.offset))
            data = self.parser(block)
        if data.num_rows:
            yield ArrowBatch(
                self.projection.apply(data), _AfterBlocks(block.name, 0, block.earlier)
            )


def _partitions(
    header: Header,
    blocks: Iterable[Block],
    kinds: Mapping[str, CellType],
    project: Callable[[pa.Schema], Projection],
    options: Options,
) -> Iterator[_BlockPartition]:
    parser = None
    for block in blocks:
        if parser is None:
            projection = project(pa.schema((name, pa.null()) for name in header.names))
            names = dict(zip(projection.selection.stored, projection.selection.names, strict=True))
            by_place = {header.names.index(name): kinds[names[name]] for name in projection.roots}
            with reading(block.name):
                parser = parser_for(block, by_place, options)
        yield _BlockPartition(block, parser, projection, len(block.data))


class Csv(Format):
    def __init__(self, options: Options, kinds: Mapping[str, CellType] | None = None) -> None:
        self.options = options
        self.kinds = kinds or {}
        self._survey = TextSurvey(options)

    def settings(self) -> str:
        return self.options.identity()

    def settled(self, files: Sequence[DataFile], named: Mapping[str, Use]) -> Format:
        return Csv(self.options, self._survey.kinds(self._blocks(files, tuple(named)), named))

    def schema(self, file: DataFile, named: Mapping[str, Use]) -> pa.Schema:
        with _opened(file, tuple(named), self.options) as (header, blocks, _):
            return text_schema(header, next(blocks, None), self.kinds, self.options, file.path)

    def partitions(self, file: DataFile, scan: Scan) -> Iterator[Partition]:
        with _opened(file, tuple(scan.request.columns), self.options) as (header, blocks, text):
            project = partial(scan.projection, file)
            read = 0
            for partition in _partitions(header, blocks, self.kinds, project, self.options):
                if text.is_raw and not header.dialect.aligned:
                    partition.origin = file
                else:
                    partition.size, read = text.raw.tell() - read, text.raw.tell()
                yield partition

    def _blocks(self, files: Sequence[DataFile], named: tuple[str, ...]) -> Iterator[Block]:
        for file in files:
            with _opened(file, named, self.options) as (_, blocks, _):
                yield from blocks


class CsvStream(Source):
    """CSV from a pipe or an open file, which is read once."""

    repeatable = False

    def __init__(self, raw: Any, name: str, options: Options) -> None:
        self._raw = raw
        self._name = name
        self._options = options
        self._survey = TextSurvey(options)
        self._header: Header | None = None
        self._unread: Iterator[Block] = iter(())
        self._peeked: list[Block] = []
        self._used = False

    def schema(self, named: Mapping[str, Use]) -> pa.Schema:
        with reading(self._name):
            header, kinds = self._look(named)
            first = next(self._peek(), None)
            stored = text_schema(header, first, kinds, self._options, self._name)
        return model_schema(stored, named, self._name)

    def partitions(self, request: Request) -> Iterator[Partition]:
        with reading(self._name):
            header, kinds = self._look(request.columns)
        self._used = True
        project = partial(Scan(request, HiveKeys(())).projection, DataFile(self._name, 0, 0))
        return _partitions(header, self._drain(), kinds, project, self._options)

    def _look(self, named: Mapping[str, Use]) -> tuple[Header, dict[str, CellType]]:
        if self._used:
            raise already_read()
        if self._header is None:
            cutter = BlockCutter(Text(self._raw, self._name, self._options), named)
            self._header, self._unread = cutter.header, cutter.blocks()
        return self._header, self._survey.kinds(self._peek(), named)

    def _peek(self) -> Iterator[Block]:
        for index in range(LABEL_SURVEY_BYTES // BLOCK_BYTES):
            if index == len(self._peeked):
                if (block := next(self._unread, None)) is None:
                    return
                self._peeked.append(block)
            yield self._peeked[index]

    def _drain(self) -> Iterator[Block]:
        with reading(self._name):
            while self._peeked:
                yield self._peeked.pop(0)
            yield from self._unread


@contextmanager
def _opened(
    file: DataFile, named: tuple[str, ...], options: Options, counting: bool = False
) -> Iterator[tuple[Header, Iterator[Block], Text]]:
    with reading(file.path), file.open() as raw:
        text = Text(raw, file.path, options)
        own = set(named).difference(key for key, _ in file.keys)
        cutter = BlockCutter(text, own, file.size if text.is_raw else BLOCK_BYTES)
        # Positions outlive their batches, so they must not keep a downloaded file alive.
        recount = partial(_recount, replace(file, contents=None), named, options, cutter.header)
        yield cutter.header, cutter.blocks(None if counting else recount), text


def _recount(
    file: DataFile, named: tuple[str, ...], options: Options, header: Header, offset: int
) -> LineCount:
    """What comes before the block at `offset`. Counts are kept, since one question brings more."""
    if offset == header.end:
        return LineCount(0, header.lines)
    tallies = _tallies(file, named, options)
    if offset not in tallies:
        with _opened(file, named, options, counting=True) as (_, blocks, _):
            for block in blocks:
                tallies[block.offset] = block.earlier()
                if block.offset >= 2 * offset:
                    break
    return tallies[offset]


@lru_cache(maxsize=64)
def _tallies(file: DataFile, named: tuple[str, ...], options: Options) -> dict[int, LineCount]:
    return {}
