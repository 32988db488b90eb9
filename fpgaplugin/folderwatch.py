"""Reports changes in one folder, through whatever happens to the folder or to inotify."""

import asyncio
import logging
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from watchdog import events
from watchdog.observers.inotify import InotifyObserver

from fpgaplugin.files import identity
from fpgaplugin.tasks import Nudge, call_from_thread, in_thread

log = logging.getLogger(__name__)

# An unmounted or renamed folder sends no event, so its identity is checked this often.
_VERIFY_INTERVAL = 10.0
_RETRY_INTERVAL = 0.5
_STOP_PATIENCE = 1.0

_ENTRY_EVENTS: list[type[events.FileSystemEvent]] = [
    events.FileCreatedEvent,
    events.FileDeletedEvent,
    events.FileMovedEvent,
    events.DirCreatedEvent,
    events.DirDeletedEvent,
    events.DirMovedEvent,
    events.EventsLostEvent,
]


class FolderWatch(events.FileSystemEventHandler):
    """Calls ``changed(name)`` on the event loop when an entry comes or goes.

    ``changed(None)`` means that anything may have changed: the watch has just begun, events were
    lost, or there is no watch and this is the twice-a-second stand-in for one.
    A file whose name passes ``closes`` is also reported when it is closed after writing, or with
    ``reads`` after any use. A folder that ``may_hang``, as on a network mount, is only ever touched
    from threads.
    """

    def __init__(
        self,
        folder: Path,
        changed: Callable[[str | None], None],
        *,
        closes: Callable[[str], object] | None = None,
        reads: bool = False,
        may_hang: bool = False,
    ) -> None:
        self._may_hang = may_hang
        self._folder = folder
        self._changed = changed
        self._closes = closes
        self._wanted = [*_ENTRY_EVENTS]
        if closes:
            self._wanted.append(events.FileClosedEvent)
        if closes and reads:
            self._wanted.append(events.FileClosedNoWriteEvent)
        self._loop = asyncio.get_running_loop()
        self._gone = Nudge()
        self._observer = InotifyObserver()
        self.active = False
        self._path = ""
        self._identity: tuple[int, int] | None = None
        self._warned = self._deleted = False
        self._changing = threading.Lock()

    async def run(self) -> None:
        # One observer throughout: each that fails to start a watch keeps its inotify instance.
        self._observer.start()
        try:
            while True:
                deleted, self._deleted = self._deleted, False
                renew = partial(self._renew, deleted)
                if await in_thread(renew) if self._may_hang else renew():
                    self._changed(None)
                await self._gone.wait(_VERIFY_INTERVAL if self.active else _RETRY_INTERVAL)
        finally:
            self.active = False
            await self._stop()

    async def _stop(self) -> None:
        if not self._may_hang:
            self._close()
            return
        with suppress(TimeoutError):  # it has to wait for a watch that hangs as it starts
            async with asyncio.timeout(_STOP_PATIENCE):
                await in_thread(self._close)

    def _close(self) -> None:
        with self._changing:
            self._observer.stop()
            self._observer.join()
            self.active = False

    def _renew(self, deleted: bool) -> bool:
        """Return whether the folder has gone unwatched for a time."""
        # A new folder may get a deleted one's inode, so comparing identities would not notice.
        stale = deleted or self._identity != identity(self._folder)
        with self._changing:
            if self.active and not stale:
                return False
            self._observer.unschedule_all()
            self.active = False
            if self._observer.is_alive():
                self._start()
        return True

    def _start(self) -> None:
        self._identity = identity(self._folder)
        if self._identity is None:
            return
        self._path = os.path.realpath(self._folder)
        try:
            self._observer.schedule(self, self._path, event_filter=self._wanted)
        except OSError as error:
            if not self._warned and not isinstance(error, FileNotFoundError):
                self._warned = True
                log.warning("cannot watch %s (%s); polling it instead", self._folder, error)
        else:
            self.active = True

    def _folder_deleted(self) -> None:
        self._deleted, self.active = True, False
        self._gone()

    def dispatch(self, event: events.FileSystemEvent) -> None:
        """Runs on watchdog's thread."""
        if isinstance(event, events.EventsLostEvent):
            call_from_thread(self._loop, self._changed, None)
        elif event.src_path == self._path:
            call_from_thread(self._loop, self._folder_deleted)
        else:
            closed = isinstance(event, events.FileClosedEvent | events.FileClosedNoWriteEvent)
            for path in filter(None, (event.src_path, event.dest_path)):
                name = os.path.basename(os.fsdecode(path))
                if not closed or (self._closes and self._closes(name)):
                    call_from_thread(self._loop, self._changed, name)
