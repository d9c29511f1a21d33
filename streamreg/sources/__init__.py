"""Files, frames and streams as partitions of Arrow record batches. Nothing here knows a model."""

from streamreg.sources.base import (
    CATEGORY_MARK,
    ArrowBatch,
    Bounds,
    Partition,
    Position,
    Request,
    Source,
    Use,
)
from streamreg.sources.files.datafile import DataFile
from streamreg.sources.opening import csv, open_source
