"""The vocabulary in which benchmarks are declared."""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import pyarrow as pa

from benchmarks.job import Job, Timed
from benchmarks.targets import US, Target
from data_gen import Linear, Spec, Trips

UNSCALED_ROWS = 10_000


@dataclass(frozen=True)
class Data:
    """Generated rows and the files that hold them."""

    spec: Spec
    files: int = 1
    suffix: str = ".parquet"
    copies: int = field(default=1, repr=False)
    """Of one file, which is much quicker than generating as many rows."""

    @property
    def formula(self) -> str:
        return "y ~ ." if isinstance(self.spec, Linear) else self.spec.formula

    def but(self, **changes: Any) -> Self:
        return replace(self, spec=self.spec.replace(**changes))

    def scaled(self, scale: float) -> Self:
        """More or fewer rows, keeping the rows to a file and to a driver. Small stays as it is."""

        def resize(rows: int) -> int:
            return rows if rows <= UNSCALED_ROWS else max(UNSCALED_ROWS, round(rows * scale))

        spec = self.spec.replace(
            rows=resize(self.spec.rows), row_group_size=resize(self.spec.row_group_size)
        )
        share = spec.rows / self.spec.rows
        if isinstance(spec, Trips):
            spec = spec.replace(drivers=max(2, round(spec.drivers * share)))
        files = 1 if self.files == 1 else max(2, round(self.files * share))
        return replace(self, spec=spec, files=files)

    def job(self, formula: str, folder: Path, scratch: Path) -> Job:
        sample = next(self.spec.batches(UNSCALED_ROWS))
        schema = tuple(sample.schema.names)
        nullable = tuple(name for name in schema if sample[name].null_count)
        return Job(self.stored(folder), formula, schema, nullable, scratch)

    def stored(self, folder: Path) -> Path:
        """Generate the files, unless an earlier run did."""
        digest = hashlib.sha256(repr(self).encode()).hexdigest()[:8]
        name = f"{type(self.spec).__name__.lower()}-{self.spec.rows}-{digest}"
        path = folder / (name + self.suffix)
        if self.copies > 1:
            path = folder / f"{name}-x{self.copies}"
        if not path.exists():
            with tempfile.TemporaryDirectory(dir=folder) as unfinished:
                self._write(Path(unfinished, path.name), folder).rename(path)
            pa.default_memory_pool().release_unused()
            os.sync()  # Writing back would slow the first contender.
        return path

    def _write(self, path: Path, folder: Path) -> Path:
        if self.copies == 1:
            return self.spec.write(path, files=self.files)
        original = replace(self, copies=1).stored(folder)
        path.mkdir()
        for index in range(self.copies):
            shutil.copyfile(original, path / f"part-{index}{self.suffix}")
        return path


@dataclass(frozen=True)
class Entry:
    """A contender as it takes part in a case."""

    name: str
    contender: Callable[..., Timed]
    options: dict[str, Any] = field(default_factory=dict)
    variants: Sequence[dict[str, Any]] = ({},)
    """Further options to try in turn. The fastest that agrees counts."""
    slow: bool = False
    """Run once, and not at all with --quick."""
    data: Data | None = None
    formula: str | None = None
    """These two override the case's."""

    @property
    def is_ours(self) -> bool:
        return self.name.startswith(US)

    def using(self, **options: Any) -> Self:
        return replace(self, options=self.options | options)


@dataclass(frozen=True)
class Case:
    """One table of results."""

    name: str
    data: Data
    entries: Sequence[Entry]
    targets: Sequence[Target] = ()
    formula: str | None = None
    per_rows: int | None = None
    """Give times for this many rows, such as those of one batch or file, instead of for all."""
    cold: bool = False
    """Run once, from the disk instead of the page cache."""
    tolerance: float = 1e-7
    """The largest relative difference at which answers agree."""
