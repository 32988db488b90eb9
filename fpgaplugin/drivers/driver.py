"""All that the rest of the program knows of a card family."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Protocol

from attrs import field, frozen

from fpgaplugin.drivers.probe import Discovery, Probe
from fpgaplugin.drivers.sensors import Sensor
from fpgaplugin.hardware import Activity, Card, Fault, Node, PciFunction, Port, Reading

if TYPE_CHECKING:
    from fpgaplugin.drivers.images import ImageFormat
    from fpgaplugin.drivers.linux.host import Host
    from fpgaplugin.drivers.operations import Programming, Upkeep
    from fpgaplugin.drivers.simulation import Simulation


@frozen
class Obstacle:
    """Why a PCI function is no card."""

    reason: str
    cause: str
    fix: str


@frozen(kw_only=True)
class Recordable:
    """What a snapshot may take of a family's cards, beyond what PCI and hwmon show of any card.

    Patterns are regular expressions for the end of a path. Leave out whatever can block, clears on
    reading or identifies a site.
    """

    #: File names, by their folder.
    files: Mapping[str, str] = field(factory=dict)
    links: tuple[str, ...] = ()
    #: Those of the files that hold a serial number, which is masked.
    serials: tuple[str, ...] = ()
    #: Those that ask a sensor, and so are read last.
    sensors: tuple[str, ...] = ()
    #: Plain paths below the sysfs root, of files that are beneath no card.
    elsewhere: tuple[str, ...] = ()


class Driver(Protocol):
    """One kernel interface. Subclass it, and override what the defaults do not fit."""

    #: What its cards have as ``Card.driver``.
    name: str
    #: The sysfs folder in which an entry may be one of its cards.
    folder: str = "bus/pci/devices"
    #: The PCI drivers whose functions are its own.
    kernel_drivers: frozenset[str] = frozenset()
    #: Whether a custom rule may have one of those. A family that is newer than users' rules must
    #: allow it, and leave such a function alone in :meth:`read`.
    yields_to_rules: bool = False
    #: Uevents of these subsystems, and of ``pci``, can announce one of its cards.
    subsystems: frozenset[str] = frozenset()
    #: Patterns for the names, of nodes or in a uevent's path, that only its cards have.
    part_names: tuple[str, ...] = ()
    #: Patterns for the nodes whose closing means that a card may have been programmed.
    programming_nodes: tuple[str, ...] = ()
    #: The names of its cards' makers, by PCI vendor ID.
    vendors: Mapping[int, str] = {}
    recordable: Recordable = Recordable()

    def read(self, probe: Probe, path: str) -> Card | None:
        """Read an entry of :attr:`folder`. The caller fills in the vendor, and judges heat."""

    def thermometers(self, discovery: Discovery, card: Card) -> Iterable[Sensor]:
        """The temperatures to poll. ``card`` is as :meth:`read` gave it, and has no fault."""
        return ()

    def readings(self, card: Card) -> Iterator[Reading | Sensor]:
        """All that a joined card can measure, the quickest first. The caller reads each sensor."""
        return iter(())

    def activity(self, card: Card) -> Activity | None:
        """None if that cannot be told without disturbing the card. It may block."""
        return None

    def debug_nodes(self, probe: Probe, card: Card) -> Iterable[Node]:
        """What ``--jtag`` adds to a whole card's grant, beside its cable. All must be present."""
        return ()

    def current_nodes(self, port: Port) -> tuple[Node, ...] | None:
        """None if the port has gone. This runs on the event loop, so it may read no attribute."""
        return port.nodes if os.path.isdir(port.path) else None

    def objection_to_group(self, members: Sequence[Card]) -> Fault | None:
        """What is wrong with making one card of these, which share a ``Card.group``."""
        return None

    def card_of(self, function: str) -> str | None:
        """The ID of the card that the PCI function in this folder lives on, if it is ours."""
        return None

    # For commands that look once.

    def notice_stuck_ports(self, card: Card) -> Card:
        """Tell ports that will stay busy from those that are being programmed."""
        return card

    def model(self, function: PciFunction) -> str | None:
        return None

    def recognises(self, function: PciFunction) -> bool:
        """Whether its IDs show it to be an FPGA, though it may not be one for this driver."""
        return False

    def binding(self, function: PciFunction) -> str | None:
        """How to give a function this driver, if the driver is built for it."""
        return None

    def obstacle(self, function: PciFunction) -> Obstacle | None:
        """Why no card was made of a function, where there is more to say than who has it."""
        return None

    def unrecordable(self, function: str) -> tuple[str, ...]:
        """The starts of paths that :attr:`recordable` allows, but not beneath this function."""
        return ()

    def loaded_functions(self, card: Card) -> Mapping[str, str]:
        """By port key, where that is not polled and so is not in the inventory. It may block."""
        return {}

    # Each of these imports what it returns, so that a daemon pays only for what it uses.

    def programming(self) -> "Programming | None":
        return None

    def upkeep(self, host: "Host", card: Card) -> "Upkeep | None":
        return None

    def image_formats(self) -> "Sequence[ImageFormat]":
        return ()

    def simulations(self) -> "Mapping[str, Simulation]":
        """By the name that ``simulate --driver`` takes."""
        return {}
