"""Turns sysfs into :class:`~fpgaplugin.hardware.Card` values, one package per card family.

Looking never changes a card: nothing here opens a device node, writes a file, or reads a file that
clears on reading. Reads can block, so only :func:`entries`, :func:`is_entry`, :func:`lineage`,
:func:`exists`, :func:`outline`, :func:`join` and :func:`current_nodes`, which read no attribute,
may run on the event loop.
"""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from importlib import import_module

from attrs import evolve

from fpgaplugin.drivers import cables, joining, sensors
from fpgaplugin.drivers.custom import Custom
from fpgaplugin.drivers.driver import Driver
from fpgaplugin.drivers.linux import pci, sysfs, vfio
from fpgaplugin.drivers.probe import Discovery, Probe
from fpgaplugin.drivers.rules import CableRule, CardRule
from fpgaplugin.hardware import Card, Node, PciFunction, Port, Reading, SetAside
from fpgaplugin.text import printable

__all__ = ["CableRule", "CardRule", "Discovery", "Driver", "Probe"]

#: A card family is a package here with a tuple called ``DRIVERS``, and its name in this line.
_FAMILIES = ("intel", "ami", "xrt")

_BUILT_IN = [d for family in _FAMILIES for d in import_module(f"{__name__}.{family}").DRIVERS]
#: In the order in which they are asked. Rules get what no family wants.
DRIVERS: tuple[Driver, ...] = (*_BUILT_IN, Custom(_BUILT_IN))


def _any_of(patterns: Iterable[str]) -> re.Pattern[str]:
    return re.compile("|".join(dict.fromkeys(patterns)))


_BY_NAME = {driver.name: driver for driver in DRIVERS}
_VENDORS = {number: name for driver in DRIVERS for number, name in driver.vendors.items()}
#: The sysfs folders in which an entry may be a card, and the drivers to ask.
FOLDERS = {d.folder: [other for other in DRIVERS if other.folder == d.folder] for d in DRIVERS}
#: Uevents of these subsystems can announce a card that is not known yet.
SUBSYSTEMS = frozenset({"pci"}).union(*(driver.subsystems for driver in DRIVERS))
KERNEL_DRIVERS = frozenset[str]().union(*(driver.kernel_drivers for driver in DRIVERS))
FPGA_NAME = _any_of(name for driver in DRIVERS for name in driver.part_names)
MANAGEMENT_NODE = _any_of(name for driver in DRIVERS for name in driver.programming_nodes)
_PARTS = "bus/platform/devices"


def driver_of(card: Card) -> Driver:
    return _BY_NAME[card.driver]


def why_unprogrammable(card: Card) -> str | None:
    programming = driver_of(card).programming()
    return programming.obstacle(card) if programming else "its driver loads no images"


def entries(discovery: Discovery, folder: str) -> list[str]:
    """The names in one of :data:`FOLDERS`; none where the driver is not loaded."""
    return sysfs.listing(f"{discovery.sysfs_root}/{folder}")


def is_entry(discovery: Discovery, folder: str, name: str) -> bool:
    """Whether :func:`entries` would have this name, which is one step of a path."""
    path = f"{discovery.sysfs_root}/{folder}/{name}"
    return name not in ("", ".", "..") and os.path.lexists(path)


def lineage(discovery: Discovery, name: str) -> list[str]:
    """A name from an event and, for a card's part, those of the devices that it is beneath."""
    link = f"{discovery.sysfs_root}/{_PARTS}/{name}"
    path = sysfs.follow(link) if FPGA_NAME.fullmatch(name) else link
    return [name] if path == link else path.removeprefix(f"{discovery.sysfs_root}/").split("/")


def exists(discovery: Discovery, name: str) -> bool:
    """Whether a card's part of this name is there, as opposed to having just been removed."""
    folders = discovery.dev_root, discovery.sysfs_root / _PARTS
    return any(os.path.lexists(folder / name) for folder in folders)


def model(function: PciFunction) -> str | None:
    """What a function's IDs say that it is, whichever driver has it."""
    known = (driver.model(function) for driver in DRIVERS)
    return next(filter(None, known), None) or pci.ids(function)


def _named(card: Card) -> Card:
    if card.pci is None or card.pci.vendor_id is None:
        return card
    vendor = _VENDORS.get(card.pci.vendor_id, f"{card.pci.vendor_id:#06x}")
    return evolve(card, vendor=vendor, model=card.model or model(card.pci))


def read(probe: Probe, folder: str, entry: str) -> Card | None:
    """Read one entry. A card of several PCI functions is read in parts, for :func:`join`."""
    link = f"{probe.discovery.sysfs_root}/{folder}/{entry}"
    path = sysfs.follow(link)
    if not os.path.isdir(path):
        path = os.path.realpath(link)  # a link on the way, or a target that is not there yet
    if not os.path.isdir(path):
        probe.watch_for(lambda: os.path.isdir(link))
        return None
    for driver in FOLDERS[folder]:
        if card := driver.read(probe, path):
            card = sensors.with_rules(_named(card), probe.discovery.sensors, probe.mates)
            card = vfio.with_warning(card)
            if probe.discovery.jtag:
                card = cables.claim(probe, card, driver.debug_nodes(probe, card))
            if card.fault:
                return card
            thermometers = driver.thermometers(probe.discovery, card)
            heat = sensors.watch_temperatures(probe, card, thermometers)
            return evolve(card, fault=heat) if heat else card
    return None


def outline(discovery: Discovery, folder: str, entry: str) -> Card:
    """Name a card that could not be read at all."""
    path = sysfs.follow(f"{discovery.sysfs_root}/{folder}/{entry}")
    name = printable(os.path.basename(pci.enclosing(path) or entry))
    bound, asked = sysfs.link_name(f"{path}/driver"), FOLDERS[folder]
    driver = next((driver for driver in asked if bound in driver.kernel_drivers), asked[-1])
    return Card(id=name, driver=driver.name, path=path)


def join(parts: Iterable[Card]) -> dict[str, Card]:
    """Put the functions of each card together. A card of one part passes through untouched."""
    return joining.join(parts, driver_of)


def current_nodes(card: Card, port: Port) -> tuple[Node, ...] | None:
    """A port's nodes at this moment, or None if it has gone since it was read."""
    if card.cable and not all(map(os.path.isdir, card.cable.folders)):
        return None  # and its numbers may be another cable's by now
    return driver_of(card).current_nodes(port)


def notice_stuck_ports(card: Card) -> Card:
    """Find at one look the stuck ports that the daemon finds by waiting."""
    return driver_of(card).notice_stuck_ports(card)


def readings(
    card: Card, set_aside: Callable[[SetAside], None] = lambda value: None
) -> Iterator[Reading]:
    """Read a card's sensors, the quickest first. What is not believed goes to ``set_aside``."""
    functions = [port.pci for port in card.ports] if card.whole and card.ports else [card.pci]
    for source in (*map(pci.readings, filter(None, functions)), driver_of(card).readings(card)):
        yield from sensors.believable(card, source, set_aside)
