"""The parts that Databricks never committed, or has overwritten and not yet deleted.

A job puts its id in the names of its parts. It leaves `_started_<id>` in their folder, and when it
succeeds `_committed_<id>`, with the names that it added and removed. A vacuum deletes both markers.
"""

import json
import os
import re
from collections.abc import Iterable

from streamreg.errors import DataError
from streamreg.sources.datafile import DataFile, Store

_JOB = re.compile("-tid-([0-9]+)-")


def uncommitted(files: Iterable[DataFile]) -> set[str]:
    """The paths of those of `files` that are not part of the data."""
    files = list(files)
    folders = {os.path.dirname(f.path): f.store for f in files if _JOB.search(f.path)}
    if not folders:
        return set()
    logs = {folder: _Log(folder, store) for folder, store in folders.items()}
    places = ((file.path, *os.path.split(file.path)) for file in files)
    return {path for path, folder, name in places if folder in logs and logs[folder].rejects(name)}


class _Log:
    def __init__(self, folder: str, store: Store | None) -> None:
        if store:
            infos = store.files_in(folder.removeprefix(store.prefix), recursive=False)
            names = [info.base_name for info in infos]
        else:
            names = os.listdir(folder)
        self._jobs: set[str] = set()
        self._added: set[str] = set()
        self._removed: set[str] = set()
        for name in names:
            if name.startswith(("_started_", "_committed_")):
                self._jobs.add(name.rpartition("_")[2])
            if name.startswith("_committed_"):
                self._read(DataFile(f"{folder}/{name}", 0, 0, store=store))

    def _read(self, marker: DataFile) -> None:
        with marker.open() as stream:
            text = stream.read()
        try:
            changes = json.loads(text)
            self._added.update(changes["added"])
            self._removed.update(changes["removed"])
        except (ValueError, LookupError, TypeError):
            raise DataError(
                f"Cannot tell from {marker.path} which parts were committed. "
                "If a job is still writing there, wait for it."
            ) from None

    def rejects(self, name: str) -> bool:
        job = _JOB.search(name)
        return name in self._removed or bool(
            job and job[1] in self._jobs and name not in self._added
        )
