"""PCI functions that are handed to user space through VFIO.

https://docs.kernel.org/driver-api/vfio.html
"""

import os
import re

from attrs import evolve

from fpgaplugin.drivers.linux import sysfs
from fpgaplugin.drivers.probe import Probe
from fpgaplugin.hardware import Fault, Node, Port, Reason

# vfio-pci, or a vendor's variant of it.
_DRIVER = re.compile(r"(.+[-_])?vfio[-_]pci")
_GROUP = "iommu-"
# The kernel lets a group be used while these drivers have other members of it.
_HARMLESS_DRIVERS = (None, "pci-stub", "pcieport")


def is_driver(name: str | None) -> bool:
    return bool(name and _DRIVER.fullmatch(name))


def _foreign_member(function: str) -> Fault | None:
    """An IOMMU group cannot be opened while the host drives any function in it."""
    for member in sysfs.matching(f"{function}/iommu_group/devices", sysfs.PCI_ADDRESS):
        driver = sysfs.link_name(f"{member}/driver")
        if driver not in _HARMLESS_DRIVERS and not is_driver(driver):
            detail = f"{os.path.basename(member)} is in its IOMMU group, and is bound to {driver}"
            cure = "unbind the other function, or bind it to vfio-pci too"
            return Fault(Reason.CONFLICT, detail, cure=cure)
    return None


def group_of(function: str) -> str | None:
    number = sysfs.link_name(f"{function}/iommu_group")
    return f"{_GROUP}{number}" if number and number.isdecimal() else None


def _nodes(probe: Probe, group: str) -> tuple[Node, ...]:
    number = group.removeprefix(_GROUP)
    unprotected = f"vfio/noiommu-{number}"
    found = os.path.exists(probe.discovery.dev_root / unprotected)
    name = unprotected if found else f"vfio/{number}"
    return probe.node(name), probe.node("vfio/vfio", shared=True)


def read_port(probe: Probe, port: Port) -> tuple[Port, str | None]:
    """Give a function its nodes. They open its whole IOMMU group, which is returned too."""
    if (group := group_of(port.path)) is None:
        cure = "turn the IOMMU on, in the BIOS and on the kernel's command line"
        fault = Fault(Reason.NO_NODE, f"{port.name} has no IOMMU group", cure=cure)
        return evolve(port, fault=fault), None
    conflict = probe.watch_for(lambda: _foreign_member(port.path))
    return evolve(port, nodes=_nodes(probe, group), fault=conflict), group
