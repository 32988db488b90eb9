"""One process at a time keeps a state folder's leases, so that two can never both grant."""

import asyncio
import fcntl
import logging
import os
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path

from fpgaplugin.files import identity
from fpgaplugin.tasks import background, in_thread

log = logging.getLogger(__name__)

_RETRY_INTERVAL = 0.1
_VERIFY_INTERVAL = 5.0


class LockLost(Exception):
    pass


class FolderLock:
    """The folder itself is locked, which works on a disk that is full or read-only.

    The kernel lifts the lock when the process ends, however it ends.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._handle: int | None = None

    async def try_to_take(self) -> bool:
        """False only if another process has it."""
        return await in_thread(self._take)

    async def keep(self) -> None:
        """Move the lock to a folder that replaces this one. Raises LockLost."""
        while await self.try_to_take():  # noqa: ASYNC110
            await asyncio.sleep(_VERIFY_INTERVAL)
        raise LockLost(f"{self._folder} was replaced, and another fpgaplugin has the new one")

    async def outwait_rival(self) -> None:
        """Take the lock once its holder has gone."""
        look = partial(identity, self._folder)
        before = await in_thread(look)
        while not await self.try_to_take():  # noqa: ASYNC110
            await asyncio.sleep(_RETRY_INTERVAL)
        if await in_thread(look) != before:
            # The rival may live on with the old folder, until it next looks and sees us.
            await asyncio.sleep(2 * _VERIFY_INTERVAL)

    def release(self) -> None:
        if self._handle is not None:
            handle, self._handle = self._handle, None
            os.close(handle)

    def _take(self) -> bool:
        with suppress(OSError):
            if self._handle and os.path.samestat(os.fstat(self._handle), self._folder.stat()):
                return True
        with suppress(OSError):
            self._folder.mkdir(parents=True, exist_ok=True)
        try:
            handle = os.open(self._folder, os.O_RDONLY | os.O_NONBLOCK)
        except OSError:  # nobody can keep anything there, and that is reported elsewhere
            return True
        try:
            fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            os.close(handle)
            return not isinstance(error, BlockingIOError)
        self.release()
        self._handle = handle
        return True


@asynccontextmanager
async def keeping(folder: Path | None, waiting: Callable[[], None]) -> AsyncIterator[None]:
    """Have the folder's lock for the block. ``waiting`` is called if another has it first."""
    if folder is None:
        yield
        return
    lock = FolderLock(folder)
    try:
        if not await lock.try_to_take():
            log.warning("another fpgaplugin has the state folder %s; standing by", folder)
            waiting()
            await lock.outwait_rival()
        async with background() as tasks:
            tasks.start("state folder's lock", lock.keep())
            yield
    finally:
        lock.release()
