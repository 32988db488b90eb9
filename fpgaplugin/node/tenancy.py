"""Keeps the leases current, stored and enforced, and answers what may be done in spite of them."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Callable, Collection, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

from attrs import evolve

from fpgaplugin.cache import DeviceCache, Fault, Hold, Inventory, Policy, Reason
from fpgaplugin.node import owners
from fpgaplugin.node.evidence import Evidence, Prepared, Testimony, Witness
from fpgaplugin.node.grant import AllocationError
from fpgaplugin.node.hearing import Hearing
from fpgaplugin.node.lease import Holder, Lease, Scheduler, Wait
from fpgaplugin.node.lease_keeper import LeaseKeeper
from fpgaplugin.node.lease_store import ENDED, LeaseStore
from fpgaplugin.node.leases import Leases
from fpgaplugin.node.reach import Reach, holds_of, is_blind
from fpgaplugin.tasks import Latest, Nudge, background, in_thread

log = logging.getLogger(__name__)

_EXPIRY_INTERVAL = 1.0
_OWNER_INTERVAL = 0.5
_SAVE_PATIENCE = 5.0
_UNHEARD = Fault(
    Reason.UNVERIFIED,
    "waiting for the kubelet's pod-resources API to say which devices are in use",
    cure="see whether the kubelet is running; to serve without its word, and so to leave held "
    "ports unguarded, set --pod-resources-socket=off",
)
_BLIND = Fault(
    Reason.UNVERIFIED,
    "the record of a lease cannot be read, so any card may be held; waiting for its pod to end",
    cure="end the pods that have FPGAs; if no card has been renumbered under them, run "
    "`fpgaplugin release CARD` instead",
)


class Tenancy:
    """``doubt`` is told the fault with which to withhold every device, and None when that ends."""

    def __init__(
        self,
        cache: DeviceCache,
        state_dir: Path | None,
        serving: Scheduler | None,
        witness: Witness | None,
        doubt: Callable[[Fault | None], None],
    ) -> None:
        self._cache, self._serving, self._doubt = cache, serving, doubt
        self._store = LeaseStore(state_dir) if state_dir else None
        self._reach: tuple[Inventory, Reach] | None = None
        self._followed: tuple[Inventory | None, Policy | None] = None, None
        #: The keys of the leases on other plugins' devices, for which a grant need not wait.
        self._strangers: frozenset[str] = frozenset()
        self._translated: dict[str, tuple[Lease, frozenset[Hold]]] = {}
        self._unprepared, self._owned = Nudge(), Nudge()
        self._was_answering: bool | None = None
        self.leases = Leases(time.monotonic)
        self.hearing = Hearing(witness, self.leases, heard=self.observe, awaited=self._is_awaited)
        self._keeper = LeaseKeeper(self._store, self.leases) if self._store else None
        #: What the cache is enforcing.
        self.holds: Latest[frozenset[Hold]] = Latest(frozenset())
        #: The leases that are in force on this node's cards.
        self.current: Latest[Sequence[Lease]] = Latest(())

    @asynccontextmanager
    async def running(self, evidence: Sequence[Evidence]) -> AsyncIterator[None]:
        if self._store:
            load = partial(self._store.load, self._serving or Scheduler.KUBELET)
            self.leases.restore(await in_thread(load), self._store.ended)
        if self._serving is Scheduler.KUBELET and self.hearing.witness is None:
            log.info("pod-resources-socket is off, so held ports are not guarded")
        async with self.hearing.running(), background() as tasks:
            for each in evidence:
                self.leases.observe(each)
            self._followed = self._cache.snapshot.inventory, self._cache.policy
            self._enforce()
            await self.hearing.catch_up()
            await self.end_departed()
            tasks.start("leases' owners", self._follow_owners())
            tasks.start("leases' ports", self._follow_cache())
            tasks.start("leases' expiry", self._expire())
            if self._keeper and self._serving:
                tasks.start("leases' records", self._keeper.run())
            yield

    @property
    def problems(self) -> list[str]:
        return [*self._store.problems.values()] if self._store else []

    def enforced(self) -> list[Lease]:
        if self.hearing.guarding:
            return [*self.leases]
        return [x for x in self.leases if x.scheduler is not Scheduler.KUBELET or x.claim_uid]

    def on_ports(self, keys: Collection[str]) -> list[Lease]:
        """The leases whose containers may have one of these ports open, or get it on a restart."""
        reach = self._current_reach()
        return [x for x in self.leases if is_blind(x) or not reach.of(x).isdisjoint(keys)]

    def taken_ports(self) -> frozenset[str]:
        """Those that a lease reaches, and those whose names the scheduler counts as taken."""
        reach = self._current_reach()
        return frozenset(key for x in self.enforced() for key in reach.of(x) | reach.by_id(x))

    def holders_by_port(self) -> Mapping[str, frozenset[Holder]]:
        leases = [lease for lease in self.enforced() if lease.holders]
        return self._current_reach().holders_by_port(leases) if leases else {}

    def follow_cache(self) -> None:
        """Tie leases to cards that have just appeared, before anybody is offered those."""
        inventory, policy = self._cache.snapshot.inventory, self._cache.policy
        if self._followed[0] is not inventory or self._followed[1] is not policy:
            self._followed = inventory, policy
            self._enforce()
            self.hearing.soon()

    def observe(self, evidence: Evidence) -> None:
        if isinstance(evidence, Testimony):
            self._report(evidence)
        if self.hearing.guarding or not isinstance(evidence, Testimony):
            self.leases.observe(evidence)
        if not isinstance(evidence, Testimony):
            self.hearing.soon()
            self._unprepared()
        if not self.hearing.guarding:
            self.leases.expire_unwitnessed()
        self._enforce()

    def begin(self, leases: Iterable[Lease]) -> list[Lease]:
        witness = self.hearing.witness
        kubelet = witness.kubelet if witness else None
        self.hearing.guarding |= kubelet is not None
        begun = [
            self.leases.begin(evolve(lease, kubelet=kubelet, granted=True))
            for lease in leases
            if self.hearing.guarding or lease.scheduler is not Scheduler.KUBELET
        ]
        self._enforce(granting=True)
        if any(lease.owner for lease in begun):
            self._owned()
        self.hearing.soon()
        return begun

    def end(self, leases: Iterable[Lease]) -> None:
        """On the word of an administrator, or of the command that had them."""
        for lease in leases:
            if lease.damaged and self.leases.is_confirmed(lease):
                self.leases.trust_name(lease)
            else:
                self.leases.end(lease)
        self._enforce()

    async def end_departed(self) -> None:
        """End the leases whose commands have ended, and the commands' and jobs' of another boot."""
        if not (owned := [lease for lease in self.leases if lease.owner]):
            return
        ended, survived = await in_thread(
            partial(owners.departed, owned, self._cache.discovery.dev_root)
        )
        for lease in survived:
            self.leases.keep_for(lease, Wait.SURVIVED)
        for lease in ended if self._serving else ():
            log.info("the lease of %s has ended", lease)
        if ended or any(lease.waiting is None for lease in survived):
            self.end(ended)

    async def save(self, changed: Iterable[Lease] | None = None) -> str | None:
        """Write the leases now. Return what is wrong, if these, or else all, are not stored."""
        try:
            async with asyncio.timeout(_SAVE_PATIENCE):
                saved = self._keeper is None or await self._keeper.flush()
        except TimeoutError:
            return "the state folder does not answer"
        problems = self._store.problems if self._store and not saved else {}
        keys = problems if changed is None else (*(lease.key for lease in changed), ENDED)
        return next((problems[key] for key in keys if key in problems), None)

    def require_stopped(self, wanted: Lease) -> None:
        """The kubelet hands a force-deleted pod's device on while that pod still runs."""
        assert wanted.name
        witness = self.hearing.witness
        # The pod that is being admitted has no cgroup yet, so it is never in its own way.
        pods = self.leases.pods_in_the_way(wanted, self._current_reach())
        if witness and pods and witness.running(pods):
            self.hearing.soon()
            raise AllocationError(
                f"cannot allocate {wanted.name.device_id}: the pod that had it was force-deleted "
                "and is still running; recreate the workload, which then waits for that pod"
            )

    def require_unclaimed(self, claim: Prepared) -> None:
        """The scheduler does the same with a force-deleted pod's claim."""
        for name in claim.exclusive:
            for lease in self.on_ports(self._current_reach().of(Lease(name=name))):
                if lease.name is None or not lease.name.is_claimed or lease.watching:
                    continue
                own = lease.name.claim in (name.claim, "") and lease.claim_uid in (claim.uid, None)
                if not own and not self.leases.is_over(lease):
                    raise AllocationError(
                        f"{name.device_id} is still in use by another claim; "
                        f"{lease.until or 'this pod starts once the pods of that claim have ended'}"
                    )

    def objection_to_programming(
        self, keys: Collection[str], is_own: Callable[[Lease], bool]
    ) -> str | None:
        """Why these ports must not go down, in words that can reach another tenant."""
        if self.hearing.in_doubt:
            return "the kubelet has yet to say which devices are in use"
        enforced = {lease.key for lease in self.enforced()}
        for lease in self.on_ports(keys):
            if lease.key not in enforced or self.leases.is_over(lease) or is_own(lease):
                continue
            if lease.name is None:
                return "a lease whose record cannot be read may be on it"
            if lease.name.is_claimed:
                return f"another claim has {lease.name.device_id}, on the same card"
            device = f"{lease.name.device_id} of {lease.name.resource}"
            return f"{lease.as_rival} has {device}, on the same card"
        return None

    def _current_reach(self) -> Reach:
        inventory = self._cache.snapshot.inventory
        if self._reach is None or self._reach[0] is not inventory:
            self._reach = inventory, Reach(inventory)
        return self._reach[1]

    def _is_awaited(self) -> bool:
        kept = Reason.HELD, Reason.STALE_PATH, Reason.UNVERIFIED
        faults = (device.masked or device.fault for device in self._cache.snapshot.offer.devices())
        return any(fault and fault.reason in kept for fault in faults)

    def _pin(self) -> None:
        if all(lease.ports for lease in self.leases):
            return
        reach = self._current_reach()
        self.leases.pin(reach)
        self._strangers = frozenset(x.key for x in self.leases if not (x.damaged or reach.of(x)))

    def _enforce(self, *, granting: bool = False) -> None:
        if not granting:
            self._pin()
        if self._cache.discovery.jtag:
            self.leases.note_cables(self._current_reach())
        leases = [x for x in self.enforced() if x.ports or x.key not in self._strangers]
        holds = self._holds_of(leases)
        doubt = (
            _UNHEARD if self.hearing.in_doubt else _BLIND if any(map(is_blind, leases)) else None
        )
        # In this order, no snapshot in between offers what either would keep back.
        if doubt:
            self._doubt(doubt)
        if holds != self.holds.value:
            self._cache.set_holds(holds)
            self.holds.set(holds)
        self._doubt(doubt)
        self.current.set(leases)
        if self._keeper:
            self._keeper.changed()

    def _holds_of(self, leases: Iterable[Lease]) -> frozenset[Hold]:
        """Those of a lease that has not changed are kept, since Allocate waits for this."""
        known, self._translated = self._translated, {}
        for lease in leases:
            was, holds = known.get(lease.key, (None, frozenset()))
            if was is not lease:
                holds = frozenset(holds_of(lease, self._serving))
            self._translated[lease.key] = lease, holds
        return frozenset[Hold]().union(*(holds for _, holds in self._translated.values()))

    def _report(self, said: Testimony) -> None:
        answering = said.answer is not None
        if self._serving and not answering and self._was_answering is not False:
            effect = "no lease ends" if self.hearing.guarding else "held ports are not guarded"
            log.warning("cannot tell which pods hold devices, so %s: %s", effect, said.problem)
        elif self._serving and answering and self._was_answering is False:
            log.info("the pod-resources API answers")
        self._was_answering = answering

    async def _follow_cache(self) -> None:
        async for _ in self._cache.snapshots():
            self.follow_cache()

    async def _follow_owners(self) -> None:
        while True:
            running = any(lease.owner and lease.owner.pid for lease in self.leases)
            await self._owned.wait(_OWNER_INTERVAL if running else None)
            await self.end_departed()

    async def _expire(self) -> None:
        while True:
            lingering = any(lease.claim_uid and not lease.prepared for lease in self.leases)
            await self._unprepared.wait(_EXPIRY_INTERVAL if lingering else None)
            if not self.hearing.guarding:
                self.leases.expire_unwitnessed()
                self._enforce()
