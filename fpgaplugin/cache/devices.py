"""The devices that a policy makes of one card."""

from collections.abc import Iterator
from itertools import product

from attrs import evolve, frozen

from fpgaplugin.cache import naming
from fpgaplugin.cache.policy import Mode, Naming, Policy
from fpgaplugin.hardware import Card, Fault, Node, PciFunction, Port, Reason


@frozen(kw_only=True)
class Device:
    """What a workload is handed: a port, a region or a whole card.

    It holds only what its consumers see, so that a change elsewhere on the card is no change to it.
    """

    #: As the kubelet knows it. The kernel can give it to another card after a rescan.
    id: str
    #: Names the physical device: the card's ID, and for a single port its number too.
    key: str
    #: None if it is not offered.
    resource: str | None
    #: None if a workload could use it now.
    fault: Fault | None
    #: The ID of its card in the inventory.
    card: str
    #: The keys of the ports that its holder can use.
    ports: tuple[str, ...]
    nodes: tuple[Node, ...]
    #: Whether ``nodes`` ends with the card's management nodes.
    manages: bool = False
    driver: str
    driver_version: str | None = None
    vendor: str | None = None
    model: str | None = None
    serial: str | None = None
    shell: str | None = None
    timestamp: str | None = None
    pci: PciFunction | None = None
    interface_id: str | None = None
    #: Only where the mode fixes the function.
    function_id: str | None = None
    #: The fault that ``fault`` hides, where that is a cordon. It shows whether a repair has worked.
    masked: Fault | None = None

    @property
    def healthy(self) -> bool:
        return self.fault is None

    @property
    def own_nodes(self) -> list[str]:
        """The names of those of its nodes that no other device has."""
        return [node.name for node in self.nodes if not node.shared]


def ports_of(device: Device, card: Card) -> list[Port]:
    return [port for port in card.ports if port.key in device.ports]


def port_names(card: Card) -> dict[str, frozenset[str]]:
    """The keys of the ports that each of its device IDs names, in any mode and under any API."""
    everything = frozenset(port.key for port in card.ports)
    named = dict.fromkeys((card.id, naming.claimed_name(card.id)), everything)
    if card.region:
        named[card.region.name] = everything
    for port in card.ports:
        keys = everything if card.whole else frozenset({port.key})
        named[port.name] = named[naming.claimed_name(port.key)] = keys
    return named


def _first(*faults: Fault | None) -> Fault | None:
    return next(filter(None, faults), None)


def _device(card: Card, ports: tuple[Port, ...], *, manages: bool = False) -> Device:
    """The whole of a card's ``ports`` as one device, healthy if the card and the nodes are."""
    nodes = [node for port in ports for node in port.nodes]
    if manages and card.region:
        nodes += card.region.nodes
    absent = [
        Fault(Reason.NO_NODE, f"/dev/{n.name} does not exist") for n in nodes if not n.present
    ]
    portless = None if ports else Fault(Reason.INCOMPLETE, "it has no port")
    return Device(
        id=card.id,
        key=card.id,
        resource=None,
        fault=_first(card.fault, portless, *absent),
        card=card.id,
        ports=tuple(port.key for port in ports),
        nodes=tuple(dict.fromkeys(nodes)),
        manages=manages and card.region is not None,
        driver=card.driver,
        driver_version=card.driver_version,
        vendor=card.vendor,
        model=card.model,
        serial=card.serial,
        shell=card.shell,
        timestamp=card.timestamp,
        pci=card.pci,
        interface_id=card.region.interface_id if card.region else None,
    )


def _port_device(card: Card, port: Port, policy: Policy) -> Device:
    device = _device(card, (port,))
    unnamed = None
    if port.empty:
        unnamed = Fault(Reason.EMPTY, "no function is loaded")
    elif policy.naming is Naming.INTEL:
        no_fme = Fault(Reason.NO_REGION, "intel naming needs an interface ID, and it has no FME")
        unnamed = card.region.fault if card.region else no_fme
    return evolve(
        device,
        id=port.name,
        key=port.key,
        pci=port.pci,
        function_id=port.function_id,
        resource=port.function_id
        and naming.function_resource(policy.naming, port.function_id, device.interface_id),
        fault=_first(card.fault, port.fault, unnamed, device.fault),
    )


def _function_devices(card: Card, slot: Port, policy: Policy) -> Iterator[Device]:
    """What af mode makes of a card whose functions are under VFIO: a device per IOMMU group."""
    groups: dict[str, list[Port]] = {}
    for port in card.ports:
        if port.place:
            groups.setdefault(port.group or port.key, []).append(port)
    above = _first(card.fault, *(port.fault for port in card.ports if port.opaque))
    unnamed = card.region.fault if card.region else None
    for ports in groups.values():
        device, first = _device(card, tuple(ports)), ports[0]
        interface_id, place = device.interface_id, first.place
        yield evolve(
            device,
            id=first.name,
            key=first.key,
            pci=first.pci,
            resource=interface_id
            and place
            and naming.place_resource(policy.naming, interface_id, place),
            fault=_first(above, unnamed, *(port.fault for port in ports), device.fault),
        )
    if not groups:  # so that `list` has a row in which to say why
        lent = Fault(Reason.EMPTY, "custom-cards rules offer its functions", cure="none is needed")
        bare = Fault(Reason.NO_VFIO, "it has no further PCI function that could go under vfio-pci")
        fault = _first(above, lent if card.lent_functions else None, *card.remarks, bare)
        yield evolve(_device(card, (slot,)), id=slot.name, key=slot.key, fault=fault)


def _region_device(card: Card, policy: Policy) -> Device:
    device = _device(card, card.ports, manages=policy.mode is Mode.REGION_DEVEL)
    if card.region is None:
        no_fme = Fault(Reason.NO_REGION, "it has no FME, so only af mode can offer it")
        return evolve(device, fault=_first(card.fault, no_fme))
    # Being programmed is what a region is for.
    busy = Reason.PROGRAMMING if card.region.interface_id else None
    found = card.region.fault, *(port.fault for port in card.ports)
    faults = [fault for fault in found if fault and fault.reason is not busy]
    if card.lent_functions:
        detail = (
            f"a custom-cards rule offers {card.lent_functions[0]}, which its holder could reset"
        )
        faults.append(Fault(Reason.CONFLICT, detail, cure="remove the rule, or use --mode af"))
    interface_id = card.region.interface_id if card.ports else None
    return evolve(
        device,
        id=card.region.name,
        resource=interface_id and naming.region_resource(policy.naming, interface_id),
        fault=_first(card.fault, *faults, device.fault),
    )


def _whole_device(card: Card, policy: Policy) -> Device:
    device = _device(card, card.ports, manages=policy.mode is Mode.REGION_DEVEL)
    fault = _first(card.fault, *(port.fault for port in card.ports), device.fault)
    if card.management_only and policy.mode is not Mode.REGION_DEVEL:
        detail = "its only node can write its flash, so only --mode region-devel offers it"
        return evolve(device, nodes=(), fault=fault or Fault(Reason.MANAGEMENT_ONLY, detail))
    return evolve(device, resource=card.resource, fault=fault)


def uncurated(card: Card, policy: Policy) -> Iterator[Device]:
    """A card's devices under their own names, before aliases and patterns. There is always one."""
    if card.whole:
        yield _whole_device(card, policy)
    elif policy.mode is not Mode.AF:
        yield _region_device(card, policy)
    elif card.ports:
        plain = (port for port in card.ports if not port.opaque and not port.place)
        yield from (_port_device(card, port, policy) for port in plain)
        if slot := next((port for port in card.ports if port.opaque), None):
            yield from _function_devices(card, slot, policy)
    else:
        yield _device(card, ())  # so that `list` has a row in which to say why


def once_offered_as(card: Card, resource: str) -> Iterator[Device]:
    """The devices of a card that some mode and naming would give this name, as the card is now.

    A whole card may have had any alias. Another's name is all that says what it should hold.
    """
    for mode, style in product((Mode.AF, Mode.REGION), Naming):
        devices = uncurated(card, Policy(mode=mode, naming=style))
        yield from (device for device in devices if card.whole or device.resource == resource)
