"""What is remembered of each card from one read to the next.

- A card that turns bad keeps its last good identity, so it stays in its resource, Unhealthy.
- A programming or a reset that lasts too long is stuck.
- A failure outlasts its cause by the hold-down, so a flapping card does not flap the scheduler.
"""

import math
from collections.abc import Callable, Collection, Hashable, Iterator

from attrs import define, evolve, field

from fpgaplugin.cache import naming
from fpgaplugin.hardware import Card, Fault, Kind, Port, Reason, Region

#: In seconds. A board with a processor can take a minute over a reset, and XRT warns after two.
STUCK_AFTER = {Reason.PROGRAMMING: 30.0, Reason.RESETTING: 120.0}
_RESET_FAILED = "drain the card, then reboot the node, and power-cycle it if that is not enough"
_SILENT_SENSOR = (
    "it returns once that sensor reads cool; if the sensor is broken and you know the card to be "
    "cool, exclude the sensor with a sensors rule"
)


def _stuck(busy: Fault) -> Fault:
    seconds = STUCK_AFTER[busy.reason]
    if busy.reason is Reason.RESETTING:
        return Fault(Reason.STUCK, f"its reset has not ended in {seconds:g} s", cure=_RESET_FAILED)
    return Fault(Reason.STUCK, f"busy for over {seconds:g} s: {busy.detail}; rebind the PCI driver")


def _is_misnamed(card: Card) -> bool:
    return card.resource is not None and naming.objection_to(card.resource) is not None


def _recall_port(port: Port, before: Port | None) -> Port:
    if before is None or port.fault is None:
        return port
    return evolve(
        port,
        function_id=port.function_id or before.function_id,
        index=before.index if port.index is None else port.index,
    )


def _recall_region(region: Region | None, before: Region | None) -> Region | None:
    if region is None or before is None or region.interface_id or region.name != before.name:
        return region
    return evolve(region, interface_id=before.interface_id)


def _recall(card: Card, before: Card) -> Card:
    """Fill in what the card could not say this time from what it said before."""
    if card == before:
        return card
    ports = {port.name: port for port in before.ports}
    card = evolve(
        card,
        ports=tuple(_recall_port(port, ports.get(port.name)) for port in card.ports),
        region=_recall_region(card.region, before.region),
    )
    if card.fault and card.whole and card.resource is None:
        card = evolve(card, resource=before.resource, shell=before.shell, model=before.model)
        card = evolve(card, timestamp=before.timestamp)
    if card.fault and card.serial in (None, before.serial):
        card = evolve(card, serial=before.serial, group=card.group or before.group)
    return card


@define
class _Condition:
    """The recent health of a card, or of its region or one of its ports."""

    busy_since: float | None = None
    failure: Fault | None = None
    cleared_at: float | None = None

    def fail(self, failure: Fault) -> None:
        self.failure, self.cleared_at = failure, None

    def judge(
        self, fault: Fault | None, now: float, hold_down: float
    ) -> tuple[Fault | None, float]:
        """Return the fault to report, and when that will change if the card does not."""
        due = math.inf
        if fault and fault.reason in STUCK_AFTER:
            self.busy_since = now if self.busy_since is None else self.busy_since
            due = self.busy_since + STUCK_AFTER[fault.reason]
            if now >= due:
                fault, due = _stuck(fault), math.inf
        else:
            # A port that its driver knows to be stuck stays so for as long as it is busy.
            self.busy_since = -math.inf if fault and fault.reason is Reason.STUCK else None

        # The other kinds are steps on the way to working, and hot-plug must not wait on them.
        if fault and fault.reason.kind is Kind.FAILED:
            self.fail(fault)
        elif self.failure:
            self.cleared_at = now if self.cleared_at is None else self.cleared_at
            if now < self.cleared_at + hold_down:
                due = min(due, self.cleared_at + hold_down)
                # The region modes overlook programming, which must not cut the hold-down short.
                if fault is None or fault.reason is Reason.PROGRAMMING:
                    detail = f"it was {self.failure.reason}, and must stay well for {hold_down:g} s"
                    fault = Fault(Reason.RECOVERING, detail)
            else:
                self.failure = self.cleared_at = None
        return fault, due


@define
class _Memory:
    #: As last read, with its identity filled in.
    card: Card
    #: By the part's name; the card's own is under None.
    conditions: dict[str | None, _Condition] = field(factory=dict)
    #: The faults whose evidence has not been seen to go, which other faults may hide for a time.
    unrefuted: dict[str, Fault] = field(factory=dict)

    def with_unrefuted(self, card: Card, unsure: Collection[str]) -> Card:
        if card.fault is None:
            self.unrefuted = {e: fault for e, fault in self.unrefuted.items() if e in unsure}
        elif card.fault.evidence:
            self.unrefuted[card.fault.evidence] = card.fault
        if card.fault or not self.unrefuted:
            return card
        fault = next(iter(self.unrefuted.values()))
        detail = f"{fault.detail}, and has not been believed since"
        return evolve(card, fault=evolve(fault, detail=detail, cure=_SILENT_SENSOR))


class Tracker:
    """Judges the cards that the scanner reads, each under a key of the scanner's choosing."""

    def __init__(self, clock: Callable[[], float], hold_down: float) -> None:
        self._clock = clock
        self.hold_down = hold_down
        self._memories: dict[Hashable, _Memory] = {}
        self._judged: dict[Hashable, Card] = {}
        self._due: dict[Hashable, float] = {}

    @property
    def next_due(self) -> float:
        """When :meth:`review` will next have something to do."""
        return min(self._due.values(), default=math.inf)

    def cards(self) -> Iterator[Card]:
        return iter(self._judged.values())

    def card(self, key: Hashable) -> Card | None:
        return self._judged.get(key)

    def evidence(self, key: Hashable) -> set[str]:
        """Of the faults that this card has had, and has not been seen to be rid of."""
        return set(self._memories[key].unrefuted) if key in self._memories else set()

    def observe(self, key: Hashable, card: Card | None, unsure: Collection[str] = ()) -> bool:
        """Take in a read, None if there is no card any more. Return whether anything changed.

        A fault that the card had, and of whose evidence this read is ``unsure``, stands.
        """
        if card is None:
            self._memories.pop(key, None)
            self._due.pop(key, None)
            return self._judged.pop(key, None) is not None
        memory = self._memories.get(key)
        if memory is None or memory.card.id != card.id:
            memory = self._memories[key] = _Memory(card)
            memory.with_unrefuted(card, unsure)
        else:
            card = memory.with_unrefuted(card, unsure)
            card = _recall(card, memory.card)
            # Only the offer can object to such a name, since an alias may stand in for it.
            if _is_misnamed(memory.card) and not _is_misnamed(card):
                memory.conditions[None].fail(Fault(Reason.BAD_ID, "it could not name a resource"))
            memory.card = card
        return self._judge(key)

    def observe_failure(self, key: Hashable, fault: Fault, outline: Card) -> bool:
        """Take in a read that gave no card: the last one stands, or else the outline."""
        memory = self._memories.get(key)
        return self.observe(key, evolve(memory.card if memory else outline, fault=fault))

    def review(self) -> bool:
        """Apply what time alone has changed. Return whether that is anything."""
        now = self._clock()
        changes = [self._judge(key) for key, due in [*self._due.items()] if due <= now]
        return any(changes)

    def _judge(self, key: Hashable) -> bool:
        memory, now = self._memories[key], self._clock()
        faults = {None: memory.card.fault} | {part.name: part.fault for part in memory.card.parts}
        memory.conditions = {part: memory.conditions.get(part) or _Condition() for part in faults}
        verdicts = {
            part: memory.conditions[part].judge(fault, now, self.hold_down)
            for part, fault in faults.items()
        }
        self._due[key] = min(due for _, due in verdicts.values())
        if self._due[key] == math.inf:
            del self._due[key]
        card, region = memory.card, memory.card.region
        if any(verdicts[part][0] is not fault for part, fault in faults.items()):
            card = evolve(
                card,
                fault=verdicts[None][0],
                region=region and evolve(region, fault=verdicts[region.name][0]),
                ports=tuple(evolve(port, fault=verdicts[port.name][0]) for port in card.ports),
            )
        if card == self._judged.get(key):
            return False
        self._judged[key] = card
        return True
