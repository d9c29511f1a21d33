"""What every generator shares: its rows as batches, as a table and as files."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from itertools import repeat
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

BLOCK_ROWS = 65_536


@dataclasses.dataclass(frozen=True, kw_only=True)
class Spec(ABC):
    """A recipe for a data set. Its rows do not depend on how they are batched or stored."""

    rows: int
    seed: int = 0
    row_group_size: int = 1_000_000
    codec: str = "snappy"

    def __post_init__(self) -> None:
        if self.rows < 1:
            raise ValueError(f"rows must be at least 1, not {self.rows}")

    @property
    @abstractmethod
    def formula(self) -> str:
        """The model whose true coefficients are `coefficients`."""

    @property
    @abstractmethod
    def coefficients(self) -> dict[str, float]:
        """The true coefficients, by term name."""

    @abstractmethod
    def _blocks(self, rng: np.random.Generator) -> Iterator[pa.Table]:
        """All the rows, in pieces small enough to keep memory flat."""

    def replace(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)

    def batches(self, size: int = BLOCK_ROWS) -> Iterator[pa.RecordBatch]:
        """Batches of `size` rows; the last may be shorter."""
        for piece in self._pieces(repeat(size)):
            yield from piece.combine_chunks().to_batches()

    def table(self) -> pa.Table:
        return next(self._pieces([self.rows])).combine_chunks()

    def write(
        self,
        path: str | Path,
        *,
        row_group_size: int | None = None,
        codec: str | None = None,
        files: int = 1,
    ) -> Path:
        """Write CSV if `path` ends in .csv, else Parquet, holding one row group at a time.

        With several files, `path` becomes a folder of nearly equal parts.
        """
        if not 1 <= files <= self.rows:
            raise ValueError(f"cannot spread {self.rows} rows over {files} files")
        path = Path(path)
        suffix = ".csv" if path.suffix == ".csv" else ".parquet"
        parts = [path] if files == 1 else [path / f"part-{i:05}{suffix}" for i in range(files)]
        parts[0].parent.mkdir(parents=True, exist_ok=True)
        group_rows = row_group_size or self.row_group_size
        groups_by_part = [
            split((self.rows + i) // files, group_rows) for i in reversed(range(files))
        ]
        pieces = self._pieces(size for groups in groups_by_part for size in groups)
        schema = next(self._pieces([1])).schema
        for part, groups in zip(parts, groups_by_part, strict=True):
            if suffix == ".csv":
                with pyarrow.csv.CSVWriter(str(part), schema) as writer:
                    for _ in groups:
                        writer.write_table(next(pieces))
            else:
                with pq.ParquetWriter(part, schema, compression=codec or self.codec) as writer:
                    for size in groups:
                        writer.write_table(next(pieces), row_group_size=size)
        return path

    def _pieces(self, sizes: Iterable[int]) -> Iterator[pa.Table]:
        """Cut the rows into consecutive tables of the given sizes, until either runs out."""
        blocks = self._blocks(np.random.default_rng(self.seed))
        held = next(blocks)
        for size in sizes:
            while len(held) < size and (block := next(blocks, None)) is not None:
                held = pa.concat_tables([held, block])
            if len(held) == 0:
                return
            yield held.slice(0, size)
            held = held.slice(size)


def split(total: int, size: int) -> list[int]:
    """Lengths of `size` that add up to `total`; the last may be shorter."""
    return [min(size, total - start) for start in range(0, total, size)]


def level_names(prefix: str, count: int) -> list[str]:
    """Names whose sorted order is their order, so that the first is the reference level."""
    width = len(str(count - 1))
    return [f"{prefix}{level:0{width}}" for level in range(count)]
