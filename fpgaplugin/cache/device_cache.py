"""The cache itself: triggers in, snapshots out."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from types import TracebackType
from typing import Self

from attrs import evolve, field, frozen

from fpgaplugin import drivers
from fpgaplugin.cache.diff import Diff, compare
from fpgaplugin.cache.offer import Hold, Inventory, Offer, Restrictions, make_offer, unproven_ports
from fpgaplugin.cache.policy import Policy
from fpgaplugin.cache.scanner import HUNG_AFTER, Scanner
from fpgaplugin.cache.sentry import Finding, Sentry
from fpgaplugin.cache.tracker import Tracker
from fpgaplugin.cache.uevents import Uevents
from fpgaplugin.drivers import Discovery
from fpgaplugin.folderwatch import FolderWatch
from fpgaplugin.hardware import Card, Fault
from fpgaplugin.tasks import Latest, Nudge, background, call_from_thread

log = logging.getLogger(__name__)

_POLLS_PER_RESYNC = 30
# How long the first snapshot waits for a slow card, which then arrives as a change.
_FIRST_PATIENCE = 0.2
# How long `scan` does, before it calls the card hung.
_SCAN_PATIENCE = 2.0


@frozen
class Snapshot:
    inventory: Inventory = field(factory=dict)
    offer: Offer = field(factory=Offer)
    #: When the event behind the latest change arrived, by ``time.monotonic``.
    caused_at: float = field(default=0.0, eq=False)


class Observer:
    """Override these to count what the cache does."""

    #: If so, it hears of each poll on the thread that polls, which saves waking the event loop.
    is_thread_safe = False

    def event(self, source: str) -> None:
        """Something prompted a look: ``uevent``, ``dev``, ``poll``, ``resync`` or ``overflow``."""

    def scanned(self, seconds: float, failed: bool) -> None:
        """A card was read in full."""


class DeviceCache:
    """A node's FPGAs, kept current for as long as its ``async with`` block lasts.

    Use it from one event loop, and enter it once. Times are in seconds.
    """

    def __init__(
        self,
        discovery: Discovery | None = None,
        policy: Policy | None = None,
        *,
        poll_interval: float = 1.0,
        hold_down: float = 5.0,
        observer: Observer | None = None,
    ) -> None:
        if not poll_interval > 0:
            raise ValueError(f"poll_interval must be above zero, not {poll_interval}")
        self._discovery = discovery or Discovery()
        self._policy = policy or Policy()
        self._poll_interval = poll_interval
        self._observer = Observer() if observer is None else observer
        self._restrictions = Restrictions()
        self._tracker = Tracker(time.monotonic, hold_down)
        self._latest = Latest(Snapshot())
        self._wake = Nudge()
        self._settled = asyncio.Event()
        self._rereaders: set[Nudge] = set()
        self._scanner: Scanner | None = None
        self._nodes: FolderWatch | None = None
        self._running: AbstractAsyncContextManager[None] | None = None

    async def __aenter__(self) -> Self:
        """Start, and return once the cards have been read."""
        if self._running:
            raise RuntimeError("a DeviceCache can be entered only once")
        self._running = self._run()
        await self._running.__aenter__()
        return self

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> bool | None:
        assert self._running
        return await self._running.__aexit__(kind, error, traceback)

    @property
    def discovery(self) -> Discovery:
        return self._discovery

    @property
    def policy(self) -> Policy:
        return self._policy

    @property
    def restrictions(self) -> Restrictions:
        return self._restrictions

    @property
    def snapshot(self) -> Snapshot:
        return self._latest.value

    def snapshots(self) -> AsyncIterator[Snapshot]:
        """Yield the snapshot now and after each change. A slow consumer skips to the newest."""
        return self._latest.follow()

    async def diffs(self) -> AsyncIterator[Diff]:
        """Yield all that is offered as added, then each change, merged for a slow consumer."""
        before = Offer()
        async for snapshot in self.snapshots():
            diff, before = compare(before, snapshot.offer), snapshot.offer
            if diff:
                yield diff

    def rescan(self) -> None:
        """Start reading every card again."""
        self._observer.event("resync")
        if self._scanner:
            self._scanner.poll(full=True)
            self._wake()

    def refresh(self, card_id: str) -> None:
        """Start reading one card again, as after programming it."""
        if self._scanner and self._scanner.hint(self._names(card_id), arrival=False):
            self._wake()

    async def reread(self, card_ids: Iterable[str]) -> None:
        """Read these cards again, and return once the snapshot has the result or they are hung."""
        names = []
        for card_id in card_ids:
            names += self._names(card_id)
            self.refresh(card_id)
        # A card whose events never stop is never done, but has been read many times by then.
        deadline = time.monotonic() + HUNG_AFTER + 1
        self._rereaders.add(progress := Nudge())
        try:
            while self._scanner and self._scanner.is_answering(names):
                if (left := deadline - time.monotonic()) <= 0:
                    break
                await progress.wait(left)
        finally:
            self._rereaders.remove(progress)

    @property
    def is_settled(self) -> bool:
        """Whether every card that was there at the start has been read, or is hung."""
        return self._settled.is_set()

    async def settle(self, patience: float | None = None) -> None:
        """Wait for that. With ``patience``, a first read counts as hung after so many seconds."""
        while self._scanner and not self.is_settled:
            if patience and self._scanner.give_up(time.monotonic() - patience):
                self._publish(drivers.join(self._tracker.cards()))
                self._wake()
            with suppress(TimeoutError):
                async with asyncio.timeout(0.1):
                    await self._settled.wait()

    def set_policy(self, policy: Policy) -> None:
        self._policy = policy
        self._publish()

    def set_discovery(self, discovery: Discovery) -> None:
        """Change the rules. The roots have to stay the same."""
        old, new = self._discovery, discovery
        if (old.sysfs_root, old.dev_root) != (new.sysfs_root, new.dev_root):
            raise ValueError("the sysfs and dev roots of a cache cannot change")
        self._discovery = new
        if self._scanner and new != old:
            self._scanner.discovery = new
            self.rescan()

    def set_holds(self, holds: Iterable[Hold]) -> None:
        self._restrict(evolve(self._restrictions, holds=frozenset(holds)))

    def set_cordons(self, cordons: Mapping[str, str]) -> None:
        """Make these cards Unhealthy; each address or serial maps to the operator's reason."""
        self._restrict(evolve(self._restrictions, cordons=dict(cordons)))

    def set_embargo(self, fault: Fault | None) -> None:
        """Make every device Unhealthy with this fault, or with None stop doing so."""
        if fault != self._restrictions.embargo:  # each grant comes by here
            self._restrict(evolve(self._restrictions, embargo=fault))

    def set_upkeep(self, faults: Mapping[str, Fault], cleaning: Mapping[str, Card]) -> None:
        """See :class:`Restrictions`."""
        self._restrict(evolve(self._restrictions, upkeep=faults, cleaning=cleaning))

    def _names(self, card_id: str) -> list[str]:
        """A port on a virtual function or a second chip is read apart from its card."""
        card = self.snapshot.inventory.get(card_id)
        return [card_id, *(port.name for port in card.ports)] if card else [card_id]

    def _restrict(self, restrictions: Restrictions) -> None:
        if restrictions != self._restrictions:
            self._restrictions = restrictions
            self._publish()

    def _publish(self, inventory: Inventory | None = None, caused_at: float | None = None) -> None:
        if inventory is None:
            inventory = self.snapshot.inventory
        else:
            busy = unproven_ports(self.snapshot.inventory, inventory, self._restrictions.unproven)
            self._restrictions = evolve(self._restrictions, unproven=busy)
        offer = make_offer(inventory, self._policy, self._restrictions)
        snapshot = Snapshot(inventory, offer, caused_at or time.monotonic())
        if snapshot != self.snapshot:
            self._latest.set(snapshot)

    @asynccontextmanager
    async def _run(self) -> AsyncIterator[None]:
        scanner = Scanner(self._discovery, self._tracker, self._wake, self._observer.scanned)
        # The triggers come first, so that nothing falls between the first read and the first event.
        uevents = Uevents(self._heard_uevent, self._lost_uevents)
        nodes = FolderWatch(
            self._discovery.dev_root,
            self._node_changed,
            closes=drivers.MANAGEMENT_NODE.fullmatch,  # whoever programmed a card has finished
            reads=True,
        )
        try:
            async with background() as tasks:
                tasks.start("uevents", uevents.run())
                tasks.start("dev watch", nodes.run())
                tasks.start("scanner", self._scan(scanner, nodes))
                tasks.start("poll", self._poll(scanner, uevents, nodes))
                await self._await_first_reads(_FIRST_PATIENCE)
                yield
        finally:
            self._scanner = None
            scanner.close()

    async def _await_first_reads(self, patience: float) -> None:
        """Wait for the first reads for as long as they keep finishing."""
        while not self._settled.is_set():
            before = self.snapshot
            try:
                async with asyncio.timeout(patience):
                    await self._settled.wait()
            except TimeoutError:
                if self.snapshot is before:
                    return

    async def _scan(self, scanner: Scanner, nodes: FolderWatch) -> None:
        self._scanner, self._nodes = scanner, nodes
        period = self._poll_interval * _POLLS_PER_RESYNC
        next_resync = time.monotonic() + period
        while True:
            if time.monotonic() >= next_resync:
                next_resync = time.monotonic() + period
                self._observer.event("resync")
                scanner.poll(full=True)
            if (caused_at := scanner.advance()) is not None:
                self._publish(drivers.join(self._tracker.cards()), caused_at)
            if not self._settled.is_set() and scanner.settled:
                self._settled.set()
            for progress in self._rereaders:
                progress()
            await self._wake.wait(min(next_resync, scanner.next_due) - time.monotonic())

    async def _poll(self, scanner: Scanner, uevents: Uevents, nodes: FolderWatch) -> None:
        loop = asyncio.get_running_loop()

        def is_deaf() -> bool:
            return not (uevents.active and nodes.active)

        def looks() -> Iterator[Finding]:
            if is_deaf():
                yield self.rescan
                return
            yield from scanner.looks()
            if self._observer.is_thread_safe:
                self._observer.event("poll")
            else:
                call_from_thread(loop, self._observer.event, "poll")

        def stand_in() -> None:
            if is_deaf():
                self.rescan()
            else:
                self._observer.event("poll")
                scanner.poll(full=False)
                self._wake()

        await Sentry(self._poll_interval, looks, stand_in).run()

    def _heard_uevent(self, subsystem: str, devpath: str) -> None:
        arrival = subsystem in drivers.SUBSYSTEMS
        if self._scanner and self._scanner.hint(devpath.split("/"), arrival=arrival):
            self._observer.event("uevent")
            self._wake()

    def _lost_uevents(self) -> None:
        log.debug("uevents were lost; reading every card again")
        self._observer.event("overflow")
        self.rescan()

    def _node_changed(self, name: str | None) -> None:
        if self._scanner is None:
            return
        if name is not None:
            self._observer.event("dev")
            self._scanner.hint([name], arrival=True)
            self._wake()
        elif self._nodes and self._nodes.active:  # otherwise every poll is a full one
            self.rescan()


async def scan(discovery: Discovery | None = None, policy: Policy | None = None) -> Snapshot:
    """Read every card once. One that takes over two seconds is reported as hung."""
    tracker, wake = Tracker(time.monotonic, hold_down=0), Nudge()
    scanner = Scanner(discovery or Discovery(), tracker, wake, Observer().scanned)
    try:
        while True:
            scanner.advance()
            scanner.give_up(time.monotonic() - _SCAN_PATIENCE)
            if scanner.settled:
                break
            await wake.wait(0.1)
    finally:
        scanner.close()
    inventory = drivers.join(tracker.cards())
    return Snapshot(inventory, make_offer(inventory, policy or Policy(), Restrictions()))
