"""Cards of any vendor under Linux's own Device Feature List driver.

https://www.kernel.org/doc/Documentation/ABI/testing/sysfs-platform-dfl-fme
https://www.kernel.org/doc/Documentation/ABI/testing/sysfs-platform-dfl-port
"""

import errno
import os
import re
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from attrs import evolve

from fpgaplugin.drivers.driver import Recordable
from fpgaplugin.drivers.intel import models, ofs
from fpgaplugin.drivers.intel.card import IntelDriver, interpret_id, recordable_files
from fpgaplugin.drivers.linux import sysfs
from fpgaplugin.drivers.probe import Probe
from fpgaplugin.drivers.sensors import Sensor
from fpgaplugin.hardware import Card, Fault, PciFunction, Port, Quantity, Reason

if TYPE_CHECKING:
    from fpgaplugin.drivers.simulation import Simulation

_REGION = re.compile(r"region\d+")
_FME_REGION = re.compile(r"dfl-fme-region\.\d+")
_FME_MANAGER = re.compile(r"dfl-fme-mgr\.\d+")
_MANAGER = re.compile(r"fpga\d+")
_LOCKED_REGISTERS = {name: name for name in ("fme_errors", "pcie0_errors", "pcie1_errors")}


def _managers(fme: str) -> Iterator[str]:
    """The folders in which the kernel reports on the card's latest programming."""
    for device in sysfs.matching(fme, _FME_MANAGER):
        yield from sysfs.matching(f"{device}/fpga_manager", _MANAGER)


def _is_busy(port: Port) -> bool:
    return port.fault is not None and port.fault.reason is Reason.PROGRAMMING


def _is_idle(fme: str) -> bool:
    """Whether the card has finished its latest programming, and with success."""
    return any(sysfs.label(f"{manager}/state") == "operating" for manager in _managers(fme))


def _is_left_disabled(port: Port, fme: str) -> bool:
    # Asked on both sides, since a programming can begin or end in between.
    return _is_idle(fme) and sysfs.read(f"{port.path}/afu_id") == errno.EBUSY and _is_idle(fme)


class Dfl(IntelDriver):
    name = "dfl"
    folder = "class/fpga_region"
    pci_driver = "dfl-pci"
    kernel_drivers = frozenset({pci_driver})
    modules = ("dfl_pci", "dfl_afu", "dfl_fme", "dfl_fme_mgr", "dfl_fme_br", "dfl_fme_region")
    subsystems = frozenset({"fpga_region"})
    port_name = re.compile(r"dfl-port\.[0-9]+")
    fme_name = re.compile(r"dfl-fme\.[0-9]+")
    part_names = (port_name.pattern, fme_name.pattern)
    programming_nodes = (fme_name.pattern,)
    locked_registers = _LOCKED_REGISTERS
    # argsz, flags, port_id, buffer_size, buffer_address
    port_pr = 0xB680, "=IIIIQ"
    port_reset, port_error_clearer = 0xB640, "errors"
    recordable = Recordable(
        files=recordable_files("dfl")
        | {
            r"dfl-fme-region\.\d+/fpga_region/region\d+": r"compat_id",
            r"fpga_manager/fpga\d+": r"state|status",
            sysfs.PCI_ADDRESS.pattern: r"sriov_totalvfs",
        },
        links=(r"dfl-(port|fme)\.\d+/driver", r"[^/]+\.\d/fpga_region/region\d+/device"),
        elsewhere=("module/dfl_pci/version",),
    )

    def read(self, probe: Probe, path: str) -> Card | None:
        # The class also lists each FME's inner regions, and the regions of SoC boards.
        if not _REGION.fullmatch(os.path.basename(path)) or "/dfl-fme-region." in path:
            return None
        card = self.read_card(probe, path)
        if not (card.region or card.ports or card.fault):
            probe.watch_for(lambda: sorted(sysfs.listing(path)))
            return None
        if card.region and ofs.is_ofs(card):
            fme = card.region.path
            card = ofs.complete(probe, card, probe.watch_for(lambda: self.manager_fault(fme)))
        busy = [port for port in card.ports if _is_busy(port)]
        if busy and card.region and (failure := self.programming_failure(card.region.path)):
            detail = f"the card's latest programming failed ({failure}); rebind the PCI driver"
            return self._stuck(card, dict.fromkeys(busy, detail))
        return card

    def _stuck(self, card: Card, details: dict[Port, str]) -> Card:
        cure = self.rebind(card.id)
        faults = {port: Fault(Reason.STUCK, detail, cure=cure) for port, detail in details.items()}
        ports = tuple(evolve(port, fault=faults.get(port, port.fault)) for port in card.ports)
        return evolve(card, ports=ports)

    def read_interface(self, probe: Probe, fme: str) -> str | Fault:
        # There is one inner region per port, and they all have the card's interface ID.
        for device in sysfs.matching(fme, _FME_REGION):
            for region in sysfs.matching(f"{device}/fpga_region", _REGION):
                # Not polled: the kernel reads it from the card once, when the FME is bound.
                return interpret_id("compat_id", sysfs.read(f"{region}/compat_id"))
        return Fault(
            Reason.INCOMPLETE,
            f"{os.path.basename(fme)} has no region: it is not bound, or the modules "
            "dfl_fme_mgr, dfl_fme_br and dfl_fme_region are not loaded",
        )

    def fixed_shell(self, fme: str) -> int | None:
        # A bound FME that can program has these devices, whether or not their modules are loaded.
        if sysfs.matching(fme, _FME_MANAGER) or sysfs.matching(fme, _FME_REGION):
            return None
        return sysfs.number(f"{fme}/bitstream_id", 16)

    def sensors(self, card: Card, only: Quantity | None = None) -> Iterator[Sensor]:
        for sensor in super().sensors(card, only):
            yield evolve(sensor, on_die=True) if sensor.source == "dfl_fme_thermal" else sensor

    def programming_failure(self, fme: str) -> str | None:
        for manager in _managers(fme):
            state = sysfs.label(f"{manager}/state")
            if state and state.endswith("error"):
                status = sysfs.read(f"{manager}/status")
                causes = ", ".join(status.splitlines()) if isinstance(status, str) else ""
                return sysfs.as_label(causes) or state
        return None

    def manager_fault(self, fme: str) -> Fault | None:
        # Its states from "write init" on, failed ones included, are those of a disabled port.
        states = (sysfs.label(f"{manager}/state") or "" for manager in _managers(fme))
        if any(state.startswith("write") for state in states):
            return Fault(Reason.PROGRAMMING, "it is being programmed")
        return None

    def notice_stuck_ports(self, card: Card) -> Card:
        """Find ports whose failure a later programming has hidden."""
        details = {
            port: f"{port.name} was left disabled by an earlier programming that failed"
            for port in card.ports
            if card.region and _is_busy(port) and _is_left_disabled(port, card.region.path)
        }
        return self._stuck(card, details)

    def simulations(self) -> "Mapping[str, Simulation]":
        from fpgaplugin.drivers.intel.simulated_ofs import N6001

        return {**super().simulations(), "ofs": N6001}

    def binding(self, function: PciFunction) -> str | None:
        if not models.is_known(function):
            return None
        return (
            f"run `modprobe -a {' '.join(self.modules)}` (the kernel needs CONFIG_FPGA_DFL), then "
            f"`echo {function.address} > /sys/bus/pci/drivers_probe`; dmesg says if that fails"
        )
