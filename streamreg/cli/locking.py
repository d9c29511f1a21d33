"""One writer of a state at a time."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from streamreg.atomic import local_path, remove_leftovers
from streamreg.errors import OutputError

_log = logging.getLogger("streamreg")


@contextmanager
def locked(state: str) -> Iterator[None]:
    """Wait until no other command is writing this state."""
    from filelock import FileLock, Timeout

    path = local_path(state)
    lock = FileLock(path.with_name(f".{path.name}.lock"))
    if not path.parent.is_dir():
        raise OutputError(f"Cannot write {state}: its folder does not exist.")
    try:
        try:
            lock.acquire(blocking=False)
        except Timeout:
            _log.info(f"Waiting for another command to finish with {state}.")
            lock.acquire()
    except OSError as error:
        raise OutputError(f"Cannot lock {state}: {error.strerror or error}.") from error
    try:
        remove_leftovers(path)
        yield
    finally:
        lock.release()
