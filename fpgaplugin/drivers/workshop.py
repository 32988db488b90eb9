"""The way to the cards' operations. A simulated node has a workshop of its own."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractContextManager

from attrs import frozen

from fpgaplugin import drivers
from fpgaplugin.drivers.linux import nodes
from fpgaplugin.drivers.linux.binding import Bus
from fpgaplugin.drivers.linux.host import Host
from fpgaplugin.drivers.operations import Engine, Upkeep
from fpgaplugin.hardware import Card, Port


def slots_of(card: Card, ports: Collection[Port]) -> list[Port]:
    """The ports to program for these. A function under VFIO is programmed through its card's."""
    keys = {port.key for port in ports if not port.place}
    return [port for port in card.ports if port.key in keys] or [p for p in card.ports if p.opaque]


def disturbed_ports(inventory: Mapping[str, Card], card: Card, ports: Collection[Port]) -> set[str]:
    """The keys of these ports and of the card's virtual functions, which go down with them."""
    children = (other for other in inventory.values() if other.parent == card.id)
    virtual = [port for port in card.ports if port.pci and port.pci.address != card.id]
    others = (port for child in children for port in child.ports)
    return {port.key for port in (*ports, *slots_of(card, ports), *virtual, *others)}


@frozen
class _NoUpkeep(Upkeep):
    """For a driver that has none. A site's commands must still wait for the card to be closed."""

    host: Host

    def require_unused(self, ports: Sequence[Port]) -> None:
        for port in ports:
            nodes.require_closed(self.host.discovery.dev_root, port)


class Workshop:
    """Through each card's own driver."""

    def engine(self, host: Host, card: Card) -> AbstractContextManager[Engine]:
        programming = drivers.driver_of(card).programming()
        assert programming
        return programming.open(host, card)

    def upkeep(self, host: Host, card: Card) -> Upkeep:
        return drivers.driver_of(card).upkeep(host, card) or _NoUpkeep(host)

    def bus(self, host: Host) -> Bus:
        return Bus(host.discovery.sysfs_root)
