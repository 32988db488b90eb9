"""The kernel's reset of one PCI function. What it clears is up to the card's design.

https://www.kernel.org/doc/Documentation/ABI/testing/sysfs-bus-pci
"""

import os
import re
from collections.abc import Sequence

from fpgaplugin.drivers.linux import sysfs, vfio
from fpgaplugin.drivers.operations import OperationError
from fpgaplugin.hardware import Port

_VIRTFN = re.compile(r"virtfn\d+")
# The kernel resets a function behind its driver's back. These keep no state in the card.
_STATELESS_DRIVERS = (None, "uio_pci_generic")


def _why_not(port: Port, together: set[str]) -> str | None:
    methods = sysfs.read(f"{port.path}/reset_method")  # absent before Linux 5.15
    if not os.path.exists(f"{port.path}/reset") or methods == "":
        return f"the kernel has no way to reset {port.name} alone"
    driver = sysfs.link_name(f"{port.path}/driver")
    if driver not in _STATELESS_DRIVERS and not vfio.is_driver(driver):
        return f"{port.name} is under {driver}, which is not known to survive a reset"
    virtual = {sysfs.link_name(link) or link for link in sysfs.matching(port.path, _VIRTFN)}
    if others := virtual - together:
        return f"a reset of {port.name} would take down its virtual function {min(others)}"
    # The kernel looks for neighbours again at the moment of the reset, and then refuses.
    bus = {*filter(sysfs.PCI_ADDRESS.fullmatch, sysfs.listing(os.path.dirname(port.path)))}
    if methods == "bus" and (others := bus - {port.name}):
        return f"{port.name} can be reset only with its bus, which {min(others)} is on too"
    return None


def why_not(functions: Sequence[Port]) -> str | None:
    """Why these cannot all be reset with no harm to any other."""
    together = {port.name for port in functions}
    return next(filter(None, (_why_not(port, together) for port in functions)), None)


def reset(port: Port) -> None:
    try:
        sysfs.write(f"{port.path}/reset", "1")
    except OSError as error:
        raise OperationError(f"the kernel did not reset {port.name}: {error.strerror}") from None
