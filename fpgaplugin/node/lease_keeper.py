"""Writes the leases to the state folder, without ever holding up a grant."""

import asyncio
import logging
from contextlib import suppress
from functools import partial

from fpgaplugin.node.lease import Lease, Scheduler
from fpgaplugin.node.lease_store import LeaseStore
from fpgaplugin.node.leases import Leases
from fpgaplugin.tasks import Nudge, in_thread

log = logging.getLogger(__name__)

_RETRY_INTERVAL = 10.0
# A disk that hangs must not keep the daemon from exiting.
_LAST_CHANCE = 1.5


def _is_worth_a_record(lease: Lease) -> bool:
    """One with no ports is another plugin's, as far as is known."""
    return lease.damaged or (bool(lease.ports) and lease.scheduler is not Scheduler.COMMAND)


class LeaseKeeper:
    def __init__(self, store: LeaseStore, leases: Leases) -> None:
        self._store, self._leases = store, leases
        self._writing: asyncio.Task[None] | None = None
        self._reported: set[str] = set()
        self.changed = Nudge()

    async def run(self) -> None:
        try:
            while True:
                await self.flush()
                await self.changed.wait(_RETRY_INTERVAL if self._store.problems else None)
        finally:
            with suppress(TimeoutError):
                async with asyncio.timeout(_LAST_CHANCE):
                    await self.flush()

    async def flush(self) -> bool:
        """Write the leases as they are now, and return whether that has worked."""
        while self._writing and not self._writing.done():
            await asyncio.shield(self._writing)
        leases, ended = [*filter(_is_worth_a_record, self._leases)], self._leases.ended
        if self._store.is_behind(leases, ended):
            write = partial(self._store.save, leases, ended)
            self._writing = asyncio.create_task(in_thread(write), name="write leases")
            await asyncio.shield(self._writing)
        for problem in set(self._store.problems.values()) - self._reported:
            log.error("state folder: %s", problem)
        self._reported = set(self._store.problems.values())
        return not self._store.is_behind(leases, ended)
