"""PCI functions that a rule in the config file calls cards: on XDMA, UIO, VFIO or any driver.

Nothing is known of the design, so a function is healthy if it has a driver and nodes, answers on
the bus, and is not too hot by any hwmon sensor that it has.
"""

import os
import re
from collections.abc import Iterator

from attrs import evolve

from fpgaplugin.drivers import hwmon, pci, sysfs
from fpgaplugin.drivers.probe import CardRule, Discovery, Probe
from fpgaplugin.hardware import Card, Fault, Node, PciFunction, Port, Reading, Reason

BUILT_IN_DRIVERS = frozenset({"dfl-pci", "intel-fpga-pci", "xocl", "xclmgmt"})
# Where the drivers of Intel cards put them, in a PCI function's folder.
_INTEL_CLASSES = ("fpga", "fpga_region")
# vfio-pci, or a vendor's variant of it.
_VFIO_DRIVER = re.compile(r"(.+[-_])?vfio[-_]pci")
# The kernel lets a group be used while these drivers have other members of it.
_HARMLESS_DRIVERS = (None, "pci-stub", "pcieport")
_BARREN = re.compile(r"power|msi_irqs|link|net|hwmon")
_DEVNAME = re.compile(r"^DEVNAME=(.+?)\r?$", re.MULTILINE)
_NODE_PART = re.compile(r"\w[\w.:+@-]*", re.ASCII)


def rule_for(discovery: Discovery, path: str) -> CardRule | None:
    """The first rule that matches a PCI function, of which this reads as little as it can."""
    rules = discovery.custom_cards
    for name in ("vendor", "device", "subsystem_vendor", "subsystem_device"):
        if any(getattr(rule, name) is not None for rule in rules):
            value = sysfs.number(f"{path}/{name}", 16)
            rules = tuple(rule for rule in rules if getattr(rule, name) in (None, value))
    return next(iter(rules), None)


def _driver_nodes(probe: Probe, path: str) -> Iterator[Node]:
    """The nodes of the devices that a driver has made beneath a function."""
    for folder in sysfs.descend(path, _BARREN):
        uevent = sysfs.read(f"{folder}/uevent")
        if isinstance(uevent, str) and (found := _DEVNAME.search(uevent)):
            name = found[1]
        elif os.path.isfile(f"{folder}/dev"):
            name = os.path.basename(folder).replace("!", "/")
        else:
            continue
        if all(map(_NODE_PART.fullmatch, name.split("/"))):  # so it stays below /dev
            yield probe.node(name)


def _foreign_member(path: str) -> Fault | None:
    """An IOMMU group cannot be opened while the host drives any function in it."""
    members = f"{path}/iommu_group/devices"
    for member in sysfs.matching(members, sysfs.PCI_ADDRESS):
        driver = sysfs.link_name(f"{member}/driver")
        if driver not in _HARMLESS_DRIVERS and not _VFIO_DRIVER.fullmatch(driver or ""):
            detail = f"{os.path.basename(member)} is in its IOMMU group, and is bound to {driver}"
            return Fault(Reason.CONFLICT, detail)
    return None


def _vfio_nodes(probe: Probe, group: str) -> tuple[Node, ...]:
    unprotected = f"vfio/noiommu-{group}"
    found = os.path.exists(probe.discovery.dev_root / unprotected)
    name = unprotected if found else f"vfio/{group}"
    return probe.node(name), probe.node("vfio/vfio", shared=True)


def _has_intel_card(path: str) -> bool:
    driver = sysfs.link_name(f"{path}/driver")
    return driver in BUILT_IN_DRIVERS and any(os.path.isdir(f"{path}/{c}") for c in _INTEL_CLASSES)


def _parent(path: str) -> str | None:
    """The Intel card that a function lives on, which is function 0 of its physical device."""
    physical = sysfs.follow(f"{path}/physfn") if os.path.islink(f"{path}/physfn") else path
    found = (folder for folder in (physical[:-1] + "0", physical) if _has_intel_card(folder))
    return next(map(os.path.basename, found), None)


def _read_port(probe: Probe, function: PciFunction, driver: str | None) -> tuple[Port, str | None]:
    """A function's nodes, and the IOMMU group that they stand for if it is under VFIO."""
    port = pci.as_port(function)
    if driver is None:
        return evolve(port, fault=Fault(Reason.INCOMPLETE, f"{port.name} has no driver")), None
    if not _VFIO_DRIVER.fullmatch(driver):
        nodes = sorted(set(_driver_nodes(probe, port.path)), key=lambda n: sysfs.natural(n.name))
        bare = Fault(Reason.NO_NODE, f"{driver} has made no device node beneath {port.name}")
        return evolve(port, nodes=tuple(nodes), fault=None if nodes else bare), None
    group = sysfs.link_name(f"{port.path}/iommu_group")
    if group is None or not group.isdecimal():
        return evolve(port, fault=Fault(Reason.NO_NODE, f"{port.name} has no IOMMU group")), None
    port = evolve(port, nodes=_vfio_nodes(probe, group), fault=_foreign_member(port.path))
    return port, f"iommu-{group}"


def read(probe: Probe, path: str) -> Card | None:
    rule = rule_for(probe.discovery, path)
    if rule is None or not sysfs.PCI_ADDRESS.fullmatch(os.path.basename(path)):
        return None
    driver = probe.watch_for(lambda: sysfs.link_name(f"{path}/driver"))
    if driver in BUILT_IN_DRIVERS:
        return None
    function = pci.read(path)
    port, group = _read_port(probe, function, driver)
    # The port's fault is the card's too, so that the cache remembers which group it was in.
    fault = pci.watch_answering(probe, path) or port.fault or hwmon.watch_temperatures(probe, path)
    return Card(
        id=function.address,
        driver="custom",
        path=path,
        vendor=pci.vendor(function),
        model=rule.model or pci.model(function),
        pci=function,
        ports=(port,),
        fault=fault,
        whole=True,
        resource=rule.resource,
        driver_version=sysfs.label(f"{path}/driver/module/version"),
        parent=_parent(path),
        group=group,
    )


def readings(card: Card) -> Iterator[Reading]:
    for port in card.ports:
        for reading in hwmon.readings(port.path):
            # The functions of one IOMMU group can have chips of one name.
            several = len(card.ports) > 1
            yield evolve(reading, source=f"{port.name} {reading.source}") if several else reading
