"""Files, frames and streams as partitions of Arrow record batches. Nothing here knows a model."""

from streamreg.sources.base import (
    CATEGORY_MARK,
    Batch,
    Bounds,
    Partition,
    Position,
    Request,
    Source,
    Use,
)
from streamreg.sources.dask_frames import DaskPartition
from streamreg.sources.datafile import DataFile
from streamreg.sources.files import FileSource
from streamreg.sources.opening import open_source
from streamreg.sources.text.entry import csv

__all__ = [
    "CATEGORY_MARK",
    "Batch",
    "Bounds",
    "DaskPartition",
    "DataFile",
    "FileSource",
    "Partition",
    "Position",
    "Request",
    "Source",
    "Use",
    "csv",
    "open_source",
]
