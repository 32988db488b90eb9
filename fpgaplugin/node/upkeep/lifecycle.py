"""Runs cleaning and recovery, and tells the cache what they keep back."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Callable, Collection, Iterable
from contextlib import suppress
from functools import partial

from attrs import evolve
from prometheus_client import CollectorRegistry

from fpgaplugin.cache import Device, Fault, Reason
from fpgaplugin.config.cleaning import Level
from fpgaplugin.drivers.operations import OperationError
from fpgaplugin.node.condition import Condition, Stage
from fpgaplugin.node.lease import Lease
from fpgaplugin.node.upkeep.cleaner import Cleaner
from fpgaplugin.node.upkeep.counters import Counters
from fpgaplugin.node.upkeep.grounds import Grounds
from fpgaplugin.node.upkeep.ledger import Clean, Occupant
from fpgaplugin.node.upkeep.recovery import Recovery
from fpgaplugin.state.records import StateError
from fpgaplugin.tasks import Background, Nudge, all_of, in_thread
from fpgaplugin.tenant import Notice, PodName

log = logging.getLogger(__name__)

_RETRY_INTERVAL = 1.0
_IDLE_INTERVAL = 60.0
_STARTING = Fault(
    Reason.UNVERIFIED, "waiting to note which cards are in use, so that they are not cleaned"
)


def _notice(device_id: str, mark: Clean, pods: tuple[PodName, ...]) -> Notice:
    how = "" if mark.done == mark.level.done else f" ({mark.done})"
    message = f"{device_id} was {mark.level.done} before this workload had it{how}"
    return Notice(pods=pods, reason=f"FPGA{mark.level.done.title()}", message=message)


class Lifecycle:
    """``doubt`` is told the fault with which to withhold every device, and None when that ends."""

    def __init__(
        self,
        grounds: Grounds,
        tasks: Background,
        registry: CollectorRegistry | None,
        doubt: Callable[[Fault | None], None],
    ) -> None:
        self._grounds, self._tasks, self._doubt = grounds, tasks, doubt
        self._cache, self._wake = grounds.cache, Nudge()
        self._followed: tuple[object, ...] = ()
        config, counters = grounds.config.value, Counters(registry)
        self.cleans = config.clean is not Level.NONE
        self._cleaner = Cleaner(grounds, counters, tasks, self._changed)
        self._recovery: Recovery | None = None
        if (config.recover or not grounds.serving) and config.state_dir:
            self._recovery = Recovery(grounds, counters, tasks, self._changed)

    async def start(self) -> None:
        """On return nothing is on offer that it should keep back."""
        with suppress(StateError):  # a daemon tries again, and says why
            await in_thread(self._load)
        if self._grounds.serving and (self.cleans or self._recovery):
            self._doubt(_STARTING)
            self._tasks.start("upkeep", self._run())
        self._enforce()

    def follow_cache(self) -> None:
        """Withhold a card that has just appeared, before anybody is offered it."""
        now = self._cache.snapshot.inventory, self._cache.policy, self._grounds.tenancy.holds.value
        if not self._followed or any(a is not b for a, b in zip(now, self._followed, strict=True)):
            self._followed = now
            self._enforce()

    def granted(self, leases: Iterable[Lease]) -> None:
        if self.cleans:
            self._cleaner.granted(leases)

    async def hand_over(
        self, leases: Collection[Lease], pods: tuple[PodName, ...], *, as_it_is: bool
    ) -> list[Notice]:
        """Return what to tell the pods of how their ports were cleaned."""
        if leases and not self._cleaner.ledger.is_open:
            raise OperationError(f"it may be dirty: {_STARTING.detail}")
        marks = await all_of(self._cleaner.hand_over(x, as_it_is=as_it_is) for x in leases)
        return [
            _notice(lease.name.device_id, mark, pods)
            for lease, mark in zip(leases, marks, strict=True)
            if mark and lease.name and not as_it_is
        ]

    async def clean(self, card_id: str, level: Level) -> str:
        if card_id in self._recovering():
            raise OperationError(f"{card_id} is being recovered at this moment")
        return await self._cleaner.clean_by_hand(card_id, level)

    async def retry(self, card_id: str) -> bool:
        if self._recovery is None:
            raise OperationError("recovery is off; it needs --recover and --state-dir")
        return await self._recovery.retry(card_id)

    def is_at_work_on(self, card_id: str) -> bool:
        """A step that has begun is finished, even on a card that has been cordoned since."""
        return card_id in (*self._cleaner.jobs, *self._recovering())

    def is_clean(self, device: Device) -> bool:
        return all(map(self._cleaner.dirt.cleaned, device.ports))

    def conditions(self) -> dict[str, Condition]:
        """By device key."""
        snapshot, found = self._cache.snapshot, {}
        for device in snapshot.offer.devices():
            cleaning = self._cleaner.condition(device)
            is_at_work = cleaning is not None and cleaning.stage is Stage.CLEANING
            card = snapshot.inventory[device.card]
            failing = self._recovery.condition(card) if self._recovery and not is_at_work else None
            plain = Stage.LEASED if self._grounds.leases_on(device.ports) else Stage.FREE
            if failing or cleaning or (device.resource and (self.cleans or self._recovery)):
                found[device.key] = failing or cleaning or Condition(plain)
        return found

    def given_up(self) -> dict[str, str]:
        """What was tried, by card ID, whether or not the card is still there."""
        cases = self._recovery.cases.values() if self._recovery else ()
        return {case.card: case.summary for case in cases if case.is_given_up}

    def _load(self) -> None:
        # A command must know of the marks even if it was not told that the daemon cleans.
        if self.cleans or not self._grounds.serving:
            self._cleaner.ledger.load()
        if self._recovery:
            self._recovery.load()

    def _cleaning(self) -> set[str]:
        """A card can come apart in its reset, and each part then looks as if it had failed."""
        cards = [job.card for job in self._cleaner.jobs.values()]
        cards += [mate for card in cards for mate in self._grounds.family(card)]
        return {address for card in cards for address in card.addresses}

    def _recovering(self) -> list[str]:
        patient = self._recovery.patient if self._recovery else None
        return [card.id for card in self._grounds.family(patient)] if patient else []

    def _changed(self) -> None:
        self._enforce()
        self._wake()

    def _enforce(self) -> None:
        faults = self._cleaner.faults() | (self._recovery.faults() if self._recovery else {})
        self._cache.set_upkeep(faults, self._cleaner.disguises())

    async def _open(self) -> None:
        """Those who hold cards when cleaning is first turned on keep what they have there."""
        grounds, ledger = self._grounds, self._cleaner.ledger
        while True:
            try:
                if grounds.config.value.state_dir is None:
                    raise StateError("cleaning and recovery need state-dir")
                await in_thread(self._load)
                if self.cleans and not ledger.is_open:
                    await self._cache.settle()
                    grounds.tenancy.follow_cache()
                    if doubt := grounds.doubt():
                        self._doubt(evolve(_STARTING, detail=f"{_STARTING.detail}; {doubt}"))
                    elif not grounds.tenancy.hearing.in_doubt:
                        leases = [lease for lease in grounds.tenancy.leases if not lease.watching]
                        occupants = {key: Occupant.of(x) for x in leases for key in x.ports}
                        await in_thread(partial(ledger.open, occupants))
                if ledger.is_open or not self.cleans:
                    return
            except StateError as error:
                cure = "make the state folder readable and writable"
                self._doubt(Fault(Reason.UNVERIFIED, f"it may be dirty: {error}", cure=cure))
            await asyncio.sleep(_RETRY_INTERVAL)

    async def _run(self) -> None:
        await self._open()
        self._enforce()
        self._doubt(None)
        tenancy = self._grounds.tenancy
        # A lease can end, and the kubelet can come back, with no change to any hold.
        answers = tenancy.hearing.latest.follow()
        for changes in (self._cache.snapshots(), tenancy.holds.follow(), answers):
            self._tasks.start("upkeep's prompts", self._wake_on(changes))
        self._tasks.start("upkeep's rules", self._follow_rules())
        await self._cache.settle()
        while True:
            times = [time.monotonic() + _IDLE_INTERVAL]
            if self.cleans:
                times.append(self._cleaner.review(self._recovering()))
            if self._recovery:
                times.append(self._recovery.review(self._cleaning()))
            self._enforce()
            await self._cleaner.ledger.save()
            if not self._cleaner.ledger.is_saved:
                times.append(time.monotonic() + _RETRY_INTERVAL)
            await self._wake.wait(min(times) - time.monotonic())

    async def _wake_on(self, changes: AsyncIterator[object]) -> None:
        async for _ in changes:
            self._wake()

    async def _follow_rules(self) -> None:
        async for _ in self._grounds.config.follow():
            self._cleaner.try_again()
            self._wake()
