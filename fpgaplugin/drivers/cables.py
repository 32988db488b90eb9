"""Pairs each card with its own JTAG cable, by the cable's USB serial number.

A read finds the cable that a card lays claim to. Only :func:`settle`, which sees every card, puts
its nodes on a port, and from there on they are granted, leased and followed as any node is.
"""

import os
from collections.abc import Iterable, Mapping

from attrs import evolve

from fpgaplugin.drivers.linux import pci, usb
from fpgaplugin.drivers.probe import Probe
from fpgaplugin.hardware import Cable, Card, Fault, Node, Pairing, Reason
from fpgaplugin.text import quoted

# FTDI, whose chips are on AMD's cards and in Digilent's cables, and Xilinx.
_CABLE_VENDORS = frozenset({0x0403, 0x03FD})
_STATE_IT = "state its cable's serial number under `cables` in the config file"


def _wanted(probe: Probe, card: Card) -> Cable:
    assert card.pci
    discovery, slot = probe.discovery, pci.slot_of(card.path)
    place = "/".join((*card.pci.ancestors, slot))  # for a virtual function, its physical one's
    for rule in discovery.cables:
        if rule.card.rpartition(".")[0] == slot:
            return Cable(serial=rule.serial, pairing=Pairing.CONFIG, place=place)
    if card.serial:
        probe.memory[__name__] = card.serial
        return Cable(serial=card.serial, pairing=Pairing.SERIAL, place=place)
    earlier = probe.memory.get(__name__) or dict(discovery.remembered_serials).get(place)
    return Cable(serial=str(earlier) if earlier else None, pairing=Pairing.MEMORY, place=place)


def _without(cable: Cable, detail: str, cure: str) -> Cable:
    problem = Fault(Reason.NO_CABLE, detail, cure=cure)
    return evolve(cable, usb=None, nodes=(), folders=(), problem=problem)


def _find(probe: Probe, card: Card) -> Cable:
    cable = _wanted(probe, card)
    serial, pairing = cable.serial, cable.pairing
    if serial is None:
        return _without(cable, "it has no serial number to find a cable by", _STATE_IT)
    root = str(probe.discovery.sysfs_root)
    vendors = None if pairing is Pairing.CONFIG else _CABLE_VENDORS
    found = probe.watch_for(lambda: usb.with_serial(root, serial, vendors))
    cable = evolve(cable, ways_in=frozenset(name for each in found for name in each.every_node))
    if pairing is Pairing.MEMORY and os.path.islink(f"{card.path}/physfn"):
        # Its claim stands, so that the cable goes to no other part of its card either.
        cure = "join it to its physical function with `one-card`"
        return _without(cable, "it is only a virtual function of its card", cure)
    if not found:
        cure = "connect its USB port to this node, and look for that serial number in `lsusb -v`"
        return _without(cable, f"no USB cable has the serial number {quoted(serial)}", cure)
    if len(found) > 1:
        detail = f"the USB cables {found[0].name} and {found[1].name} have one serial number"
        return _without(cable, detail, "unplug one, or write another serial number to its EEPROM")
    nodes = {probe.node(name): folder for name, folder in found[0].nodes}
    if not (own := next(iter(nodes))).present:
        cure = "check that --dev-root is the host's /dev"
        return _without(cable, f"its cable's node, /dev/{own.name}, does not exist", cure)
    probe.watch_for(lambda: [os.path.exists(probe.discovery.dev_root / n.name) for n in nodes])
    usable = {node: folder for node, folder in nodes.items() if node.present}
    return evolve(cable, usb=found[0].name, nodes=(*usable,), folders=(*usable.values(),))


def claim(probe: Probe, card: Card, debug_nodes: Iterable[Node]) -> Card:
    """A cable reaches all of an FPGA, so only a card that goes whole to one holder has one."""
    if not card.whole or card.parent or card.pci is None:
        return card
    return evolve(_with_nodes(card, debug_nodes), cable=_find(probe, card))


def _with_nodes(card: Card, nodes: Iterable[Node], fault: Fault | None = None) -> Card:
    if not card.ports:
        return card
    first, *others = card.ports
    # Alone they would make a CDI device with which a container could start, and have no card.
    more = (*first.nodes, *nodes) if first.nodes else ()
    return evolve(card, ports=(evolve(first, nodes=more, fault=first.fault or fault), *others))


def _rival(card: Card, cable: Cable, cards: Mapping[str, Card]) -> str | None:
    """Another card with as good a claim. A card's own serial number outranks any other word."""

    def rank(each: Card) -> int:
        if each.serial == cable.serial:
            return 3
        if each.cable is None or each.cable.serial != cable.serial:
            return 0
        return 2 if each.cable.pairing is Pairing.CONFIG else 1

    rivals = (id_ for id_, other in cards.items() if id_ != card.id and rank(other) >= rank(card))
    return min(rivals, default=None)


def _slot_mates(card: Card, cards: Iterable[Card]) -> list[Card]:
    """The devices that another driver, such as a custom rule's, makes of what may be this FPGA.

    In a VM one slot can hold several cards, which their serial numbers tell apart.
    """

    def places(each: Card) -> set[str | None]:
        assert each.cable
        return {each.cable.place, *(port.pci.place for port in each.ports if port.pci)}

    return [
        other
        for other in cards
        if other.driver != card.driver
        and other.ports
        and not (card.serial and other.serial and card.serial != other.serial)
        and places(other) & places(card)
    ]


def settle(cards: dict[str, Card]) -> None:
    """Give each card its cable's nodes, unless the cable may reach another's holder."""
    claimed = {id_: card for id_, card in cards.items() if card.cable}
    for card in claimed.values():
        assert card.cable
        cable = card.cable
        if mates := _slot_mates(card, claimed.values()):
            theirs = (mate.cable.ways_in for mate in mates if mate.cable)
            cable = _without(
                evolve(cable, ways_in=cable.ways_in.union(*theirs)),
                f"a cable would also reach {mates[0].id}, which is another device in its slot",
                "remove the custom-cards rule that offers a function of this slot; if they are "
                "two cards in a VM, give each a slot of its own",
            )
        elif cable.serial and (rival := _rival(card, cable, claimed)):
            detail = f"the cable {quoted(cable.serial)} may be that of {rival}"
            cure = f"if they are one card, join them with `one-card`; otherwise {_STATE_IT}"
            cable = _without(cable, detail, cure)
        # To state a pair is to say that the card's holders need its cable.
        needed = cable.problem if cable.pairing is Pairing.CONFIG else None
        remarks = (*card.remarks, cable.problem) if cable.problem else card.remarks
        cards[card.id] = evolve(
            _with_nodes(card, cable.nodes, needed), cable=cable, remarks=remarks
        )
