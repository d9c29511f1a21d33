"""The checksums of files as a source, so that they are computed wherever a pass runs."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import pyarrow as pa
import xxhash

from streamreg.sources.arrays import record_batch, text_array
from streamreg.sources.base import ArrowBatch, Partition, Position, Request, Source, Use
from streamreg.sources.files.datafile import DataFile, reading
from streamreg.sources.files.source import share_of_bundle
from streamreg.sources.sizes import bundles

_LOCAL_BLOCK_BYTES, _REMOTE_BLOCK_BYTES = 1 << 20, 16 << 20


class Digests(Source):
    """A row for each file, with the hash of its bytes."""

    def __init__(self, files: Sequence[DataFile]) -> None:
        self._files = files
        self.size = sum(file.size for file in files)

    def schema(self, named: Mapping[str, Use]) -> pa.Schema:
        return pa.schema({"digest": pa.string()})

    def partitions(self, request: Request) -> Iterator[Partition]:
        return map(_Files, bundles(self._files, share_of_bundle))


def digests_in(batches: Iterable[ArrowBatch]) -> Iterator[str]:
    for batch in batches:
        yield from batch.data.column(0).to_pylist()


def digest_of(file: DataFile) -> str:
    return next(digests_in(_Files([file]).batches()))


class _Files(Partition):
    def __init__(self, files: list[DataFile]) -> None:
        self._files = files
        self.size = sum(file.size for file in files)

    def batches(self, spare_cores: bool = False) -> Iterator[ArrowBatch]:
        nothing = _batch([])
        for file in self._files:
            digest = xxhash.xxh3_128()
            size = _REMOTE_BLOCK_BYTES if file.store else _LOCAL_BLOCK_BYTES
            with reading(file.path), file.open() as stream:
                while len(block := stream.read_buffer(min(file.size + 1, size))):
                    digest.update(block)
                    yield nothing  # A pass can be stopped only between batches.
            yield _batch([digest.hexdigest()])


def _batch(digests: list[str]) -> ArrowBatch:
    return ArrowBatch(
        record_batch([text_array(digests)], ["digest"], len(digests)), Position(None, 0)
    )
