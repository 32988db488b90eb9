"""A simulated card as a value. Its files are a pure function of it, so a change is a new value."""

import os
from collections.abc import Callable, Mapping, Sequence

from attrs import evolve, field, frozen

#: In a simulated sysfs, where no kernel would let such a file be.
MARKER = "simulated.json"
#: What any simulated card can suffer.
COMMON_FAULTS = {
    "dead": "every register reads all ones",
    "hot": "it is past its critical temperature",
    "garbled": "its IDs read as rubbish",
    "hung": "reading it never returns",
    "no-node": "its device nodes are missing",
    "unbound": "its ports have no driver",
    "slow-link": "its PCIe link is below its maximum",
}


class SimulationError(Exception):
    pass


@frozen
class Link:
    #: Below the node's root.
    target: str


@frozen
class DeviceNode:
    minor: int
    #: Other cards have it too, so it stays when this one goes.
    shared: bool = False


@frozen
class Blocking:
    """A file that cannot be read until it is replaced."""


Content = str | bytes | Link | DeviceNode | Blocking
#: By path below the node's root, in the order in which the kernel would make them.
Tree = dict[str, Content]


@frozen(kw_only=True)
class SimulatedCard:
    driver: str
    #: Its place on the bus: two cards share a switch, four a NUMA node and eight a PCI domain.
    slot: int
    #: The numbers that the kernel would have given its parts, by kind.
    numbers: Mapping[str, list[int]] = field(factory=dict)
    #: One per port.
    functions: list[str] = field(factory=list)
    interface: str = ""
    #: A whole card's, if it is not the usual one.
    shell: str | None = None
    fault: str | None = None
    #: How many resets it has been through.
    resets: int = 0

    @property
    def numa_node(self) -> int:
        return self.slot % 8 // 4

    @property
    def pci_path(self) -> str:
        domain, root = f"{self.slot // 8:04x}", 0x80 * self.numa_node
        switch, side = self.slot % 4 // 2 + 1, self.slot % 2
        bus = root + 0x10 * switch
        return (
            f"sys/devices/pci{domain}:{root:02x}/{domain}:{root:02x}:0{switch}.0"
            f"/{domain}:{bus:02x}:00.0/{domain}:{bus + 1:02x}:0{side}.0"
            f"/{domain}:{bus + 2 + side:02x}:00.0"
        )

    @property
    def address(self) -> str:
        return os.path.basename(self.pci_path)


def _at_once(card: SimulatedCard, fault: str | None) -> list[SimulatedCard]:
    return [evolve(card, fault=fault)]


@frozen(kw_only=True)
class Simulation:
    """How to simulate one kind of card."""

    #: What messages call one, as in "an Alveo".
    noun: str
    render: Callable[[SimulatedCard], Tree]
    #: Given the driver's name and a number of ports: for each kind of part, the path in front of
    #: its number and how many a card has.
    numbering: Callable[[str, int], Mapping[str, tuple[str, int]]]
    port_names: Callable[[SimulatedCard], list[str]]
    #: Beyond :data:`COMMON_FAULTS`, each with what it means.
    own_faults: Mapping[str, str] = field(factory=dict)
    #: One device with a shell, as opposed to ports with a function each.
    whole: bool = False
    #: Whether it shows what is loaded on it.
    programmable: bool = True
    #: The states that a card goes through when its fault changes to this one.
    passage: Callable[[SimulatedCard, str | None], list[SimulatedCard]] = _at_once
    #: The files that list all the cards of this kind, given those cards.
    listings: Callable[[Sequence[SimulatedCard]], Tree] | None = None

    @property
    def faults(self) -> frozenset[str]:
        return frozenset({*COMMON_FAULTS, *self.own_faults})


def attributes(folder: str, **values: object) -> Tree:
    return {f"{folder}/{name}": f"{value}\n" for name, value in values.items()}


def pci_function(card: SimulatedCard, path: str, vendor: int, device: int, driver: str) -> Tree:
    slow = card.fault == "slow-link"
    return attributes(
        path,
        vendor=f"{vendor:#06x}",
        device=f"{device:#06x}",
        numa_node=card.numa_node,
        current_link_speed="2.5 GT/s PCIe" if slow else "8.0 GT/s PCIe",
        max_link_speed="8.0 GT/s PCIe",
        current_link_width=4 if slow else 8,
        max_link_width=8,
        aer_dev_correctable=f"RxErr {7 * slow}\nTOTAL_ERR_COR {7 * slow}",
        aer_dev_nonfatal="TOTAL_ERR_NONFATAL 0",
        aer_dev_fatal="TOTAL_ERR_FATAL 0",
        **{"class": "0x120000"},
    ) | {f"{path}/driver": Link(f"sys/bus/pci/drivers/{driver}")}
