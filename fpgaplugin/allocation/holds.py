"""Keeps the ledger of holds current, and the cache told of it."""

import asyncio
import logging
import os
import time
from collections.abc import Callable
from pathlib import Path

from fpgaplugin.allocation.grant import Grant
from fpgaplugin.allocation.hold_store import HoldStore
from fpgaplugin.allocation.ledger import Answer, Entry, Ledger
from fpgaplugin.allocation.pod_resources import PodResources, PodResourcesError
from fpgaplugin.cache import DeviceCache, Hold
from fpgaplugin.state.records import StateError
from fpgaplugin.tasks import Latest, Nudge, background

log = logging.getLogger(__name__)

# The API has no watch. It is asked this often while a hold is in doubt, and then ever less often.
_EAGER_INTERVAL = 1.0
_HELD_INTERVAL = 5.0
# With nothing held there is little to learn, since a new hold begins with a grant of ours.
_IDLE_INTERVAL = 60.0
# A burst of changes or grants costs the kubelet one question.
_MINIMUM_INTERVAL = 0.1
# A kubelet that hangs cannot be waited for.
_CATCH_UP_TIMEOUT = 1.0


class Holds:
    """Without the pod-resources API no hold could ever be seen to end, so none is enforced."""

    def __init__(
        self, cache: DeviceCache, socket: Path | None, state_dir: Path | None, *, cdi: bool
    ) -> None:
        self._cache = cache
        self._api = PodResources(socket) if socket else None
        self._store = HoldStore(state_dir) if state_dir else None
        self._wake = Nudge()
        #: Whether the latest question was answered; None before the first, and if the API is off.
        self.answering: bool | None = None
        self.store_problem: str | None = None
        self.ledger = Ledger(time.monotonic, cdi=cdi, holds=self._load())
        # Stored holds show that the API was in use, so a missing socket is a kubelet that is down.
        self._enforcing = socket is not None and (
            os.path.exists(socket) or (bool(self.ledger.holds) and os.path.isdir(socket.parent))
        )
        self._catching_up = asyncio.Lock()
        self._asked_at = self._caught_up_at = 0.0
        #: The holds that are enforced.
        self.current: Latest[frozenset[Hold]] = Latest(frozenset())

    def granted(self, resource: str, grant: Grant) -> None:
        if self._api:
            self.ledger.granted(resource, grant)
            self._enforce()
            self._wake()

    def freshen(self) -> None:
        """Somebody is looking, so ask soon if the last answer is old."""
        if time.monotonic() > self._asked_at + _HELD_INTERVAL:
            self._wake()

    def objection_to_programming(self, keys: set[str], ours: Callable[[Entry], bool]) -> str | None:
        """Why these ports must not go down, if any hold on them is not the caller's own."""
        inventory = self._cache.snapshot.inventory
        for entry in self.ledger.disturbed(inventory, keys) if self._enforcing else ():
            if not ours(entry):
                return (
                    f"it was left as it is, since another pod has {entry.hold.device_id} "
                    f"of {entry.hold.resource}, on the same card"
                )
        return None

    async def ask(self, timeout: float = 2.0) -> Answer:
        """Ask the kubelet now, and take its answer in. Raises PodResourcesError."""
        if self._api is None:
            raise PodResourcesError("pod-resources-socket is off")
        self._asked_at = time.monotonic()
        try:
            answer = await self._api.ask(timeout)
        except PodResourcesError as error:
            if self.answering is not False:
                effect = "no hold ends" if self._enforcing else "held ports are not guarded"
                log.warning("cannot tell which pods hold devices, so %s: %s", effect, error)
            self.answering = False
            if self._enforcing:
                self.ledger.failed()
            else:
                self.ledger.answered({})  # lets our own grants run out
            raise
        else:
            if self.answering is False:
                log.info("the pod-resources API answers")
            self.answering = self._enforcing = True
            self.ledger.answered(answer)
            return answer
        finally:
            self._enforce()

    async def refresh(self, timeout: float = 2.0) -> bool:
        """Like :meth:`ask`, for callers that need only the ledger. Return whether it answered."""
        try:
            await self.ask(timeout)
        except PodResourcesError:
            return False
        return True

    async def catch_up(self) -> None:
        """Call this before registering: a kubelet that was down may know of other holds."""
        called_at = time.monotonic()
        async with self._catching_up:  # every resource calls at once, and one question serves all
            if not self.answering and self._caught_up_at < called_at:
                await self.refresh(_CATCH_UP_TIMEOUT)
                self._caught_up_at = time.monotonic()

    async def run(self) -> None:
        if self._api is None:
            log.info("pod-resources-socket is off, so held ports are not guarded")
            return
        try:
            async with background() as tasks:
                tasks.start("pin holds", self._follow_cache())
                pause = _EAGER_INTERVAL
                while True:
                    await self._save()
                    await self._wake.wait(pause)
                    await self._save()
                    await asyncio.sleep(_MINIMUM_INTERVAL)
                    await self.refresh()
                    pause = min(2 * pause, self._longest_pause())
        finally:
            await self._api.close()

    def _longest_pause(self) -> float:
        if not self._enforcing:
            return _HELD_INTERVAL  # looking for a socket that is not there costs next to nothing
        if self.ledger.releasing or not self.answering:
            return _EAGER_INTERVAL
        return _HELD_INTERVAL if any(hold.ports for hold in self.current.value) else _IDLE_INTERVAL

    async def _follow_cache(self) -> None:
        inventory = self._cache.snapshot.inventory
        async for snapshot in self._cache.snapshots():
            if snapshot.inventory is not inventory:
                inventory = snapshot.inventory
                self._enforce()
                self._wake()

    def _enforce(self) -> None:
        if self._enforcing:
            self.ledger.pin(self._cache.snapshot.inventory)
            if (holds := self.ledger.holds) != self.current.value:
                self._cache.set_holds(holds)
                self.current.set(holds)

    def _load(self) -> set[Hold]:
        if self._store is None:
            return set()
        try:
            holds = self._store.load()
        except StateError as error:
            self._report(str(error))
            return set()
        for problem in self._store.unreadable:
            log.warning("state folder: %s", problem)
        return holds

    async def _save(self) -> None:
        ours = {hold for hold in self.ledger.holds if hold.ports}
        if self._store and ours != self._store.saved:
            try:
                await asyncio.to_thread(self._store.save, ours)
            except StateError as error:
                self._report(str(error))
            else:
                self.store_problem = None

    def _report(self, problem: str) -> None:
        if self.store_problem is None:
            log.error("state folder: %s", problem)
        self.store_problem = problem
