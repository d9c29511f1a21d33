"""Writing a file so that it is there whole or not at all."""

import glob
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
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
    if target.exists() and not (target.is_file() or target.is_dir()):
        raise OutputError(f"Cannot write {path}: it is not a regular file.")
    staged = target.with_name(f".{target.name[:100]}.{uuid.uuid4().hex}.tmp")
    displaced = staged.with_suffix(".old")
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
        if displaced.exists() and not target.exists():
            displaced.rename(target)
        for leftover in (staged, displaced):
            if leftover.is_dir():
                shutil.rmtree(leftover, ignore_errors=True)
            elif leftover.exists():
                leftover.unlink()


def remove_leftovers(path: PathLike) -> None:
    """Delete what killed writers of a file left. The caller must be its only writer."""
    target = local_path(path)
    for leftover in target.parent.glob(f".{glob.escape(target.name[:100])}.{'?' * 32}.tmp"):
        leftover.unlink(missing_ok=True)


def _flush(path: Path, mode: int) -> None:
    descriptor = os.open(path, mode)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
