"""Takes failed cards up the ladder, one card at a time, and gives up on those that stay failed."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Collection
from functools import partial

from attrs import evolve

from fpgaplugin.cache import Card, Fault, Reason
from fpgaplugin.drivers.errand import Errand
from fpgaplugin.drivers.operations import OperationError
from fpgaplugin.hardware import Kind
from fpgaplugin.node.condition import Condition, Stage
from fpgaplugin.node.upkeep.cases import Case, Cases
from fpgaplugin.node.upkeep.counters import RUNGS, Counters
from fpgaplugin.node.upkeep.grounds import Grounds, faults_of
from fpgaplugin.node.upkeep.ladder import Attempt
from fpgaplugin.node.upkeep.tools import NotNow, rule_for
from fpgaplugin.state.records import StateError
from fpgaplugin.state.turns import Turns
from fpgaplugin.tasks import Background, in_thread

log = logging.getLogger(__name__)

#: Steps in all, until the card has stayed well for :data:`FORGIVEN_AFTER` seconds.
MOST_STEPS, FORGIVEN_AFTER = 12, 3600.0
#: In seconds, beyond a command's own limit. A write to sysfs cannot be interrupted.
STEP_LIMIT = 180.0
_MOST_DOUBLINGS = 4
# In hold-downs. A driver that has just been bound takes a card for well until it first looks, which
# XRT does every 5 s.
_PROBATION = 2
# What a driver that has let go of the card looks like.
_UNBOUND = Reason.INCOMPLETE, Reason.NOT_READY

_Work = Callable[[], Awaitable[None]]
_Turn = tuple[float, _Work]


def failure_of(card: Card) -> Fault | None:
    """A fault that a step might cure. Heat is never one, and may be the cause of the others."""
    faults = [fault for fault in faults_of(card) if not fault.is_routine]
    if any(fault.reason is Reason.OVERHEATED for fault in faults):
        return None
    return next((f for f in faults if f.reason.kind is Kind.FAILED or f.reason in _UNBOUND), None)


class Recovery:
    """Needs a state folder. ``changed`` is called whenever the offer may have to change."""

    def __init__(
        self, grounds: Grounds, counters: Counters, tasks: Background, changed: Callable[[], None]
    ) -> None:
        assert grounds.config.value.state_dir
        self._grounds, self._counters, self._tasks = grounds, counters, tasks
        self._cache, self._changed = grounds.cache, changed
        self._store = Cases(grounds.config.value.state_dir)
        self._turns = Turns(grounds.config.value.state_dir)
        self.cases: dict[str, Case] = {}
        #: When each card was first seen to be failed, or well, or was last worked on.
        self._failed_at: dict[str, float] = {}
        self._well_at: dict[str, float] = {}
        #: Why each card is left alone although its turn has come.
        self._obstacles: dict[str, str] = {}
        self._is_working = False
        #: The card that is being worked on, as it was before.
        self.patient: Card | None = None

    def load(self) -> None:
        """It blocks. Raises StateError."""
        self.cases = self._store.load()

    def review(self, busy: Collection[str]) -> float:
        """Start what is due, on any but the ``busy`` cards. Return when to be called again."""
        inventory, now = self._cache.snapshot.inventory, time.monotonic()
        # Or one that comes back would be overdue while its driver is still taking it.
        for gone in self._failed_at.keys() - inventory.keys() - self.cases.keys():
            del self._failed_at[gone]
            self._obstacles.pop(gone, None)
        if self._is_working or not self._cache.is_settled:
            return float("inf")
        turns = [self._turn_of(card, now) for card in inventory.values() if card.id not in busy]
        for case in self.cases.values():
            if case.undo:  # first, since the card may be off the bus
                turns.insert(0, (0.0, partial(self._finish, case)))
            elif not any(case.card in card.addresses for card in inventory.values()):
                turns.append(self._turn_of_absent(case, now))
            elif not any(map(case.is_of, inventory.values())):  # another has taken its slot
                turns.append((0.0, partial(self._close, case)))
        due, work = min(filter(None, turns), key=lambda turn: turn[0], default=(float("inf"), None))
        if work is None or due > now:
            return due
        self._is_working = True
        self._tasks.start("recovery", self._work(work))
        return float("inf")

    async def retry(self, name: str) -> bool:
        """Forget what has been tried on a card. Return False if nothing has."""
        card = self._cache.snapshot.inventory.get(name)
        names = card.addresses if card else (name,)
        if self.patient and self.patient.id in names:
            raise OperationError(f"{name} is being recovered at this moment")
        cases = [case for case in self.cases.values() if case.card in names]
        for case in cases:
            await self._close(case)
        self._changed()
        return bool(cases)

    def faults(self) -> dict[str, Fault]:
        """By card ID."""
        found = {}
        for card in self._cache.snapshot.inventory.values() if self.cases else ():
            if (case := self._case_of(card)) and case.is_given_up:
                found[card.id] = Fault(Reason.GIVEN_UP, f"it was {case.summary}")
            elif case and case.rung and not any(faults_of(card)):
                found[card.id] = Fault(Reason.RECOVERING, "it has yet to stay well", cure="wait")
        if self.patient:
            fault = Fault(Reason.RECOVERING, "it is being recovered", cure="wait")
            found |= {card.id: fault for card in self._grounds.family(self.patient)}
        return found

    def condition(self, card: Card) -> Condition | None:
        case, failure = self._case_of(card), failure_of(card)
        if case and case.is_given_up:
            return Condition(Stage.GIVEN_UP, detail=case.summary)
        obstacle = (self._objection(card) or self._obstacles.get(card.id)) if failure else None
        is_patient = self.patient and self.patient.id in card.addresses and not obstacle
        if is_patient or (case and case.rung):
            return Condition(Stage.RECOVERING, detail=obstacle or (case.summary if case else None))
        return Condition(Stage.FAILED, detail=obstacle) if failure else None

    def _case_of(self, card: Card) -> Case | None:
        return next((case for case in self.cases.values() if case.is_of(card)), None)

    def _wait_before(self, case: Case | None) -> float:
        steps = min(len(case.tried), _MOST_DOUBLINGS) if case else 0
        return self._grounds.config.value.recover_after * (1 << steps)

    def _turn_of(self, card: Card, now: float) -> _Turn | None:
        """When something is next to be done about this card, and what."""
        case, failure = self._case_of(card), failure_of(card)
        if case and case.is_given_up:
            return None
        if not any(faults_of(card)):
            self._failed_at.pop(card.id, None)
            self._obstacles.pop(card.id, None)
            since = self._well_at.setdefault(card.id, now) if case else now
            if case and case.rung:
                probation = _PROBATION * self._grounds.config.value.hold_down
                return since + probation, partial(self._recovered, card, case)
            return (since + FORGIVEN_AFTER, partial(self._close, case)) if case else None
        self._well_at.pop(card.id, None)
        if failure is None:  # it is hot, or its driver is at work on it
            return None
        due = self._failed_at.setdefault(card.id, now) + self._wait_before(case)
        case = case or Case(card=card.id, serial=card.serial)
        case = case if case.rung else evolve(case, fault=str(failure))
        if case.rung == len(RUNGS) or len(case.tried) >= MOST_STEPS:
            return due, partial(self._give_up, case)
        return None if self._objection(card) else (due, partial(self._attempt, card, case))

    def _turn_of_absent(self, case: Case, now: float) -> _Turn | None:
        if case.is_given_up:
            return None
        due = self._failed_at.setdefault(case.card, now) + self._wait_before(case)
        return due, partial(self._give_up if case.rung else self._close, case)

    def _objection(self, card: Card) -> str | None:
        grounds = self._grounds
        if card.is_unread:
            return "its ports cannot be listed, so it is not known who holds it"
        keys = grounds.reach(card)
        held = "a workload has it" if grounds.leases_on(keys) else None
        return grounds.doubt() or held or grounds.set_aside(card, keys)

    async def _work(self, work: _Work) -> None:
        try:
            await work()
        except StateError as error:
            log.error("recovery is paused: %s", error)
            await asyncio.sleep(self._wait_before(None))
        finally:
            self._is_working, self.patient = False, None
            self._changed()

    async def _put(self, case: Case) -> None:
        await in_thread(partial(self._store.put, case))
        self.cases[case.card] = case

    async def _close(self, case: Case) -> None:
        await in_thread(partial(self._store.delete, case.card))
        for times in (self.cases, self._failed_at, self._well_at):
            times.pop(case.card, None)

    async def _recovered(self, card: Card, case: Case) -> None:
        # A site's command outlives the daemon that began it, and may have more to do to the card.
        if await in_thread(lambda: any(map(self._turns.is_taken, {card.id, case.card}))):
            self._well_at[card.id] = time.monotonic() + self._wait_before(None)
            return
        await self._put(evolve(case, rung=0))
        self._counters.concluded(is_well=True)
        log.info("%s has recovered; it was %s", case.card, case.summary)

    async def _give_up(self, case: Case) -> None:
        await self._put(evolve(case, is_given_up=True, undo=()))
        self._counters.concluded(is_well=False)
        log.error("giving up on %s; it was %s", case.card, case.summary)

    async def _finish(self, case: Case) -> None:
        """Put back what a daemon that was killed had taken away."""
        await self._put(evolve(case, undo=()))  # once only, in case it is what killed that daemon
        bus = self._grounds.workshop.bus(self._grounds.config.value.host)
        try:
            async with asyncio.timeout(STEP_LIMIT):
                if await in_thread(partial(bus.given_away, case.undo)):
                    log.warning("%s is not put back, since it has another driver now", case.card)
                else:
                    await in_thread(partial(bus.restore, case.undo))
        except (OperationError, TimeoutError) as error:
            log.error("cannot put %s back: %s", case.card, str(error) or "it does not return")

    async def _attempt(self, card: Card, case: Case) -> None:
        grounds, errand = self._grounds, Errand()
        tools = grounds.tools(rule_for(card, grounds.config.value))

        async def confirm() -> None:
            await self._cache.reread([card.id])
            now = self._cache.snapshot.inventory.get(card.id)
            if now is None or failure_of(now) is None:
                raise NotNow("it has changed meanwhile")
            if objection := self._objection(now):
                raise NotNow(objection)

        attempt = Attempt(
            card=card,
            case=case,
            tools=tools,
            bus=grounds.workshop.bus(tools.host),
            confirm=errand.on_loop(confirm),
            record=errand.on_loop(self._put),
            waiting=errand.waiting,
        )
        self.patient = card
        self._changed()  # which withholds all of it, before the leases are weighed
        try:
            async with asyncio.timeout(STEP_LIMIT + tools.rule.timeout):
                step = await errand.run_contained(attempt.climb)
        except OperationError as obstacle:
            if self._obstacles.get(card.id) != str(obstacle):
                log.warning("%s is not recovered: %s", card.id, obstacle)
            self._obstacles[card.id] = str(obstacle)
        except TimeoutError:
            tried = *attempt.case.tried, "the last of these never returned"
            await self._give_up(evolve(attempt.case, tried=tried))
        else:
            self._obstacles.pop(card.id, None)
            await self._cache.reread([card.id])
            if step is None:
                await self._give_up(attempt.case)
            else:
                self._counters.attempted(step)
        self._failed_at[card.id] = time.monotonic()
