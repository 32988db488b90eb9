"""What a node's FPGAs are, as frozen values. Whatever a card does not report is ``None``."""

from collections.abc import Mapping
from enum import StrEnum

from attrs import field, frozen


class Reason(StrEnum):
    """Why a device cannot be handed out. docs/troubleshooting.md has the cure for each."""

    # The hardware has failed.
    DEAD = "dead"
    FATAL_ERROR = "fatal-error"
    OVERHEATED = "overheated"
    STUCK = "stuck"
    HUNG = "hung"
    UNREADABLE = "unreadable"
    FIREWALL = "firewall"
    BAD_STATE = "bad-state"
    RECOVERING = "recovering"
    # It is not, or not yet, fit for use.
    PROGRAMMING = "programming"
    RESETTING = "resetting"
    OFFLINE = "offline"
    NOT_READY = "not-ready"
    FACTORY_IMAGE = "factory-image"
    INCOMPLETE = "incomplete"
    NO_NODE = "no-node"
    BAD_ID = "bad-id"
    CONFLICT = "conflict"
    MISSING = "missing"
    # It works, and is kept back.
    EMPTY = "empty"
    NO_REGION = "no-region"
    IGNORED = "ignored"
    CORDONED = "cordoned"
    HELD = "held"
    STALE_PATH = "stale-path"
    NO_CDI_SPEC = "no-cdi-spec"


@frozen
class Fault:
    """A reason, and a sentence for people. It quotes no live reading, or each would be a change."""

    reason: Reason
    detail: str

    def __str__(self) -> str:
        return f"{self.reason}: {self.detail}"


@frozen(kw_only=True)
class PciFunction:
    address: str
    #: Its folder in sysfs.
    path: str
    vendor_id: int | None = None
    device_id: int | None = None
    numa_node: int | None = None
    #: The root complex (``pci0000:00``), then each bridge down to this function.
    ancestors: tuple[str, ...] = ()


@frozen
class Node:
    """A device node."""

    #: Its path below /dev.
    name: str
    present: bool = True
    #: Used by the holders of other devices too, as /dev/vfio/vfio is.
    shared: bool = False


@frozen(kw_only=True)
class Port:
    """The slot through which a workload reaches the fabric."""

    #: The kernel's name, which can change on a rescan: ``dfl-port.0``, or a PCI address.
    name: str
    path: str
    nodes: tuple[Node, ...]
    #: Its number on the card, which the ioctls take.
    index: int | None = None
    #: Differs from the card's for a port on a virtual function.
    pci: PciFunction | None = None
    function_id: str | None = None
    #: Known to have no function loaded, as opposed to one that cannot be read.
    empty: bool = False
    fault: Fault | None = None

    @property
    def key(self) -> str:
        """Names the physical port, whatever number the kernel gives it."""
        if self.pci is None or self.index is None:
            return self.name
        return f"{self.pci.address}-port{self.index}"


@frozen(kw_only=True)
class Region:
    """A card's management side: Intel's FME, or an Alveo's management function."""

    name: str
    path: str
    nodes: tuple[Node, ...]
    #: The static shell, which decides what bitstreams fit.
    interface_id: str | None = None
    fault: Fault | None = None


@frozen(kw_only=True, cache_hash=True)
class Card:
    #: The PCI address, or the kernel's name for a card that has no PCI parent.
    id: str
    #: ``dfl``, ``opae``, ``xrt`` or ``custom``.
    driver: str
    path: str
    vendor: str | None = None
    model: str | None = None
    pci: PciFunction | None = None
    region: Region | None = None
    ports: tuple[Port, ...] = ()
    #: Of the card as a whole; its region and ports have their own.
    fault: Fault | None = None
    #: One device in every mode, instead of one per port or region.
    whole: bool = False
    #: The resource name of a whole card, unless an alias replaces it.
    resource: str | None = None
    shell: str | None = None
    serial: str | None = None
    driver_version: str | None = None
    #: The ID of the card that this function lives on, and fails with.
    parent: str | None = None
    #: Shared by functions that can only be handed out together.
    group: str | None = None

    @property
    def parts(self) -> tuple[Port | Region, ...]:
        """All that has a name and nodes of its own."""
        return (*self.ports, self.region) if self.region else self.ports


class Quantity(StrEnum):
    """What a reading measures. Values are in base units."""

    TEMPERATURE = "temperature"  # °C
    POWER = "power"  # W
    VOLTAGE = "voltage"  # V
    CURRENT = "current"  # A
    ENERGY = "energy"  # J
    FAN = "fan"  # revolutions a minute
    THROTTLE = "throttle"  # 0 at full speed, 1 when stopped
    ERROR_BITS = "error-bits"  # a register's bit mask
    LINK_SPEED = "link-speed"  # transfers a second
    LINK_WIDTH = "link-width"  # lanes
    AER_COUNT = "aer-count"


@frozen
class Reading:
    """One sensor's value. Readings are taken on request and are part of no inventory."""

    quantity: Quantity
    #: The part of the card that has the sensor: a hwmon chip, a port, a PCI function.
    source: str
    sensor: str
    value: float
    #: By hwmon's names: ``min``, ``max``, ``crit``, ``emergency``.
    limits: Mapping[str, float] = field(factory=dict, hash=False)
