"""Which of today's ports a lease reaches, given that the kernel renumbers them."""

from collections.abc import Iterable, Iterator, Mapping

from attrs import evolve

from fpgaplugin.cache import Card, Hold, Inventory, Port
from fpgaplugin.cache.offer import ports_by_name
from fpgaplugin.drivers.linux.sysfs import PCI_ADDRESS
from fpgaplugin.node.lease import UNCOUNTED, Binding, Holder, Lease, Scheduler


def is_blind(lease: Lease) -> bool:
    """Whether it could be on any card: its record is lost, and its name is a kernel number."""
    if not lease.damaged or lease.ports or lease.nodes:
        return False
    name = lease.name
    return name is None or not (name.is_claimed or PCI_ADDRESS.fullmatch(name.device_id))


def leads_to(lease: Lease, card: Card) -> bool:
    """Without CDI a container gets its nodes by name, whichever card has those names by now."""
    needed = _own_nodes(port for port in card.ports if port.key in lease.ports)
    present = {node.name for part in card.parts for node in part.nodes}
    return not lease.nodes or (
        needed <= lease.nodes and (bool(lease.kin) or lease.nodes <= present)
    )


def _own_nodes(ports: Iterable[Port]) -> frozenset[str]:
    return frozenset(node.name for port in ports for node in port.nodes if not node.shared)


class Reach:
    """Answers for one inventory."""

    def __init__(self, inventory: Inventory) -> None:
        self._named = ports_by_name(inventory)
        self._ports = {port.key: port for card in inventory.values() for port in card.ports}
        self._by_node = {n: key for key, port in self._ports.items() for n in _own_nodes([port])}
        self._cables = {
            card.ports[0].key: card.cable.nodes
            for card in inventory.values()
            if card.cable and card.ports
        }

    def pinned(self, lease: Lease) -> Lease:
        """Tie a lease that we did not grant to the ports that it names on first sight."""
        if lease.ports or is_blind(lease):
            return lease
        keys = self.by_id(lease) or self._by_path(lease)
        ports = [self._ports[key] for key in keys]
        # A card that is late would be left out for good.
        whole = all(id_ in self._named for id_ in lease.kin) or not self.by_id(lease)
        if not (ports and whole) or any(port.fault and port.index is None for port in ports):
            return lease  # such a port's key is a stand-in until it can tell its number
        follows = lease.binding is Binding.CDI
        nodes = frozenset() if follows else lease.nodes or _own_nodes(ports)
        return evolve(lease, ports=keys, nodes=nodes)

    def of(self, lease: Lease) -> frozenset[str]:
        """The ports that its containers may have open, or get when they restart."""
        if lease.binding is Binding.CDI and lease.ports:
            return lease.ports  # its ID may have passed to another card, and its grant has not
        return lease.ports | self.by_id(lease) | self._by_path(lease)

    def cables(self, lease: Lease) -> frozenset[str]:
        """The nodes that the cables of its ports have now."""
        return frozenset(node.name for key in lease.ports for node in self._cables.get(key, ()))

    def holders_by_port(self, leases: Iterable[Lease]) -> Mapping[str, frozenset[Holder]]:
        found: dict[str, frozenset[Holder]] = {}
        for lease in leases:
            follows = lease.ports and lease.binding is not Binding.PATH
            for key in lease.ports if follows else self.by_id(lease) or self._by_path(lease):
                found[key] = found.get(key, frozenset()) | lease.holders
        return found

    def by_id(self, lease: Lease) -> frozenset[str]:
        ids = (lease.name.device_id, *lease.kin) if lease.name else ()
        return frozenset(key for id_ in ids for key in self._named.get(id_, ()))

    def _by_path(self, lease: Lease) -> frozenset[str]:
        return frozenset(self._by_node[name] for name in lease.nodes if name in self._by_node)


def holds_of(lease: Lease, serving: Scheduler | None) -> Iterator[Hold]:
    """A lease as the cache is to enforce it for the scheduler that is being served, if any is."""
    if lease.name is None:
        return
    foreign = lease.scheduler is Scheduler.COMMAND or serving not in (None, lease.scheduler)
    hold = Hold(
        resource=lease.name.resource,
        device_id=lease.name.device_id,
        ports=lease.ports,
        kin=lease.kin,
        cable_nodes=lease.cable_nodes,
        holder=lease.kind_of_holder,
        until=lease.until or ("wait for that to end" if lease.owner else None),
        counted=not (foreign or lease.superseded or lease.waiting in UNCOUNTED),
    )
    if lease.binding is not Binding.PATH or not lease.nodes:
        yield hold
    if lease.nodes:
        yield evolve(hold, nodes=lease.nodes)
