"""Refusing the files of table formats, which also hold deleted or uncommitted rows."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from contextlib import suppress

from streamreg.errors import DataError
from streamreg.sources.datafile import Store

_MARKER_FOLDERS = ("_delta_log", "metadata", ".hoodie")
_FORMATS = (
    ("Delta", re.compile("(.*)/_delta_log/"), "deltalake.DeltaTable(path).to_pyarrow_dataset()"),
    (
        "Iceberg",
        re.compile(r"(.*)/metadata/v?[0-9][^/]*\.metadata\.json$"),
        "table.scan().to_arrow_batch_reader() from pyiceberg",
    ),
    ("Hudi", re.compile(r"(.*)/\.hoodie/"), "the batches of a snapshot, from hudi-rs or Spark"),
    (
        "Hive ACID",
        re.compile("(.*)/(?:delete_)?delta_[0-9]{7,}_[0-9]{7,}[^/]*/"),
        "the result of a query",
    ),
)


class TableGuard:
    """Looks for a table's log in every folder that encloses a file."""

    def __init__(self) -> None:
        self._checked: set[str] = set()

    def check_local(self, folder: str) -> None:
        _refuse_markers([folder + "/"])
        while self._is_new(folder):
            for marker in _MARKER_FOLDERS:
                with suppress(OSError):
                    names = os.listdir(os.path.join(folder, marker))
                    _refuse_markers(f"{folder}/{marker}/{name}" for name in ["", *names])
            folder = os.path.dirname(folder)

    def check_remote(self, store: Store, root: list[str], listed: Iterable[str]) -> None:
        """`listed` is everything under the path whose parts are `root`."""
        _refuse_markers(store.prefix + path for path in listed)
        for end in range(1, len(root)):
            folder = "/".join(root[:end])
            if self._is_new(store.prefix + folder):
                for marker in _MARKER_FOLDERS:
                    with suppress(OSError):  # A reader may have no right to the folders above.
                        infos = store.files_in(f"{folder}/{marker}", recursive=False)
                        _refuse_markers(store.prefix + info.path for info in infos)

    def _is_new(self, folder: str) -> bool:
        is_new = folder not in self._checked
        self._checked.add(folder)
        return is_new


def _refuse_markers(paths: Iterable[str]) -> None:
    for path in paths:
        for name, marker, remedy in _FORMATS:
            if found := marker.match(path):
                raise DataError(
                    f"{found[1]} is a table in the {name} format, whose files also hold rows that "
                    "were deleted or never committed. "
                    f"Pass the table's own Arrow data instead: {remedy}."
                )
