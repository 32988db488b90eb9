"""The PCI function that a card is.

https://www.kernel.org/doc/Documentation/ABI/testing/sysfs-bus-pci
"""

import os
import re
from collections.abc import Callable, Iterator
from functools import lru_cache

from fpgaplugin.drivers.linux import sysfs
from fpgaplugin.drivers.probe import Probe
from fpgaplugin.hardware import Fault, PciFunction, Port, Quantity, Reading, Reason

_ROOT_COMPLEX = re.compile(r"pci[0-9a-f]{4,8}:[0-9a-f]{2}")
_SPEED = re.compile(r"(\d+(?:\.\d+)?) ?GT/s")
_AER_TOTAL = re.compile(r"^TOTAL_ERR_\w+ (\d{1,20})\s*$", re.MULTILINE)


def enclosing(path: str) -> str | None:
    """The folder of the nearest PCI function at or above a sysfs folder."""
    while path:
        above, _, name = path.rpartition("/")
        if sysfs.PCI_ADDRESS.fullmatch(name):
            return path
        path = above
    return None


def slot_of(function: str) -> str:
    """The address, less the function's number, of the device that a function is part of."""
    address = sysfs.link_name(f"{function}/physfn") or os.path.basename(function)
    return address.rpartition(".")[0]


def read(path: str) -> PciFunction:
    """Read what the kernel has cached of a function; none of it touches the hardware."""
    *above, address = path.split("/")
    numa_node = sysfs.number(f"{path}/numa_node")
    return PciFunction(
        address=address,
        path=path,
        vendor_id=sysfs.number(f"{path}/vendor", 16),
        device_id=sysfs.number(f"{path}/device", 16),
        # The kernel reports -1 when it knows no affinity. Calling that node 0 would have the
        # Topology Manager pin pods to CPUs that may be far from the card.
        numa_node=numa_node if numa_node is not None and 0 <= numa_node < 1 << 16 else None,
        ancestors=tuple(
            name
            for name in above
            if _ROOT_COMPLEX.fullmatch(name) or sysfs.PCI_ADDRESS.fullmatch(name)
        ),
    )


def as_port(function: PciFunction) -> Port:
    """A function that is handed out whole, before its nodes are known."""
    return Port(name=function.address, path=function.path, nodes=(), index=0, pci=function)


def ids(function: PciFunction) -> str | None:
    """As lspci prints them."""
    if function.vendor_id is None or function.device_id is None:
        return None
    return f"{function.vendor_id:04x}:{function.device_id:04x}"


def watch_answering(probe: Probe, path: str) -> Fault | None:
    """Judge whether a function is still on the bus, by the start of its configuration space."""
    # As far as the class code, since a working virtual function's IDs read all ones too.
    if probe.watch_for(lambda: sysfs.read_bytes(f"{path}/config", 12) == b"\xff" * 12):
        return Fault(Reason.DEAD, "its configuration space reads all ones, so it does not answer")
    return None


@lru_cache(maxsize=64)
def _speed(attribute: sysfs.Attribute) -> float | None:
    found = _SPEED.match(sysfs.as_label(attribute) or "")
    return float(found[1]) * 1e9 if found else None


@lru_cache(maxsize=256)
def _aer_total(counts: sysfs.Attribute) -> int | None:
    found = _AER_TOTAL.search(counts) if isinstance(counts, str) else None
    return int(found[1]) if found else None


_LINK: tuple[tuple[Quantity, str, Callable[[sysfs.Attribute], float | None]], ...] = (
    (Quantity.LINK_SPEED, "link_speed", _speed),
    # A virtual function has no link, and reads 0.
    (Quantity.LINK_WIDTH, "link_width", lambda width: sysfs.as_number(width) or None),
)


def readings(function: PciFunction) -> Iterator[Reading]:
    """The link against its maximum, and the errors that AER has counted."""
    for quantity, name, parse in _LINK:
        if (now := parse(sysfs.read(f"{function.path}/current_{name}"))) is not None:
            best = parse(sysfs.read(f"{function.path}/max_{name}"))
            yield Reading(quantity, function.address, name, now, {"max": best} if best else {})
    for severity in ("correctable", "nonfatal", "fatal"):
        if (total := _aer_total(sysfs.read(f"{function.path}/aer_dev_{severity}"))) is not None:
            yield Reading(Quantity.AER_COUNT, function.address, severity, total)
