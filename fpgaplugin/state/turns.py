"""Locks that hold between threads and processes alike, and end with whoever has them."""

import fcntl
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

from fpgaplugin.state import places
from fpgaplugin.state.records import StateError

_RETRY_INTERVAL = 0.02

#: Called for as long as a lock is another's. It raises to stop waiting.
Waiting = Callable[[], None]


class Taken(Exception):
    pass


def forever() -> None:
    pass


def at_once() -> None:
    raise Taken


@contextmanager
def locked(path: Path, waiting: Waiting = forever, mode: int = 0o600) -> Iterator[int]:
    """Yield the descriptor, for a child process to inherit. Raises StateError.

    The file is never deleted, or two could each lock a file of that name.
    """
    try:
        if path.is_relative_to(places.runtime_folder()):
            places.make_runtime_folder()
        path.parent.mkdir(parents=True, exist_ok=True)
        lock = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, mode)  # NFS needs it writable
    except OSError as error:
        raise StateError(f"cannot lock {path}: {error.strerror}") from None
    try:
        while not _try_to_lock(lock, path):
            waiting()
            time.sleep(_RETRY_INTERVAL)
        try:
            yield lock
        finally:
            fcntl.flock(lock, fcntl.LOCK_UN)  # whatever a child has done with its copy
    finally:
        os.close(lock)


def _try_to_lock(lock: int, path: Path) -> bool:
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError as error:
        raise StateError(f"cannot lock {path}: {error.strerror}") from None
    return True


class Turns:
    """The locks of one state folder. Whatever changes a card has that card's."""

    def __init__(self, state_dir: Path) -> None:
        self._folder = state_dir / "locks"

    def path(self, name: str) -> Path:
        return self._folder / quote(name, safe=":")

    @contextmanager
    def at(self, name: str, waiting: Waiting = forever) -> Iterator[int]:
        with locked(self.path(name), waiting) as lock:
            yield lock

    def is_taken(self, name: str) -> bool:
        try:
            with self.at(name, at_once):
                return False
        except Taken:
            return True
