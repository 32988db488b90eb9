"""One attempt to recover a failed card. All of it blocks."""

import logging
from collections.abc import Callable, Sequence

from attrs import define, evolve

from fpgaplugin import drivers
from fpgaplugin.config.cleaning import Step
from fpgaplugin.drivers.linux import users
from fpgaplugin.drivers.linux.binding import Binding, Bus
from fpgaplugin.drivers.operations import OperationError
from fpgaplugin.drivers.probe import Discovery
from fpgaplugin.hardware import Card, Quantity, Reason
from fpgaplugin.node.upkeep.cases import Case
from fpgaplugin.node.upkeep.counters import RUNGS
from fpgaplugin.node.upkeep.tools import NotNow, Tools
from fpgaplugin.state.turns import Waiting

log = logging.getLogger(__name__)

_LONGEST_NOTE = 200


def _lent(card: Card, functions: Sequence[Binding]) -> str | None:
    """A function under another driver may be a virtual machine's, of which no lease tells."""
    own = drivers.driver_of(card).kernel_drivers
    offered = {port.pci.address for port in card.ports if port.pci and port.place}
    for function in functions:
        other = next((d for d in (function.driver, function.override) if d and d not in own), None)
        if own and other and function.address not in offered:
            return f"{function.address} has been given to {other}"
    return None


def _heat(card: Card, discovery: Discovery) -> str | None:
    """The cache judges no temperature of a card that has another fault, which heat can cause."""
    if card.fault and card.fault.reason in (Reason.DEAD, Reason.HUNG):  # it measures nothing
        return None
    for reading in drivers.readings(card):
        limits = filter(None, (reading.limits.get("crit"), discovery.temperature_limit))
        if reading.quantity is Quantity.TEMPERATURE and any(reading.value >= x for x in limits):
            return f"it is too hot, by its sensor {reading.sensor}"
    return None


def _managed(card: Card, discovery: Discovery) -> str | None:
    """That process may be flashing it, and Linux's DFL driver cannot let go of an open node."""
    if card.region and users.of([discovery.dev_root / node.name for node in card.region.nodes]):
        return f"{card.region.name} is open in another process"
    return None


@define(kw_only=True)
class Attempt:
    card: Card
    case: Case
    tools: Tools
    bus: Bus
    #: Raises NotNow unless the card may go down now.
    confirm: Callable[[], None]
    #: Puts the case on record, or raises NotNow.
    record: Callable[[Case], None]
    waiting: Waiting

    def climb(self) -> Step | None:
        """Take the next step that is possible, and return it. Raises NotNow if none was begun."""
        try:
            with self.tools.locked(self.card, self.waiting) as self.tools:
                card, discovery = self.card, self.tools.host.discovery
                functions = self.bus.survey(card.addresses)
                if why := (
                    _lent(card, functions) or _managed(card, discovery) or _heat(card, discovery)
                ):
                    raise NotNow(why)
                self.confirm()
                self.tools.upkeep(card).require_unused(card.ports)
                self.tools.history.settle(card.id)  # each step wipes out the evidence
                return self._next_step(functions)
        except OperationError as error:
            raise NotNow(str(error)) from None

    def _next_step(self, functions: Sequence[Binding]) -> Step | None:
        for step in RUNGS[self.case.rung :]:
            why_not = self._why_not(step, functions)
            self.confirm()
            takes_away = not (why_not or step is Step.RESET or self.tools.rule.command(step))
            # On record first, so that a step which kills us is not taken again and again.
            self._note(
                step, why_not and f"not possible: {why_not}", functions if takes_away else ()
            )
            if not why_not:
                log.warning("%s has failed (%s); trying a %s", self.card.id, self.case.fault, step)
                self._take(step, functions)
                return step
        return None

    def _why_not(self, step: Step, functions: Sequence[Binding]) -> str | None:
        if self.tools.rule.command(step):
            return None
        if step is Step.RESET:
            return self.tools.upkeep(self.card).why_no_reset(self.card.ports)
        return self.bus.why_not(functions)

    def _take(self, step: Step, functions: Sequence[Binding]) -> None:
        card, tried = self.card, self.case.tried
        try:
            if self.tools.run(step, card, card.ports):
                pass
            elif step is Step.RESET:
                self.tools.upkeep(card).reset(card.ports)
            else:
                (self.bus.rebind if step is Step.REBIND else self.bus.rescan)(functions)
        except OperationError as error:
            log.warning("the %s of %s failed: %s", step, card.id, error)
            tried = (*tried[:-1], f"{step} ({str(error)[:_LONGEST_NOTE]})")
        self.case = evolve(self.case, tried=tried, undo=())
        self.record(self.case)

    def _note(self, step: Step, remark: str | None, undo: Sequence[Binding]) -> None:
        tried = *self.case.tried, f"{step} ({remark[:_LONGEST_NOTE]})" if remark else str(step)
        self.case = evolve(self.case, rung=RUNGS.index(step) + 1, tried=tried, undo=tuple(undo))
        self.record(self.case)
