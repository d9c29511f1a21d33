"""Writing a file so that it is there whole or not at all."""

import glob
import os
import shutil
import uuid
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from streamreg.errors import OutputError

PathLike = str | os.PathLike[str]


def local_path(path: PathLike) -> Path:
    """Absolute, with links resolved so that a write goes where the link points."""
    if "://" in os.fspath(path):
        raise OutputError("Only data is read through URIs. States and results need a local path.")
    return Path(path).expanduser().resolve()


@contextmanager
def replacing(path: PathLike, durable: bool = False) -> Iterator[Path]:
    """A hidden path to make a file or folder at, which takes the place of `path` on success."""
    target = local_path(path)
    staged = target.parent / f"{_staging_prefix(target)}{uuid.uuid4().hex}.tmp"
    displaced = staged.with_suffix(".old")
    if os.path.exists(target) and not (target.is_file() or target.is_dir()):
        raise OutputError(f"Cannot write {path}: it is not a regular file.")
    try:
        yield staged
        if target.exists():
            shutil.copymode(target, staged)
        if durable:
            _flush(staged, os.O_RDWR)
        if staged.is_dir() and target.is_dir():
            target.rename(displaced)
        staged.replace(target)
        if durable and os.name == "posix":
            _flush(target.parent, os.O_RDONLY)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else error
        raise OutputError(f"Cannot write {path}: {cause}.") from error
    finally:
        if os.path.exists(displaced) and not target.exists():
            displaced.rename(target)
        _discard(staged)
        _discard(displaced)


def remove_leftovers(path: PathLike) -> None:
    """Delete what killed writers of a file left. The caller must be its only writer."""
    target = local_path(path)
    for leftover in target.parent.glob(f"{glob.escape(_staging_prefix(target))}*.tmp"):
        _discard(leftover)


def _staging_prefix(target: Path) -> str:
    # Cut short, since a name may be near the longest that the system allows.
    return f".{target.name[:40]}.{zlib.crc32(os.fsencode(target.name)):08x}."


def _discard(path: Path) -> None:
    with suppress(OSError):
        if path.is_dir():
            # Under another name, workers that have not stopped yet cannot add to it.
            shutil.rmtree(path.rename(path.with_suffix(".gone")))
        else:
            path.unlink()


def _flush(path: Path, mode: int) -> None:
    descriptor = os.open(path, mode)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
