"""Turns sysfs into :class:`~fpgaplugin.hardware.Card` values, one module per kernel interface.

Looking never changes a card: nothing here opens a device node, writes a file, or reads a file that
clears on reading. Reads can block, so only :func:`entries`, :func:`outline`, :func:`join` and
:func:`current_nodes`, which never touch the hardware, may run on the event loop.
"""

import os
import re
from collections.abc import Callable, Iterator

from fpgaplugin.drivers import custom, dfl, opae, pci, sysfs, xrt
from fpgaplugin.drivers.joining import join
from fpgaplugin.drivers.probe import CardRule, Discovery, Probe
from fpgaplugin.hardware import Card, Node, Port, Reading
from fpgaplugin.text import printable

__all__ = ["CardRule", "Discovery", "Probe", "join"]

#: The sysfs folders in which an entry may be a card, and the drivers to ask, in order.
FOLDERS: dict[str, dict[str, Callable[[Probe, str], Card | None]]] = {
    "class/fpga": {"opae": opae.read},
    "class/fpga_region": {"dfl": dfl.read},
    "bus/pci/devices": {"xrt": xrt.read, "custom": custom.read},
}
_READINGS: dict[str, Callable[[Card], Iterator[Reading]]] = {
    "opae": opae.readings,
    "dfl": dfl.readings,
    "xrt": xrt.readings,
    "custom": custom.readings,
}
#: Uevents of these subsystems can announce a card that is not known yet.
SUBSYSTEMS = frozenset({"pci", "fpga", "fpga_region", "xrt_user", "xrt_mgmt", "vfio", "uio"})
#: Names, of nodes or in a uevent's path, that can only belong to an FPGA.
FPGA_NAME = re.compile(r"(dfl|intel-fpga)-(port|fme|dev)\.\d+|xclmgmt\d+")
MANAGEMENT_NODE = re.compile(r"(dfl|intel-fpga)-fme\.\d+")


def entries(discovery: Discovery, folder: str) -> list[str]:
    """The names in one of :data:`FOLDERS`; none where the driver is not loaded."""
    return sysfs.listing(f"{discovery.sysfs_root}/{folder}")


def exists(discovery: Discovery, name: str) -> bool:
    """Whether a port or FME of this name is there, as opposed to having just been removed."""
    folders = discovery.dev_root, discovery.sysfs_root / "bus/platform/devices"
    return any(os.path.lexists(folder / name) for folder in folders)


def read(probe: Probe, folder: str, entry: str) -> Card | None:
    """Read one entry. A card of several PCI functions is read in parts, for :func:`join`."""
    link = f"{probe.discovery.sysfs_root}/{folder}/{entry}"
    path = sysfs.follow(link)
    if not os.path.isdir(path):
        path = os.path.realpath(link)  # a link on the way, or a target that is not there yet
    if not os.path.isdir(path):
        probe.watch_for(lambda: os.path.isdir(link))
        return None
    return next(filter(None, (ask(probe, path) for ask in FOLDERS[folder].values())), None)


def outline(discovery: Discovery, folder: str, entry: str) -> Card:
    """Name a card that could not be read at all."""
    path = sysfs.follow(f"{discovery.sysfs_root}/{folder}/{entry}")
    name = printable(os.path.basename(pci.enclosing(path) or entry))
    driver = next(iter(FOLDERS[folder]))
    if (
        driver == "xrt"
        and not os.path.exists(f"{path}/user_pf")
        and custom.rule_for(discovery, path)
    ):
        driver = "custom"
    return Card(id=name, driver=driver, path=path)


def current_nodes(card: Card, port: Port) -> tuple[Node, ...] | None:
    """A port's nodes at this moment, or None if it has gone since it was read."""
    if card.driver == "xrt":
        return xrt.current_nodes(port)
    return port.nodes if os.path.isdir(port.path) else None


def readings(card: Card) -> Iterator[Reading]:
    """Read a card's sensors, the quickest first."""
    functions = [port.pci for port in card.ports] if card.whole and card.ports else [card.pci]
    for function in filter(None, functions):
        yield from pci.readings(function)
    yield from _READINGS[card.driver](card)
