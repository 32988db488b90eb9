"""Puts together cards that are read one PCI function at a time. This runs on every change."""

from collections.abc import Callable, Iterable, Sequence

from attrs import evolve

from fpgaplugin.drivers.driver import Driver
from fpgaplugin.hardware import Card, Fault, Reason


def _merged(members: Sequence[Card], driver: Driver) -> Card:
    """One card, named after the lowest address, of functions that go to one holder."""
    first = members[0]
    objection = driver.objection_to_group(members)
    if len(members) == 1:
        return evolve(first, fault=objection) if objection and not first.fault else first
    faults = (evolve(m.fault, detail=f"{m.id}: {m.fault.detail}") for m in members if m.fault)
    regions = [member.region for member in members if member.region]
    nodes = tuple(node for region in regions for node in region.nodes)
    return evolve(
        first,
        ports=tuple(port for member in members for port in member.ports),
        region=evolve(regions[0], nodes=nodes) if regions else None,
        fault=next(faults, objection),
        functions=tuple(address for member in members for address in member.functions),
        sensor_rules=tuple(dict.fromkeys(r for member in members for r in member.sensor_rules)),
        parent=next(filter(None, (member.parent for member in members)), None),
    )


def _adopt(cards: dict[str, Card], child: Card) -> None:
    parent = cards.get(child.parent or "")
    if parent is None:
        waiting = Fault(Reason.INCOMPLETE, f"its card, {child.parent}, has not been read")
        cards[child.id] = evolve(child, fault=child.fault or waiting)
    elif child.whole:
        if parent.fault and not child.fault:
            detail = f"on its card, {parent.id}: {parent.fault.detail}"
            cards[child.id] = evolve(child, fault=evolve(parent.fault, detail=detail))
    else:
        del cards[child.id]
        ports = tuple(evolve(port, fault=child.fault or port.fault) for port in child.ports)
        cards[parent.id] = evolve(parent, ports=parent.ports + ports)


def join(parts: Iterable[Card], driver_of: Callable[[Card], Driver]) -> dict[str, Card]:
    cards: dict[str, Card] = {}
    groups: dict[str, list[Card]] = {}
    for part in parts:
        if part.group:
            groups.setdefault(part.group, []).append(part)
        # While a driver binds, a function can be both its card and, still, a driverless one.
        elif not (part.whole and part.id in cards):
            cards[part.id] = part
    for members in groups.values():
        members.sort(key=lambda member: member.id)
        card = _merged(members, driver_of(members[0]))
        cards.setdefault(card.id, card)
    for child in sorted((c for c in cards.values() if c.parent), key=lambda card: card.id):
        _adopt(cards, child)
    return cards
