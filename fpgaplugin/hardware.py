"""What a node's FPGAs are, as frozen values. Whatever a card does not report is ``None``."""

from collections.abc import Mapping
from enum import StrEnum
from typing import Self

from attrs import field, frozen

from fpgaplugin.text import matches


class Kind(StrEnum):
    """What a reason says of the hardware. Logs, Events, alerts and the hold-down go by this."""

    #: It has gone wrong, and has to stay well for the hold-down before it is offered again.
    FAILED = "failed"
    #: It is not, or not yet, set up for use. Every hot-plug passes through these.
    UNREADY = "unready"
    #: It is in the middle of something that ends by itself.
    BUSY = "busy"
    #: Nothing is known against it, and it is kept back.
    WITHHELD = "withheld"


class Reason(StrEnum):
    """Why a device cannot be handed out. The comments go into docs/reference/reasons.md."""

    kind: Kind
    #: Whether a person should look at it.
    is_problem: bool

    def __new__(cls, name: str, kind: Kind = Kind.FAILED, is_problem: bool = False) -> Self:
        reason = str.__new__(cls, name)
        reason._value_, reason.kind = name, kind
        reason.is_problem = is_problem or kind in (Kind.FAILED, Kind.UNREADY)
        return reason

    #: Its registers or its PCI configuration read as all ones, so it does not answer.
    DEAD = "dead", Kind.FAILED
    #: An Intel card's management engine has recorded a fatal error.
    FATAL_ERROR = "fatal-error", Kind.FAILED
    #: A sensor is at its critical temperature, or at `--temperature-limit`.
    OVERHEATED = "overheated", Kind.FAILED
    #: A failed programming has left a port disabled, or an Alveo's reset has lasted 120 s.
    STUCK = "stuck", Kind.FAILED
    #: A read of it from sysfs does not return.
    HUNG = "hung", Kind.FAILED
    #: A read of it from sysfs fails.
    UNREADABLE = "unreadable", Kind.FAILED
    #: An Alveo's firewall has cut off a design that hung the card's bus.
    FIREWALL = "firewall", Kind.FAILED
    #: An Alveo's command scheduler has given up.
    BAD_STATE = "bad-state", Kind.FAILED
    #: Its ID or its shell's name is rubbish, or cannot name a resource.
    BAD_ID = "bad-id", Kind.FAILED
    #: It was seen on this node before, and is gone.
    MISSING = "missing", Kind.FAILED
    #: It failed, and no step of its recovery helped.
    GIVEN_UP = "given-up", Kind.FAILED

    #: XRT has taken it offline, or an administrator has shut it down.
    OFFLINE = "offline", Kind.UNREADY
    #: XRT says that it is not ready.
    NOT_READY = "not-ready", Kind.UNREADY
    #: An Alveo runs its factory or recovery image, and has no shell.
    FACTORY_IMAGE = "factory-image", Kind.UNREADY
    #: A part of it is absent or has no driver, such as a port or one of a U30's chips.
    INCOMPLETE = "incomplete", Kind.UNREADY
    #: Its device node does not exist.
    NO_NODE = "no-node", Kind.UNREADY
    #: An Open FPGA Stack card has no PCI function under VFIO.
    NO_VFIO = "no-vfio", Kind.UNREADY
    #: With `--jtag`, its cable is absent. It is withheld only if the config names the cable.
    NO_CABLE = "no-cable", Kind.UNREADY
    #: Two cards claim one name or node, or the host drives part of its IOMMU group.
    CONFLICT = "conflict", Kind.UNREADY
    #: After a renumbering, a path that another pod was given leads to it or to its cable.
    STALE_PATH = "stale-path", Kind.UNREADY

    #: A function is being loaded on it.
    PROGRAMMING = "programming", Kind.BUSY
    #: It is being cleaned for the first time, by hand, or for over three minutes.
    CLEANING = "cleaning", Kind.BUSY
    #: It had failed, and is being recovered or must stay well for `--hold-down`.
    RECOVERING = "recovering", Kind.BUSY
    #: An Alveo is being reset.
    RESETTING = "resetting", Kind.BUSY, True

    #: No function is loaded on it.
    EMPTY = "empty", Kind.WITHHELD
    #: `--ignore`, `--match` or `--require-alias` withdraws it.
    IGNORED = "ignored", Kind.WITHHELD
    #: An operator has taken it out of service.
    CORDONED = "cordoned", Kind.WITHHELD
    #: A workload has it, perhaps under another resource's name.
    HELD = "held", Kind.WITHHELD
    #: It has another tenant's leavings, and cannot be cleaned at the moment.
    DIRTY = "dirty", Kind.WITHHELD, True
    #: It may be held, cordoned, ignored or dirty, and what would tell cannot be read yet.
    UNVERIFIED = "unverified", Kind.WITHHELD, True
    #: The mode or the naming needs the card's management engine, and this machine lacks it.
    NO_REGION = "no-region", Kind.WITHHELD, True
    #: Its only node can write its flash, as a V80's can, and the mode grants no such node.
    MANAGEMENT_ONLY = "management-only", Kind.WITHHELD, True
    #: The CDI spec cannot be written.
    NO_CDI_SPEC = "no-cdi-spec", Kind.WITHHELD, True

    #: It is under VFIO with no IOMMU, so its holder can reach all of the host's memory.
    #: This is only a warning: the card is still offered.
    NO_IOMMU = "no-iommu", Kind.WITHHELD

    @property
    def is_by_operator(self) -> bool:
        """Whether someone chose this, and may be working on the card."""
        return self in (Reason.CORDONED, Reason.IGNORED)


@frozen
class Fault:
    """A reason, and a sentence for people. It quotes no live reading, or each would be a change."""

    reason: Reason
    detail: str
    #: What to do about this very cause, where that is more exact than the reason's general cure.
    cure: str | None = field(default=None, eq=False, kw_only=True)
    #: Names what showed it. The fault stands for as long as that cannot be believed.
    evidence: str | None = field(default=None, eq=False, kw_only=True)
    #: The card works, and waits for a step that its site takes after every boot.
    is_routine: bool = field(default=False, eq=False, kw_only=True)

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

    @property
    def place(self) -> str:
        """Its slot and the way there, which a new design leaves as they are."""
        return "/".join((*self.ancestors, self.address.rpartition(".")[0]))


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
    #: It can be programmed, but never shows its function, which the card's other ports lead to.
    opaque: bool = False
    #: For one of those, which is a PCI function under VFIO: where it is on the card, as ``pf0vf1``.
    place: str | None = None
    #: Shared by ports that can only be handed out together.
    group: str | None = None
    #: The names of those of its nodes that are its own only by a rule's word.
    presumed: tuple[str, ...] = ()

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
    #: The design is part of the shell, and no bitstream can be loaded.
    fixed: bool = False


class Pairing(StrEnum):
    """How it is known which cable is a card's."""

    CONFIG = "config"
    SERIAL = "serial"
    MEMORY = "memory"


@frozen(kw_only=True)
class Cable:
    """A card's JTAG cable, or why it has none."""

    #: The USB serial number that was looked for.
    serial: str | None
    pairing: Pairing
    #: Its USB bus and ports, as ``1-4.2``. None if there is a ``problem``.
    usb: str | None = None
    nodes: tuple[Node, ...] = ()
    #: The nodes' folders in sysfs.
    folders: tuple[str, ...] = ()
    #: The names of all nodes that may lead to the card over USB, whether or not they are granted.
    ways_in: frozenset[str] = frozenset()
    #: The ``PciFunction.place`` of the card's physical function.
    place: str | None = None
    problem: Fault | None = None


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


@frozen(kw_only=True)
class SensorRule:
    """An operator's word on some sensors, which counts for more than the card's."""

    #: A glob for the sensor's name, or for ``source/name``.
    sensor: str
    #: If there are any, one of these globs must match the card.
    cards: tuple[str, ...] = ()
    exclude: bool = False
    #: In °C, in place of the sensor's own critical limit.
    limit: float | None = None

    def covers(self, quantity: Quantity, source: str, name: str) -> bool:
        if not self.exclude and (self.limit is None or quantity is not Quantity.TEMPERATURE):
            return False
        # Brackets are common in sensors' names, so they stand for themselves.
        return matches(self.sensor.replace("[", "[[]"), [name, f"{source}/{name}"])


@frozen(kw_only=True, cache_hash=True)
class Card:
    #: The PCI address, or the kernel's name for a card that has no PCI parent.
    id: str
    #: The name of the driver that read it, such as ``dfl`` or ``xrt``.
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
    #: Its ports' nodes can flash it, so it is offered only where management nodes are granted.
    management_only: bool = False
    #: The resource name of a whole card, unless an alias replaces it.
    resource: str | None = None
    shell: str | None = None
    #: Tells two builds of one shell apart.
    timestamp: str | None = None
    serial: str | None = None
    #: It has a serial number, and did not give it.
    serial_unread: bool = False
    driver_version: str | None = None
    #: The ID of the card that this function lives on, and fails with.
    parent: str | None = None
    #: Shared by functions that can only be handed out together.
    group: str | None = None
    #: How many functions that group has when it is whole, if that is known.
    group_size: int | None = None
    #: The addresses of its PCI functions that are neither ``pci`` nor a port's, such as an Alveo's
    #: management function.
    functions: tuple[str, ...] = ()
    #: The addresses of PCI functions that would be its ports if they were under VFIO.
    spare_functions: tuple[str, ...] = ()
    #: The addresses of PCI functions that would be its ports if no custom rule had them.
    lent_functions: tuple[str, ...] = ()
    #: None unless cables are looked for. Its nodes are among those of the first port.
    cable: Cable | None = None
    #: What limits its use without making it unhealthy.
    remarks: tuple[Fault, ...] = ()
    #: Those of the configured rules that are for this card.
    sensor_rules: tuple[SensorRule, ...] = ()
    #: Where its sensors are in sysfs, if it takes a search to find them.
    sensor_folders: tuple[str, ...] = ()

    @property
    def parts(self) -> tuple[Port | Region, ...]:
        """All that has a name and nodes of its own."""
        return (*self.ports, self.region) if self.region else self.ports

    @property
    def warnings(self) -> tuple[Fault, ...]:
        """The remarks that must not wait for someone to run `doctor`."""
        return tuple(remark for remark in self.remarks if remark.reason is Reason.NO_IOMMU)

    @property
    def is_unread(self) -> bool:
        """Whether no read of it has got as far as its ports, so that it may have any."""
        failed = self.fault is not None and self.fault.reason in (Reason.HUNG, Reason.UNREADABLE)
        return failed and not self.ports

    @property
    def addresses(self) -> tuple[str, ...]:
        """Its ID and each of its PCI functions. Flashing can change which of them is the ID."""
        own = (
            function.address for function in (self.pci, *(p.pci for p in self.ports)) if function
        )
        return tuple(dict.fromkeys((self.id, *own, *self.functions)))

    @property
    def names(self) -> tuple[str, ...]:
        """All by which an operator can mean the whole card."""
        parts = (part.name for part in self.parts)
        others = *self.spare_functions, *self.lent_functions, *filter(None, [self.serial])
        return (*self.addresses, *others, *parts, *(port.key for port in self.ports))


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


@frozen(kw_only=True)
class Activity:
    """What a card's driver knows of its use. Like readings, it is taken on request."""

    #: How many processes have a hold on the loaded design, as any must to run its kernels.
    contexts: int
    #: How often the compute units of the loaded design have run. None if it has none.
    runs: int | None = None

    @property
    def is_in_use(self) -> bool:
        return self.contexts > 0


@frozen
class SetAside:
    """A reading, or one of its limits, that counts for nothing."""

    quantity: Quantity
    source: str
    sensor: str
    #: None if it is no number, or was not read.
    value: float | None
    why: str
    #: Which limit it is; None for the reading itself.
    limit: str | None = None
    #: Whether the config asked for this.
    by_rule: bool = False
