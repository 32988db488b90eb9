"""Cards of any vendor under Linux's own Device Feature List driver.

https://www.kernel.org/doc/Documentation/ABI/testing/sysfs-platform-dfl-fme
https://www.kernel.org/doc/Documentation/ABI/testing/sysfs-platform-dfl-port
"""

import os
import re
from collections.abc import Iterator

from attrs import evolve

from fpgaplugin.drivers import intel, sysfs
from fpgaplugin.drivers.probe import Probe
from fpgaplugin.hardware import Card, Fault, Port, Reading, Reason

_REGION = re.compile(r"region\d+")
_FME_REGION = re.compile(r"dfl-fme-region\.\d+")
_FME_MANAGER = re.compile(r"dfl-fme-mgr\.\d+")
_MANAGER = re.compile(r"fpga\d+")


def _read_interface(probe: Probe, fme: str) -> str | Fault:
    # There is one inner region per port, and they all have the card's interface ID.
    for device in sysfs.matching(fme, _FME_REGION):
        for region in sysfs.matching(f"{device}/fpga_region", _REGION):
            # Not polled: the kernel reads it from the card once, when the FME is bound.
            return intel.interpret_id("compat_id", sysfs.read(f"{region}/compat_id"))
    return Fault(
        Reason.INCOMPLETE,
        f"{os.path.basename(fme)} has no region: it is not bound, or the modules "
        "dfl_fme_mgr, dfl_fme_br and dfl_fme_region are not loaded",
    )


LAYOUT = intel.Layout(
    driver="dfl",
    class_name="fpga_region",
    module="dfl_pci",
    port=re.compile(r"dfl-port\.[0-9]+"),
    fme=re.compile(r"dfl-fme\.[0-9]+"),
    read_interface=_read_interface,
    locked_registers={name: name for name in ("fme_errors", "pcie0_errors", "pcie1_errors")},
)


def managers(fme: str) -> Iterator[str]:
    """The folders in which the kernel reports on the card's latest programming."""
    for device in sysfs.matching(fme, _FME_MANAGER):
        yield from sysfs.matching(f"{device}/fpga_manager", _MANAGER)


def programming_failure(fme: str) -> str | None:
    """The card's own account of its latest programming, if that failed."""
    for manager in managers(fme):
        state = sysfs.label(f"{manager}/state")
        if state and state.endswith("error"):
            status = sysfs.read(f"{manager}/status")
            causes = ", ".join(status.splitlines()) if isinstance(status, str) else ""
            return sysfs.as_label(causes) or state
    return None


def _is_busy(port: Port) -> bool:
    return port.fault is not None and port.fault.reason is Reason.PROGRAMMING


def read(probe: Probe, folder: str) -> Card | None:
    # The class also lists each FME's inner regions, and the regions of SoC boards.
    if not _REGION.fullmatch(os.path.basename(folder)) or "/dfl-fme-region." in folder:
        return None
    card = intel.read_card(probe, folder, LAYOUT)
    if not (card.region or card.ports or card.fault):
        probe.watch_for(lambda: sorted(sysfs.listing(folder)))
        return None
    busy = any(map(_is_busy, card.ports))
    if busy and card.region and (failure := programming_failure(card.region.path)):
        detail = f"the card's latest programming failed ({failure}); rebind the PCI driver"
        fault = Fault(Reason.STUCK, detail)
        ports = tuple(evolve(p, fault=fault) if _is_busy(p) else p for p in card.ports)
        return evolve(card, ports=ports)
    return card


def readings(card: Card) -> Iterator[Reading]:
    return intel.readings(card, LAYOUT)
