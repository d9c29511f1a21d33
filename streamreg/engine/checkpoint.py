"""Saving the progress of a fit's passes, so that a fit that was killed can resume."""

from __future__ import annotations

import hashlib
import json
import os
import time
from itertools import takewhile
from typing import Any, NamedTuple

from streamreg.errors import ModelError, StateError
from streamreg.sources import Source
from streamreg.storage.archive import interpreting, read_archive, write_archive
from streamreg.storage.atomic import PathLike, local_path, remove_leftovers
from streamreg.storage.validation import is_count, require, restore_checked

KIND = "checkpoint"
_WORK_PER_SAVE = 20  # so that saving takes a twentieth of the time at most


class Done(NamedTuple):
    """The first partitions of a pass. Their size shows whether they are still cut the same way."""

    partitions: int = 0
    size: int = 0

    def then(self, size: int) -> Done:
        return Done(self.partitions + 1, self.size + size)


class Checkpoint:
    """By the label of each pass: how many partitions are done, and their merged summary."""

    def __init__(self, path: PathLike, job: object, source: Source) -> None:
        """`job` is any JSON that, with the source, decides the result."""
        if source.identity() is None:
            raise ModelError("A checkpoint needs data in files, which can be read again.")
        self._path = local_path(path, "checkpoint")
        identity = json.dumps([job, source.identity()])
        self._job = hashlib.sha256(identity.encode()).hexdigest()
        self._passes: dict[str, Any] = {}
        self._due = 0.0
        if os.path.exists(self._path):
            kind, saved = read_archive(self._path)
            if kind != KIND or not isinstance(saved, dict) or saved.get("job") != self._job:
                raise StateError(
                    f"{path} is not a checkpoint of this model on these files. "
                    "Delete it to start again, or choose another path."
                )
            with interpreting(path):
                self._passes = saved["passes"]
                for done in map(self.done, self._passes.keys()):
                    require(all(map(is_count, done)), "the progress of a pass")

    def done(self, label: str) -> Done:
        saved = self._passes.get(label, {})
        return Done(saved["partitions"], saved["size"]) if "size" in saved else Done()

    def restore(self, label: str, reducer: Any) -> None:
        with interpreting(self._path):
            restore_checked(reducer, self._passes[label]["summary"])

    def forget_from(self, label: str) -> None:
        """Later passes go too: their sums are about the origin that this one found."""
        self._passes = dict(takewhile(lambda entry: entry[0] != label, self._passes.items()))

    def note(self, label: str, done: Done, reducer: Any, final: bool = False) -> None:
        start = time.monotonic()
        if final or start >= self._due:
            self._passes[label] = {**done._asdict(), "summary": reducer.snapshot()}
            write_archive(self._path, KIND, {"job": self._job, "passes": self._passes})
            self._due = start + _WORK_PER_SAVE * (time.monotonic() - start)

    def remove(self) -> None:
        self._path.unlink(missing_ok=True)
        remove_leftovers(self._path)
