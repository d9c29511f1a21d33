"""One file of a data set, on this machine or behind a URI."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import pyarrow as pa

from streamreg.errors import DataError, StreamregError

_TINY_BYTES = 256 << 10
_URI = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+://")
# A secret that was not percent-encoded may hold a slash.
_CREDENTIALS = re.compile(r"(?<=://)[^/:@]*:(?!\d+/)[^@]*@")


def is_uri(path: str) -> bool:
    return _URI.match(path) is not None


def public(path: str) -> str:
    """A path without the keys and options of a URI, which is safe to show and to save."""
    return _CREDENTIALS.sub("", path, count=1).partition("?")[0] if is_uri(path) else path


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Turn the errors of Arrow and of the system into one that names the file."""
    try:
        yield
    except StreamregError:
        raise
    except (pa.ArrowException, OSError, EOFError) as error:
        raise DataError(f"Cannot read {name}: {str(error).strip()}") from error


@dataclass(frozen=True)
class Store:
    """A `pyarrow.fs` filesystem, and the start of a URI that its own paths leave out."""

    filesystem: Any
    prefix: str

    @classmethod
    def of(cls, uri: str) -> tuple[Store, str]:
        """The store of a URI and the path within it."""
        from pyarrow import fs

        shown = public(uri)
        try:
            filesystem, path = fs.FileSystem.from_uri(uri)
        except (pa.ArrowException, OSError) as error:
            # Arrow's message may quote any part of the URI.
            has_secrets = shown != uri
            cause = "check its options, and percent-encode its keys." if has_secrets else error
            raise DataError(f"Cannot open {shown}: {cause}") from None
        scheme, _, rest = shown.partition("://")
        host = rest.partition("/")[0]
        if path.startswith("/"):
            return cls(filesystem, f"{scheme}://{host}"), path
        # Object stores start their paths with the bucket; Azure's account is only in the host.
        account = "" if path.partition("/")[0] == host else f"{host.rpartition('@')[2]}/"
        return cls(filesystem, f"{scheme}://{account}"), path

    def files_in(self, folder: str, recursive: bool) -> list[Any]:
        from pyarrow import fs

        selector = fs.FileSelector(folder, allow_not_found=True, recursive=recursive)
        return [info for info in self.filesystem.get_file_info(selector) if info.is_file]

    def stamp(self, uri: str) -> tuple[int, int] | None:
        with reading(uri):
            info = self.filesystem.get_file_info(uri.removeprefix(self.prefix))
        return stamp_of(info) if info.is_file else None


def stamp_of(info: Any) -> tuple[int, int]:
    """The size and time of a remote file, in whole seconds: listings and look-ups differ below."""
    return info.size, (info.mtime_ns or 0) // 10**9 * 10**9


@dataclass(frozen=True)
class DataFile:
    path: str
    """Absolute with links resolved, or a URI without credentials."""
    size: int
    mtime_ns: int
    keys: tuple[tuple[str, str], ...] = ()
    """The `key=value` folders that it lies in."""
    store: Store | None = field(default=None, compare=False, repr=False)
    contents: pa.Buffer | None = field(default=None, compare=False, repr=False)

    def open(self) -> pa.NativeFile:
        """The raw bytes, for random access."""
        if self.contents is not None:
            return pa.BufferReader(self.contents)
        with reading(self.path):
            if self.store is None:
                file = pa.OSFile(self.path)
                if hasattr(os, "posix_fadvise"):  # Reading further ahead keeps a disk busy.
                    os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_SEQUENTIAL)
                return file
            return self.store.filesystem.open_input_file(self.path.removeprefix(self.store.prefix))

    def head(self, size: int) -> bytes:
        with reading(self.path), self.open() as stream:
            return bytes(stream.read(size))

    def fetched(self) -> DataFile:
        """The same file, read in one request if it is remote or tiny."""
        if self.store is None and self.size > _TINY_BYTES:
            return self
        with reading(self.path), self.open() as stream:
            return replace(self, contents=stream.read_buffer())

    def require_unchanged(self) -> None:
        stamp = self.store.stamp(self.path) if self.store else _local_stamp(self.path)
        if stamp != (self.size, self.mtime_ns):
            change = "no longer exists" if stamp is None else "has changed"
            raise DataError(
                f"{self.path} {change} since the data was opened. "
                "Fit again, or pass the data again (data=...)."
            )


def _local_stamp(path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error}") from error
    return status.st_size, status.st_mtime_ns
