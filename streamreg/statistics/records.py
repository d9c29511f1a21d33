"""What a state remembers of one file, and how to know that file again."""

from __future__ import annotations

import os
import platform
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import xxhash

from streamreg.sources import DataFile
from streamreg.sources.datafile import Keys, is_uri, reading
from streamreg.sources.digests import digest_of


class Stamp(NamedTuple):
    """While it holds, the bytes need no check. A URI has 0 for the last two."""

    size: int
    mtime_ns: int
    ctime_ns: int = 0
    inode: int = 0

    @classmethod
    def of(cls, file: DataFile) -> Stamp:
        if is_uri(file.path):
            return cls(file.size, file.mtime_ns)
        with reading(file.path):
            status = os.stat(file.path)
        return cls(file.size, file.mtime_ns, status.st_ctime_ns, status.st_ino)


class Record(NamedTuple):
    path: str
    machine: str
    """A hash of the name of the host whose path this is; empty for a URI."""
    stamp: Stamp
    digest: str
    keys: Keys
    deleted: bool = False
    """Whether the user has said that it has gone for good."""

    @classmethod
    def of(cls, file: DataFile, stamp: Stamp, digest: str) -> Record:
        machine = "" if is_uri(file.path) else xxhash.xxh32_hexdigest(platform.node().encode())
        return cls(file.path, machine, stamp, digest, file.keys)

    @classmethod
    def restored(cls, saved: Mapping[str, Any]) -> Record:
        keys = tuple((key, value) for key, value in saved["keys"])
        stamp, deleted = Stamp(*saved["stamp"]), saved.get("deleted", False)
        return cls(saved["path"], saved["machine"], stamp, saved["digest"], keys, deleted)

    @property
    def name(self) -> str:
        return os.path.basename(self.path)

    @property
    def likenesses(self) -> tuple[tuple[Any, ...], ...]:
        """What it shares, one or another, with itself after a move."""
        _, time, _, inode = self.stamp
        content = self.digest, self.keys
        marks = (*content, self.name), (*content, time)
        return (*marks, (self.digest, inode, time)) if inode else marks

    def is_apart_from(self, lookalike: Record, exists: Callable[[str], bool]) -> bool:
        """Whether this is still in its place, as another file than the lookalike."""
        if is_uri(self.path):
            return self.path != lookalike.path and exists(self.path)
        try:
            status = os.stat(self.path)
        except OSError:
            return False
        with suppress(OSError):
            if self.keys == lookalike.keys and os.path.samefile(self.path, lookalike.path):
                return False
        found = DataFile(self.path, status.st_size, status.st_mtime_ns)
        return found.size == self.stamp.size and (
            found.mtime_ns == self.stamp.mtime_ns or digest_of(found) == self.digest
        )
