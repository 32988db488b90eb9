"""PCI functions that are handed to user space through VFIO.

https://docs.kernel.org/driver-api/vfio.html
"""

import os
import re

from attrs import evolve

from fpgaplugin.drivers.linux import sysfs
from fpgaplugin.drivers.probe import Probe
from fpgaplugin.hardware import Card, Fault, Node, Port, Reason

# vfio-pci, or a vendor's variant of it.
_DRIVER = re.compile(r"(.+[-_])?vfio[-_]pci")
_GROUP = "iommu-"
_UNPROTECTED = "vfio/noiommu-"
_GROUP_NODE = re.compile(r"vfio/(?:noiommu-)?(\d+)")
_DEVICE = re.compile(r"vfio\d+")
# The kernel lets a group be used while these drivers have other members of it.
_HARMLESS_DRIVERS = (None, "pci-stub", "pcieport")


def is_driver(name: str | None) -> bool:
    return bool(name and _DRIVER.fullmatch(name))


def _members(probe: Probe, function: str, group: str) -> list[str]:
    """The chart's pod does not see /sys/kernel, where a group lists them."""
    listed = sysfs.matching(f"{function}/iommu_group/devices", sysfs.PCI_ADDRESS)
    bus = f"{probe.discovery.sysfs_root}/bus/pci/devices"
    return listed or [f for f in sysfs.matching(bus, sysfs.PCI_ADDRESS) if group_of(f) == group]


def _foreign_member(members: list[str]) -> Fault | None:
    """An IOMMU group cannot be opened while the host drives any function in it."""
    for member in members:
        driver = sysfs.link_name(f"{member}/driver")
        if driver not in _HARMLESS_DRIVERS and not is_driver(driver):
            detail = f"{os.path.basename(member)} is in its IOMMU group, and is bound to {driver}"
            cure = "unbind the other function, or bind it to vfio-pci too"
            return Fault(Reason.CONFLICT, detail, cure=cure)
    return None


def group_of(function: str) -> str | None:
    number = sysfs.link_name(f"{function}/iommu_group")
    return f"{_GROUP}{number}" if number and number.isdecimal() else None


def group_behind(node: str) -> str | None:
    """The group that a node opens, if it is a group's."""
    found = _GROUP_NODE.fullmatch(node)
    return f"{_GROUP}{found[1]}" if found else None


def _group_nodes(probe: Probe, group: str) -> list[Node]:
    number = group.removeprefix(_GROUP)
    unprotected = f"{_UNPROTECTED}{number}"
    found = os.path.exists(probe.discovery.dev_root / unprotected)
    name = unprotected if found else f"vfio/{number}"
    return [probe.node(name), probe.node("vfio/vfio", shared=True)]


def _device_nodes(probe: Probe, function: str) -> list[Node]:
    """For IOMMUFD. Linux has had the folder since 6.1, and can have a node for it since 6.6."""
    folders = sysfs.matching(f"{function}/vfio-dev", _DEVICE)
    own = (probe.node(f"vfio/devices/{os.path.basename(folder)}") for folder in folders)
    nodes = [node for node in own if node.present]
    # Its holder can do nothing with it until it is bound to a context, which this node gives.
    context = probe.node("iommu", shared=True)
    return [*nodes, context] if nodes and context.present else nodes


def _nodes(probe: Probe, function: str, group: str) -> tuple[Node, ...]:
    legacy, modern = _group_nodes(probe, group), _device_nodes(probe, function)
    if any(node.shared for node in modern):  # a kernel can be built with IOMMUFD alone
        legacy = [node for node in legacy if node.present]
    return *legacy, *modern


def with_warning(card: Card) -> Card:
    """Remark on a card that VFIO hands out with no IOMMU in between."""
    if not any(node.name.startswith(_UNPROTECTED) for port in card.ports for node in port.nodes):
        return card
    detail = "VFIO is in no-IOMMU mode, so its holder can read and write all of the host's memory"
    return evolve(card, remarks=(*card.remarks, Fault(Reason.NO_IOMMU, detail)))


def read_port(probe: Probe, port: Port) -> tuple[Port, str | None]:
    """Give a function its nodes. They open its whole IOMMU group, which is returned too."""
    if (group := group_of(port.path)) is None:
        cure = "turn the IOMMU on, in the BIOS and on the kernel's command line"
        fault = Fault(Reason.NO_NODE, f"{port.name} has no IOMMU group", cure=cure)
        return evolve(port, fault=fault), None
    members = _members(probe, port.path, group)
    conflict = probe.watch_for(lambda: _foreign_member(members))
    return evolve(port, nodes=_nodes(probe, port.path, group), fault=conflict), group
