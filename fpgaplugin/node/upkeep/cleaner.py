"""Cleans ports as soon as they are free, and stands at the gate when a tenant is about to start."""

import asyncio
import logging
import threading
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import nullcontext

from attrs import define, field, frozen

from fpgaplugin.cache import Card, Device, Fault, Reason
from fpgaplugin.config.cleaning import Level
from fpgaplugin.drivers.errand import Errand
from fpgaplugin.drivers.operations import InUse, OperationError
from fpgaplugin.node.cdi import is_fully_read
from fpgaplugin.node.condition import Condition, Stage
from fpgaplugin.node.lease import Lease, Scheduler
from fpgaplugin.node.upkeep.counters import Counters
from fpgaplugin.node.upkeep.dirt import Dirt
from fpgaplugin.node.upkeep.grounds import Grounds, slot_of
from fpgaplugin.node.upkeep.ledger import Clean, Dirty, Ledger, Occupant, least_of
from fpgaplugin.node.upkeep.routine import Plan, Routine, Unable, plan_for
from fpgaplugin.node.upkeep.tools import NotNow
from fpgaplugin.state.records import StateError
from fpgaplugin.tasks import Background

log = logging.getLogger(__name__)

#: In seconds: the first and the longest wait before another attempt.
RETRY_UNTOUCHED, RETRY_FAILED = (1.0, 30.0), (5.0, 600.0)
#: A card is offered through its own cleaning for so long, since a pod can wait that out.
OFFERED_FOR = 180.0


@define
class _Job:
    #: As it was before.
    card: Card
    plan: Plan
    by_hand: bool
    began: float = field(factory=time.monotonic)
    over: asyncio.Event = field(factory=asyncio.Event)
    outcome: str | OperationError = field(factory=lambda: OperationError("it was interrupted"))

    @property
    def is_brief(self) -> bool:
        return not self.by_hand and time.monotonic() < self.began + OFFERED_FOR

    async def result(self) -> str:
        await self.over.wait()
        if isinstance(self.outcome, OperationError):
            raise OperationError(f"{self.card.id} was not cleaned: {self.outcome}")
        return self.outcome


@frozen(kw_only=True)
class _Setback:
    problem: str
    #: Whether the card was worked on, so that to try again at once could do harm.
    is_failure: bool
    wait: float
    retry_at: float


class Cleaner:
    """``changed`` is called whenever the offer or the work to be done may have changed."""

    def __init__(
        self, grounds: Grounds, counters: Counters, tasks: Background, changed: Callable[[], None]
    ) -> None:
        self._grounds, self._counters, self._tasks = grounds, counters, tasks
        self._cache, self._config, self._changed = grounds.cache, grounds.config, changed
        self.ledger = Ledger(grounds.config.value.state_dir)
        self.dirt = Dirt(grounds, self.ledger)
        #: By card ID. A card has one at a time.
        self.jobs: dict[str, _Job] = {}
        self._setbacks: dict[str, _Setback] = {}
        self._renumbering = threading.Lock()

    def granted(self, leases: Iterable[Lease]) -> None:
        for lease in leases:
            self.dirt.unstarted.add(lease.number)
            for key in lease.ports if lease.scheduler is Scheduler.KUBELET else ():
                # The kubelet grants only to a new pod, which a name alone would not give away.
                if (last := self.ledger.occupant(key)) and not last.uid:
                    self.ledger.mark([key], Dirty(Occupant(namespace=last.namespace)))

    async def hand_over(self, lease: Lease, *, as_it_is: bool = False) -> Clean | None:
        """Return once the lease's ports are clean for its tenant, and marked as that tenant's.

        The result is how they were cleaned, if this is the first time. Raises OperationError.
        """
        while not as_it_is and (work := self._work_for(lease := self._current(lease))):
            job, is_ours = work
            await (job.result() if is_ours else job.over.wait())
        cleaned = [*filter(None, map(self.dirt.cleaned, sorted(lease.ports)))]
        self.dirt.unstarted.discard(lease.number)
        self.ledger.mark(lease.ports, Dirty(Occupant.of(lease)))
        self._changed()
        try:
            await self.ledger.save(lease.ports)
        except StateError as error:
            raise OperationError(f"it cannot be marked as dirty: {error}") from None
        return least_of(cleaned) if cleaned and len(cleaned) == len(lease.ports) else None

    async def clean_by_hand(self, card_id: str, level: Level) -> str:
        while job := self.jobs.get(card_id):
            await job.over.wait()
        card = self._cache.snapshot.inventory.get(card_id)
        if card is None or not card.ports:
            raise OperationError(f"{card_id} has no port to clean")
        plan = plan_for(card, [port.key for port in card.ports], level, self._config.value)
        if objection := self._objection(card, plan, by_hand=True):
            raise OperationError(f"{card.id} was left as it is, since {objection}")
        return await self._start(card, plan, by_hand=True).result()

    def review(self, busy: Collection[str]) -> float:
        """Start what is due, on any but the ``busy`` cards. Return when to be called again."""
        now = time.monotonic()
        self.dirt.unstarted &= {lease.number for lease in self._grounds.tenancy.leases}
        self._notice_departures()
        for card, device in self._offered():
            dirty = self.dirt.in_the_way(card, device.ports, None)
            setback = self._setback(device.ports)
            if card.id in (*self.jobs, *busy) or (setback and setback.retry_at > now):
                continue
            if all(map(self.dirt.can_wait, dirty)) or self._grounds.leases_on(device.ports):
                continue
            plan = plan_for(card, dirty, self._config.value.clean, self._config.value)
            if not (self._objection(card, plan) or self._grounds.trouble(card.id, plan.keys)):
                self._start(card, plan)
        times = [each.retry_at for each in self._setbacks.values()]
        times += (job.began + OFFERED_FOR for job in self.jobs.values())
        return min((at for at in times if at > now), default=float("inf"))

    def try_again(self) -> None:
        """The config has changed, and may have the cure."""
        self._setbacks = {
            key: _Setback(problem=each.problem, is_failure=False, wait=0, retry_at=0)
            for key, each in self._setbacks.items()
        }

    def disguises(self) -> dict[str, Card]:
        """The cards that are offered as they were, so that their cleaning turns no pod away."""
        return {card_id: job.card for card_id, job in self.jobs.items() if job.is_brief}

    def faults(self) -> dict[str, Fault]:
        """Why ports are withheld, by key. One that a pod need only wait for is not."""
        found = {
            key: Fault(Reason.CLEANING, "it is being cleaned")
            for job in self.jobs.values()
            for key in (() if job.is_brief else self.dirt.disturbed(job.card, job.plan))
        }
        for card, device in self._offered() if self.ledger.is_open else ():
            if fault := self._why_withheld(card, device):
                found = dict.fromkeys(device.ports, fault) | found
        return found

    def condition(self, device: Device) -> Condition | None:
        """None if there is nothing to say, beyond whether it is leased."""
        job = self.jobs.get(device.card)
        if job and not job.plan.keys.isdisjoint(device.ports):
            return Condition(Stage.CLEANING)
        if not (self.ledger.is_open and device.ports and device.resource):
            return None
        if all(map(self.dirt.is_occupied, device.ports)):
            return None
        card = self._cache.snapshot.inventory[device.card]
        if self.dirt.in_the_way(card, device.ports, None):
            fault = self._why_withheld(card, device)
            return Condition(Stage.DIRTY, detail=fault.detail if fault else None)
        least = least_of(filter(None, map(self.dirt.cleaned, device.ports)))
        stage = Stage.LEASED if self._grounds.leases_on(device.ports) else Stage.FREE
        return Condition(stage, least.level.done, least.done)

    def _offered(self) -> Iterator[tuple[Card, Device]]:
        snapshot = self._cache.snapshot
        for resource in snapshot.offer.resources.values():
            yield from ((snapshot.inventory[d.card], d) for d in resource.devices.values())

    def _absent(self, kind: type[Clean] | type[Dirty]) -> set[str]:
        cards = self._cache.snapshot.inventory.values()
        return self.ledger.ports(kind) - {port.key for card in cards for port in card.ports}

    def _notice_departures(self) -> None:
        # A card that has been away may have been anybody's, or may be another.
        if is_fully_read(self._cache):
            self.ledger.mark(self._absent(Clean), None)
        # What a tenant left through a port that has gone is still in the memory of the others.
        if self._config.value.clean is Level.WIPE:
            slots = set(map(slot_of, self._absent(Dirty)))
            self.ledger.mark([k for k in self.ledger.ports(Clean) if slot_of(k) in slots], Dirty())

    def _why_withheld(self, card: Card, device: Device) -> Fault | None:
        dirty = self.dirt.in_the_way(card, device.ports, None)
        if not dirty or all(map(self.dirt.is_occupied, device.ports)):
            return None
        if setback := self._setback(dirty):
            return Fault(Reason.DIRTY, setback.problem)
        plan = plan_for(card, dirty, self._config.value.clean, self._config.value)
        disturbed = self.dirt.disturbed(card, plan)
        own = self._grounds.leases_on(device.ports)
        if not own and (holder := self.dirt.holder(card, plan)):
            return Fault(Reason.DIRTY, holder, cure="wait for that workload to end")
        if disturbed != set(device.ports) and (aside := self._grounds.set_aside(card, disturbed)):
            return Fault(Reason.DIRTY, f"it cannot be cleaned while {aside}")
        if not own and any(self.ledger[key] is None for key in dirty):
            why = filter(
                None, ("it has yet to be cleaned for the first time", self._grounds.doubt())
            )
            return Fault(Reason.CLEANING, ", and ".join(why))
        return None

    def _setback(self, keys: Collection[str]) -> _Setback | None:
        return next(filter(None, map(self._setbacks.get, keys)), None)

    def _current(self, lease: Lease) -> Lease:
        """It may have learnt its holder's name, or have ended, while its tenant waited."""
        now = self._grounds.tenancy.leases.named(lease.name) if lease.name else None
        if now is None or now.number != lease.number:
            raise OperationError("it has changed hands meanwhile")
        if not now.ports:
            raise OperationError("its card is not on this node; recreate the workload")
        return now

    def _work_for(self, lease: Lease) -> tuple[_Job, bool] | None:
        """The next cleaning to wait for, and whether it was begun for this lease."""
        if all(self.dirt.is_own(key, lease) for key in lease.ports):
            return None
        self._notice_departures()
        # Once it had begun on one port of a card, it could be in the way of another's cleaning.
        waiting = lease, *self.dirt.of_its_tenant(lease)
        self.dirt.unstarted.update(each.number for each in waiting)
        wanted = {key for each in waiting for key in each.ports}
        for job in self.jobs.values():
            if not lease.ports.isdisjoint(self._grounds.reach(job.card)):
                return job, False
        cards = self._cache.snapshot.inventory.values()
        ours = [(card, [p.key for p in card.ports if p.key in lease.ports]) for card in cards]
        if lease.ports != {key for _, keys in ours for key in keys}:
            raise OperationError("its card has gone; recreate the workload")
        for card in (card for card, keys in ours if keys):
            keys = [port.key for port in card.ports if port.key in wanted]
            if dirty := self.dirt.in_the_way(card, keys, lease):
                plan = plan_for(card, dirty, self._config.value.clean, self._config.value)
                self._require_cleanable(card, plan)
                return self._start(card, plan), True
        return None

    def _require_cleanable(self, card: Card, plan: Plan) -> None:
        setback, trouble = self._setback(plan.keys), self._grounds.trouble(card.id, plan.keys)
        why = self._objection(card, plan) or (trouble and f"it is not well ({trouble})")
        if not why and setback and setback.is_failure and setback.retry_at > time.monotonic():
            why = setback.problem
        if why:
            raise OperationError(f"{card.id} is dirty, and cannot be cleaned yet: {why}")

    def _objection(self, card: Card, plan: Plan, *, by_hand: bool = False) -> str | None:
        aside = None if by_hand else self._grounds.set_aside(card, self.dirt.disturbed(card, plan))
        return self._grounds.doubt() or self.dirt.holder(card, plan) or aside

    def _start(self, card: Card, plan: Plan, *, by_hand: bool = False) -> _Job:
        job = self.jobs[card.id] = _Job(card, plan, by_hand)
        self._changed()
        self._tasks.start(f"cleaning of {card.id}", self._carry_out(job))
        return job

    async def _carry_out(self, job: _Job) -> None:
        card, plan = job.card, job.plan
        try:
            job.outcome = await self._run(job)
        except OperationError as error:
            job.outcome = error
            self._set_back(job, error)
        else:
            seconds = time.monotonic() - job.began
            log.info("cleaned %s in %.1f s: %s", _name(job), seconds, job.outcome)
            self._counters.cleaned(plan.level, seconds)
            self._setbacks = {k: each for k, each in self._setbacks.items() if k not in plan.keys}
            if self._grounds.serving:  # a command cannot know what a daemon has done meanwhile
                untaken = (key for key in plan.keys if self.ledger.occupant(key) is None)
                self.ledger.mark(untaken, Clean(plan.level, job.outcome))
                if plan.level is Level.WIPE:  # of the data of the ports that it has lost, too
                    slots = set(map(slot_of, plan.keys))
                    self.ledger.mark([k for k in self._absent(Dirty) if slot_of(k) in slots], None)
        finally:
            del self.jobs[card.id]
            job.over.set()
            self._changed()

    async def _run(self, job: _Job) -> str:
        card, plan, grounds, errand = job.card, job.plan, self._grounds, Errand()

        async def confirm() -> None:
            if objection := self._objection(card, plan, by_hand=job.by_hand):
                raise NotNow(objection)
            # One that has never been cleaned stays unmarked, and so withheld.
            self.ledger.mark((key for key in plan.keys if self.ledger[key]), Dirty())
            try:
                await self.ledger.save(plan.keys)
            except StateError as error:
                raise NotNow(str(error)) from None
            if objection := self._objection(card, plan, by_hand=job.by_hand):
                raise NotNow(objection)

        programmer = grounds.programmer
        routine = Routine(
            plan=plan,
            card=card,
            tools=grounds.tools(plan.rule),
            programming=(programmer.store, programmer.loader) if programmer else None,
            confirm=errand.on_loop(confirm),
            until_well=errand.on_loop(lambda: grounds.until_well(card.id, plan.keys)),
            waiting=errand.waiting,
            renumbering=self._renumbering if self._config.value.grants_paths else nullcontext(),
        )
        return await errand.run_contained(routine.carry_out)

    def _set_back(self, job: _Job, error: OperationError) -> None:
        is_failure = not isinstance(error, NotNow | InUse | Unable)
        first, longest = RETRY_FAILED if is_failure else RETRY_UNTOUCHED
        problem = f"its cleaning failed: {error}" if is_failure else str(error)
        earlier = self._setback(job.plan.keys)
        if is_failure:
            self._counters.failed_to_clean()
        if is_failure or earlier is None or earlier.problem != problem:
            log.warning("%s is not clean: %s", _name(job), problem)
        wait = min(max(first, 2 * earlier.wait if earlier else 0), longest)
        at = time.monotonic() + wait
        setback = _Setback(problem=problem, is_failure=is_failure, wait=wait, retry_at=at)
        # What stopped a person's command at another level says nothing of our own cleanings.
        if not job.by_hand:
            self._setbacks |= dict.fromkeys(job.plan.keys, setback)


def _name(job: _Job) -> str:
    ports = [port.name for port in job.card.ports if port.key in job.plan.keys]
    return job.card.id if len(ports) == len(job.card.ports) else ", ".join(ports)
