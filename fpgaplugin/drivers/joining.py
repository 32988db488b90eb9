"""Puts together cards that are read one PCI function at a time. This runs on every change."""

from collections.abc import Callable, Iterable, Sequence

from attrs import evolve

from fpgaplugin.drivers import cables
from fpgaplugin.drivers.driver import Driver
from fpgaplugin.hardware import Card, Fault, Pairing, Port, Reason


def _merged(members: Sequence[Card], driver: Driver) -> Card:
    """One card, named after the lowest address, of functions that go to one holder."""
    first = members[0]
    objection = driver.objection_to_group(members)
    if len(members) == 1:
        return evolve(first, fault=objection) if objection and not first.fault else first
    faults = (evolve(m.fault, detail=f"{m.id}: {m.fault.detail}") for m in members if m.fault)
    regions = [member.region for member in members if member.region]
    nodes = tuple(node for region in regions for node in region.nodes)
    stated = (m.cable for m in members if m.cable and m.cable.pairing is Pairing.CONFIG)
    return evolve(
        first,
        cable=next(stated, first.cable),
        ports=tuple(port for member in members for port in member.ports),
        region=evolve(regions[0], nodes=nodes) if regions else None,
        fault=next(faults, objection),
        functions=tuple(address for member in members for address in member.functions),
        sensor_rules=tuple(dict.fromkeys(r for member in members for r in member.sensor_rules)),
        remarks=tuple(dict.fromkeys(remark for member in members for remark in member.remarks)),
        parent=next(filter(None, (member.parent for member in members)), None),
    )


def _adopt(cards: dict[str, Card], child: Card) -> None:
    parent = cards.get(child.parent or "")
    if parent is None:
        waiting = Fault(Reason.INCOMPLETE, f"its card, {child.parent}, has not been read")
        cards[child.id] = evolve(child, fault=child.fault or waiting)
    elif child.whole:
        # A function works without its slot's driver, but not while the slot is disabled.
        slots = filter(None, (port.fault for port in parent.ports if port.opaque))
        fault = parent.fault or next((f for f in slots if f.reason is not Reason.INCOMPLETE), None)
        if fault and not child.fault:
            detail = f"on its card, {parent.id}: {fault.detail}"
            cards[child.id] = evolve(child, fault=evolve(fault, detail=detail))
    else:
        del cards[child.id]
        ports = tuple(evolve(port, fault=child.fault or port.fault) for port in child.ports)
        cards[parent.id] = evolve(parent, ports=parent.ports + ports)


def _keep_groups_whole(cards: dict[str, Card]) -> None:
    """Withhold a port whose group is another card's too, or two holders would have one node."""
    memberships = [(card.group, card.id) for card in cards.values() if card.group]
    memberships += [(p.group, card.id) for card in cards.values() for p in card.ports if p.group]
    sharers: dict[str | None, set[str]] = {}
    for group, card_id in memberships:
        sharers.setdefault(group, set()).add(card_id)

    def judged(port: Port, card: Card) -> Port:
        others = sharers.get(port.group, set()) - {card.id}
        if card.group:  # it may be an IOMMU group, of which `one-card` gave another card a function
            others |= {other for other in sharers[card.group] - {card.id} if cards[other].whole}
        if port.fault or not others:
            return port
        detail = f"{port.name} is in one IOMMU group with {min(others)}"
        cure = "unbind one of them from vfio-pci, or move the card to a slot that has ACS"
        return evolve(port, fault=Fault(Reason.CONFLICT, detail, cure=cure))

    for card_id in {card_id for ids in sharers.values() if len(ids) > 1 for card_id in ids}:
        card = cards[card_id]
        cards[card_id] = evolve(card, ports=tuple(judged(port, card) for port in card.ports))


def _keep_nodes_apart(cards: dict[str, Card]) -> None:
    """Take a node from the card whose rule names it, if another card has it too."""
    presuming = {card.id: card for card in cards.values() for p in card.ports if p.presumed}
    owners: dict[str, set[str]] = {}
    for card in cards.values() if presuming else ():
        for node in (node for part in card.parts for node in part.nodes):
            owners.setdefault(node.name, set()).add(card.id)

    def judged(port: Port, card: Card) -> Port:
        if not (disputed := [name for name in port.presumed if len(owners[name]) > 1]):
            return port
        other = min(owners[disputed[0]] - {card.id})
        detail = f"its rule names /dev/{disputed[0]}, which {other} has too"
        cure = "give each card a rule of its own, with its address and its nodes"
        nodes = tuple(node for node in port.nodes if node.name not in disputed)
        return evolve(port, nodes=nodes, fault=Fault(Reason.CONFLICT, detail, cure=cure))

    for card in presuming.values():
        cards[card.id] = evolve(card, ports=tuple(judged(port, card) for port in card.ports))


def _may_concern_another(card: Card) -> bool:
    for port in card.ports:
        if port.group or port.presumed:
            return True
    return bool(card.group or card.parent or card.cable)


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
    if not any(map(_may_concern_another, cards.values())):
        return cards
    for child in sorted((c for c in cards.values() if c.parent), key=lambda card: card.id):
        _adopt(cards, child)
    _keep_groups_whole(cards)
    cables.settle(cards)
    _keep_nodes_apart(cards)
    return cards
