"""Where each device sits on the PCI tree, and how far apart two cards are."""

from collections.abc import Collection, Iterable, Mapping
from enum import IntEnum
from functools import lru_cache
from itertools import chain
from typing import Any, NamedTuple

from fpgaplugin.cache import Device
from fpgaplugin.drivers.linux.sysfs import PCI_ADDRESS, natural

#: Of :func:`document`. A new field keeps it; a field that goes or changes its meaning raises it.
VERSION = 1

Links = Collection[tuple[str, str]]


class Level(IntEnum):
    """The nearest thing that two devices share, closest first."""

    CARD = 0
    LINK = 1
    SWITCH = 2
    ROOT_PORT = 3
    ROOT_COMPLEX = 4
    NUMA_NODE = 5
    NODE = 6

    @property
    def word(self) -> str:
        return self.name.lower().replace("_", "-")


class Step(NamedTuple):
    level: Level
    id: str


#: From the top of the tree down to a card. A level that is not known is left out.
Route = tuple[Step, ...]


def card_at(address: str) -> str:
    """Name a card after its function 0, so that its other functions, virtual too, are one card."""
    return f"{address[:-1]}0" if PCI_ADDRESS.fullmatch(address) else address


def route(device: Device) -> Route:
    pci = device.pci
    return _route(device.card, pci and pci.numa_node, pci.ancestors if pci else ())


@lru_cache(maxsize=2048)
def _route(card: str, numa_node: int | None, ancestors: tuple[str, ...]) -> Route:
    steps = [] if numa_node is None else [Step(Level.NUMA_NODE, str(numa_node))]
    bridges = 0
    for name in ancestors:
        # Intel's VMD puts a second root complex below the first.
        if name.startswith("pci"):
            steps = [step for step in steps if step.level >= Level.ROOT_COMPLEX]
            steps.append(Step(Level.ROOT_COMPLEX, name))
            bridges = 0
            continue
        bridges += 1
        if bridges == 1:
            steps.append(Step(Level.ROOT_PORT, name))
        elif bridges % 2 == 0:  # a switch shows as its upstream port, then a downstream port
            steps.append(Step(Level.SWITCH, name))
    return (*steps, Step(Level.CARD, card_at(card)))


def cards_at_ends(links: Links, devices: Iterable[Device]) -> dict[str, str | None]:
    """The card that each end of a link names, or None if it has none of these devices."""
    cards = {}
    for device in devices:
        card = card_at(device.card)
        cards[card] = cards[(device.serial or "").upper()] = card
        for key in device.ports:  # a U30's second chip has an address of its own
            if address := PCI_ADDRESS.match(key):
                cards[card_at(address[0])] = card
    return {end: cards.get(card_at(end)) for end in dict.fromkeys(chain.from_iterable(links))}


def linked_cards(links: Links, devices: Iterable[Device]) -> set[tuple[str, str]]:
    """The links between these devices' cards, each once and with its lower end first."""
    cards = cards_at_ends(links, devices) if links else {}
    pairs = ((cards[one], cards[other]) for one, other in links)
    return {(a, b) if a < b else (b, a) for a, b in pairs if a and b and a != b}


def distances(devices: Collection[Device], links: Links) -> dict[str, dict[str, Level]]:
    """From each card to each card, in the order of the tree."""
    routes = {way[-1].id: way for way in sorted(map(route, devices), key=_order)}
    linked = linked_cards(links, devices)

    def between(one: str, other: str) -> Level:
        if (min(one, other), max(one, other)) in linked:
            return Level.LINK
        level = Level.NODE
        for mine, theirs in zip(routes[one], routes[other], strict=False):
            if mine != theirs:
                break
            level = mine.level
        return level

    return {one: {other: between(one, other) for other in routes} for one in routes}


def document(node: str | None, devices: Collection[Device], links: Links) -> dict[str, Any]:
    """The tree as JSON values. It has no health in it, so it changes only as the hardware does."""
    top: dict[str, Any] = {"children": []}
    branches: dict[Route, dict[str, Any]] = {(): top}
    for device in sorted(devices, key=lambda d: (_order(route(d)), natural(d.id))):
        way = route(device)
        for depth, step in enumerate(way, 1):
            if way[:depth] not in branches:
                content = "devices" if step.level is Level.CARD else "children"
                branches[way[:depth]] = {"kind": step.level.word, "id": step.id, content: []}
                branches[way[: depth - 1]]["children"].append(branches[way[:depth]])
        branches[way]["devices"].append(_describe(device))
    return {
        "version": VERSION,
        "node": node,
        "tree": top["children"],
        "links": [list(link) for link in sorted(linked_cards(links, devices))],
    }


def _order(way: Route) -> list[tuple[int, int, str]]:
    # By length first, which puts NUMA node 10 after 9 and leaves hex addresses in order.
    return [(-step.level, len(step.id), step.id) for step in way]


def _describe(device: Device) -> Mapping[str, object]:
    return {
        "id": device.id,
        "resource": device.resource,
        "pci_address": device.pci and device.pci.address,
        "vendor": device.vendor,
        "model": device.model,
    }
