"""PCI functions that a rule in the config file calls cards: on XDMA, UIO, VFIO or any driver.

Nothing is known of the design, so a function is healthy if it has a driver and nodes, answers on
the bus, and is not too hot by any hwmon sensor that it has.
"""

import os
import re
from collections.abc import Iterator, Sequence

from attrs import evolve

from fpgaplugin.drivers.driver import Driver
from fpgaplugin.drivers.linux import hwmon, pci, sysfs, vfio
from fpgaplugin.drivers.probe import Discovery, Probe
from fpgaplugin.drivers.sensors import Sensor
from fpgaplugin.hardware import Card, Fault, PciFunction, Port, Quantity, Reason
from fpgaplugin.text import quoted

_DEVNAME = re.compile(r"^DEVNAME=(.+?)\r?$", re.MULTILINE)
_NODE_PART = re.compile(r"\w[\w.:+@-]*", re.ASCII)


def _node_names(path: str) -> Iterator[str]:
    """Of the devices that a driver has made beneath a function."""
    for folder in sysfs.descend(path):
        uevent = sysfs.read(f"{folder}/uevent")
        if isinstance(uevent, str) and (found := _DEVNAME.search(uevent)):
            yield found[1]
        elif os.path.isfile(f"{folder}/dev"):
            yield os.path.basename(folder).replace("!", "/")


def _is_plain(node: str) -> bool:
    """Whether it stays below /dev, and is safe in a grant."""
    return all(map(_NODE_PART.fullmatch, node.split("/")))


def _left_out(node: str) -> Fault:
    detail = f"its node {quoted(node)} is left out of grants, since that is no plain path"
    return Fault(Reason.NO_NODE, detail, cure="have its driver give the node a plainer name")


def _read_port(
    probe: Probe, function: PciFunction, driver: str | None, names: list[str]
) -> tuple[Port, str | None]:
    """A function's nodes, and the IOMMU group that they stand for if it is under VFIO."""
    port = pci.as_port(function)
    if driver is None:
        cure = "load its driver, or bind it to vfio-pci"
        unbound = Fault(Reason.INCOMPLETE, f"{port.name} has no driver", cure=cure)
        return evolve(port, fault=unbound), None
    if vfio.is_driver(driver):
        return vfio.read_port(probe, port)
    nodes = [probe.node(name) for name in names if _is_plain(name)]
    bare = Fault(
        Reason.NO_NODE,
        f"{driver} has made no device node beneath {port.name}",
        cure="check that its driver makes its nodes children of the PCI function",
    )
    return evolve(port, nodes=tuple(nodes), fault=None if nodes else bare), None


class Custom(Driver):
    name = "custom"
    subsystems = frozenset({"vfio", "uio"})

    def __init__(self, built_in: Sequence[Driver]) -> None:
        self._built_in = built_in

    def read(self, probe: Probe, path: str) -> Card | None:
        rule = probe.discovery.rule_for(path)
        if rule is None or not sysfs.PCI_ADDRESS.fullmatch(os.path.basename(path)):
            return None
        driver = probe.watch_for(lambda: sysfs.link_name(f"{path}/driver"))
        if any(driver in o.kernel_drivers and not o.yields_to_rules for o in self._built_in):
            return None
        function = pci.read(path)
        names = sorted(set(_node_names(path)), key=sysfs.natural)
        port, group = _read_port(probe, function, driver, names)
        return Card(
            id=function.address,
            driver=self.name,
            path=path,
            model=rule.model,
            pci=function,
            ports=(port,),
            # The port's fault is the card's too, so that the cache remembers which group it was in.
            fault=pci.watch_answering(probe, path) or port.fault,
            whole=True,
            resource=rule.resource,
            driver_version=sysfs.label(f"{path}/driver/module/version"),
            parent=next(filter(None, (other.card_of(path) for other in self._built_in)), None),
            group=group,
            remarks=tuple(_left_out(name) for name in names if not _is_plain(name)),
        )

    def thermometers(self, discovery: Discovery, card: Card) -> Iterator[Sensor]:
        return hwmon.beneath(card.path, Quantity.TEMPERATURE)

    def readings(self, card: Card) -> Iterator[Sensor]:
        for port in card.ports:
            for sensor in hwmon.beneath(port.path):
                # The functions of one IOMMU group can have chips of one name.
                several = len(card.ports) > 1
                yield evolve(sensor, source=f"{port.name} {sensor.source}") if several else sensor
