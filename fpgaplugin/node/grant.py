"""What a workload gets with its devices: their nodes, and variables that describe them."""

import os
import re
from collections.abc import Callable, Mapping, Sequence

from attrs import evolve, frozen

from fpgaplugin import drivers
from fpgaplugin.cache import Device, DeviceCache, Node, Snapshot
from fpgaplugin.cache.devices import ports_of
from fpgaplugin.text import quoted


class AllocationError(Exception):
    """The message reaches the workload's owner, so it names the device, cause and next step."""


@frozen
class Grant:
    #: With their nodes as they are at this moment.
    devices: tuple[Device, ...]
    #: What stands for the nodes, where they are granted through CDI.
    cdi_names: tuple[str, ...] = ()

    @property
    def nodes(self) -> list[str]:
        """Paths below /dev, each once, in device order."""
        return list(dict.fromkeys(node.name for device in self.devices for node in device.nodes))

    @property
    def variables(self) -> dict[str, str]:
        variables = {"FPGA_DEVICE_NODES": _paths(self.nodes)}
        for name, fact in _FACTS.items():
            values = [(fact(device) or "").replace(",", " ") for device in self.devices]
            if any(values):  # a device that has no such fact leaves its place empty
                variables[name] = ",".join(values)
        # Of two resources in one container only one's lists survive, but these cannot collide.
        for device in self.devices:
            name = "FPGA_DEVICE_" + re.sub("[^A-Z0-9]", "_", device.id.upper())
            variables[name] = _paths([node.name for node in device.nodes])
        return variables


_FACTS: Mapping[str, Callable[[Device], str | None]] = {
    "FPGA_DEVICE_IDS": lambda device: device.id,
    "FPGA_PCI_ADDRESSES": lambda device: device.pci.address if device.pci else None,
    "FPGA_MODELS": lambda device: device.model,
    "FPGA_INTERFACE_IDS": lambda device: device.interface_id,
    "FPGA_FUNCTION_IDS": lambda device: device.function_id,
    "FPGA_DRIVER_VERSION": lambda device: device.driver_version,
}


def container_path(node: str) -> str:
    # OPAE and XRT find their card by its node's name, so it is never changed.
    return f"/dev/{node}"


def _paths(nodes: Sequence[str]) -> str:
    return ",".join(map(container_path, nodes))


def find_device(snapshot: Snapshot, resource_name: str, device_id: str) -> Device:
    """The scheduler picks from the last list that it got, which may predate an unplug."""
    resource = snapshot.offer.resources.get(resource_name)
    devices = resource.devices if resource else {}
    if device_id in devices:
        return devices[device_id]
    for device in devices.values():  # a card of two chips answers to either's address
        card = snapshot.inventory[device.card]
        if card.whole and any(port.name == device_id for port in card.ports):
            return device
    raise AllocationError(
        f"cannot allocate {quoted(device_id)}: it is not in {resource_name}, most likely because "
        "the card was removed or reprogrammed; recreate the workload so that it is scheduled "
        "against the current devices"
    )


def _as_it_is_now(cache: DeviceCache, device: Device) -> Device:
    """Check what the cache may not have heard of yet. None of this touches the hardware."""
    if device.card in cache.restrictions.cleaning:  # it is checked again before its tenant starts
        return device
    card = cache.snapshot.inventory[device.card]
    nodes: list[Node] = []
    gone = False
    for port in ports_of(device, card):
        current = drivers.current_nodes(card, port)
        gone |= current is None
        nodes += current or ()
    if device.manages and card.region:
        nodes += card.region.nodes
    root = cache.discovery.dev_root
    absent = [container_path(n.name) for n in nodes if not os.path.exists(f"{root}/{n.name}")]
    now = tuple(dict.fromkeys(nodes))
    if gone or absent or now != device.nodes:
        cache.refresh(card.id)
    if gone or absent:
        raise AllocationError(
            f"cannot allocate {device.id}: {absent[0] if absent else 'its card'} has just gone; "
            "recreate the workload so that it is scheduled against the current devices"
        )
    return device if now == device.nodes else evolve(device, nodes=now)


def make_grant(cache: DeviceCache, devices: Sequence[Device]) -> Grant:
    """Raise AllocationError unless every one of these current devices can be used now."""
    for device in devices:
        if device.fault:
            raise AllocationError(
                f"cannot allocate {device.id}: it is unhealthy ({device.fault}); "
                "recreate the workload so that it is given another device"
            )
    unique = {device.id: device for device in devices}
    return Grant(tuple(_as_it_is_now(cache, device) for device in unique.values()))
