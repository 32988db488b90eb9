"""What the OPAE and DFL drivers have in common: a folder with ports and, usually, one FME."""

import errno
import os
import re
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from attrs import evolve

from fpgaplugin.drivers.driver import Driver
from fpgaplugin.drivers.intel import models
from fpgaplugin.drivers.linux import hwmon, pci, sysfs
from fpgaplugin.drivers.probe import Discovery, Probe
from fpgaplugin.drivers.sensors import Sensor
from fpgaplugin.hardware import Card, Fault, PciFunction, Port, Quantity, Reading, Reason, Region
from fpgaplugin.text import parse_id, quoted

if TYPE_CHECKING:
    from fpgaplugin.drivers.images import ImageFormat
    from fpgaplugin.drivers.linux.host import Host
    from fpgaplugin.drivers.operations import Programming, Upkeep
    from fpgaplugin.drivers.simulation import Simulation

_ALL_ONES = "f" * 32
_NOTHING = "0" * 32
# By the port's power_state.
_THROTTLE = {0: 0.0, 1: 0.5, 2: 0.9, 6: 1.0}


def interpret_id(name: str, attribute: sysfs.Attribute) -> str | Fault:
    """Parse ``afu_id`` or an interface ID, called ``name`` in messages."""
    if attribute == errno.EBUSY:
        return Fault(Reason.PROGRAMMING, "it is being programmed")
    if attribute in (errno.ENOENT, errno.ENODEV):
        return Fault(Reason.INCOMPLETE, f"{name} is absent, so its driver is not bound")
    if isinstance(attribute, int):
        return Fault(Reason.UNREADABLE, f"cannot read {name}: {os.strerror(attribute)}")
    digits = parse_id(attribute)
    if digits is None:
        return Fault(Reason.BAD_ID, f"{name} is {quoted(attribute)}, not 32 hex digits")
    if digits == _ALL_ONES:
        return Fault(Reason.DEAD, f"{name} reads all ones, so the card does not answer")
    return digits


def recordable_files(prefix: str) -> dict[str, str]:
    """Not the FME's other error registers, which block while the card is programmed."""
    return {
        rf"{prefix}-port\.\d+": r"id|afu_id|power_state",
        rf"{prefix}-port\.\d+/errors": r"errors",
        rf"{prefix}-fme\.\d+": r"ports_num|bitstream_id",
        rf"{prefix}-fme\.\d+/errors": r"(cat|non)fatal_errors",
    }


def _judge_fatal_errors(attribute: sysfs.Attribute) -> Fault | None:
    bits = sysfs.as_number(attribute, 16)
    if bits == (1 << 64) - 1:
        return Fault(Reason.DEAD, "its registers read all ones, so the card does not answer")
    if bits:
        return Fault(Reason.FATAL_ERROR, f"the FME's catfatal_errors is {bits:#x}")
    if isinstance(attribute, int) and attribute not in (errno.ENOENT, errno.ENODEV, errno.EBUSY):
        return Fault(Reason.UNREADABLE, f"cannot read catfatal_errors: {os.strerror(attribute)}")
    return None


def _read_port(probe: Probe, path: str, function: PciFunction | None) -> Port:
    name = os.path.basename(path)
    loaded = probe.watch(f"{path}/afu_id", lambda text: interpret_id(f"{name}'s afu_id", text))
    port = Port(
        name=name,
        path=path,
        nodes=(probe.node(name),),
        index=sysfs.number(f"{path}/id"),
        pci=function,
    )
    if isinstance(loaded, Fault):
        # On a dead card every port claims to be number 3.
        index = None if loaded.reason is Reason.DEAD else port.index
        return evolve(port, fault=loaded, index=index)
    return evolve(port, empty=True) if loaded == _NOTHING else evolve(port, function_id=loaded)


def _numbered_once(ports: list[Port]) -> tuple[Port, ...]:
    """Fall back on kernel names where two ports claim one number, as in a copied tree."""
    keys = {port.key for port in ports}
    return tuple(port if len(keys) == len(ports) else evolve(port, index=None) for port in ports)


def _error_bits(source: str, register: str, path: str) -> Iterator[Reading]:
    if (bits := sysfs.number(path, 16)) is not None:
        yield Reading(Quantity.ERROR_BITS, source, register, bits)


class IntelDriver(Driver):
    """A subclass says where its kernel driver keeps things."""

    vendors = models.VENDORS
    #: The kernel's driver of the PCI function.
    pci_driver: str
    #: All that a card needs, that driver's first.
    modules: tuple[str, ...]
    port_name: re.Pattern[str]
    fme_name: re.Pattern[str]
    #: The names of the folders that hold sensors, which newer boards keep many levels down.
    sensor_folder = hwmon.CHIP
    #: Error registers by name, below the FME's errors/, that block while the card is programmed.
    locked_registers: Mapping[str, str]
    #: The number of the ioctl that programs a port, and the layout of its argument.
    port_pr: tuple[int, str]
    #: The number of the ioctl that resets a port.
    port_reset: int
    #: The file in a port's errors/ to which its errors are written back, to clear them.
    port_error_clearer: str

    @abstractmethod
    def read_interface(self, probe: Probe, fme: str) -> str | Fault:
        """Given an FME's folder, its interface ID or what is wrong with it."""

    def fixed_shell(self, fme: str) -> int | None:
        """The ``bitstream_id`` of a shell that was built without partial reconfiguration."""
        return None

    def programming_failure(self, fme: str) -> str | None:
        """The card's own account of its latest programming, if that failed and sysfs tells."""
        return None

    def manager_fault(self, fme: str) -> Fault | None:
        """Whether the FME has a port disabled, for ports that cannot say so themselves."""
        return None

    def sensors(self, card: Card, only: Quantity | None = None) -> Iterator[Sensor]:
        return hwmon.among(card.sensor_folders, only)

    def rebind(self, card_id: str) -> str:
        return (
            f"run `fpgaplugin drain {card_id}`, then "
            f"`echo {card_id} > /sys/bus/pci/drivers/{self.pci_driver}/unbind`, "
            "and the same to `bind`; uncordon it afterwards"
        )

    def _with_cure(self, fault: Fault | None, card_id: str) -> Fault | None:
        if fault is None or fault.reason is not Reason.INCOMPLETE:
            return fault
        load = f"run `modprobe -a {' '.join(self.modules)}`"
        return evolve(fault, cure=f"{load}; if they were loaded, {self.rebind(card_id)}")

    def _read_region(self, probe: Probe, path: str, card_id: str) -> Region:
        name = os.path.basename(path)
        region = Region(name=name, path=path, nodes=(probe.node(name),))
        interface = self.read_interface(probe, path)
        if isinstance(interface, Fault) and (build := self.fixed_shell(path)) is not None:
            # It has no interface, so the number of its build stands in for one.
            digits = _ALL_ONES if build == (1 << 64) - 1 else f"{build:032x}"
            region, interface = evolve(region, fixed=True), interpret_id("bitstream_id", digits)
        if interface == _NOTHING:
            interface = Fault(Reason.BAD_ID, f"{name}'s interface ID is all zeros")
        if isinstance(interface, Fault):
            return evolve(region, fault=self._with_cure(interface, card_id))
        return evolve(region, interface_id=interface)

    def _has_card(self, function: str) -> bool:
        return os.path.isdir(f"{function}/{os.path.basename(self.folder)}")

    def read_card(self, probe: Probe, folder: str) -> Card:
        pci_folder = pci.enclosing(folder)
        if pci_folder is None:  # a copied tree may have the link without the nesting
            pci_folder = pci.enclosing(os.path.realpath(f"{folder}/device"))
        function = pci.read(pci_folder) if pci_folder else None
        card_id = function.address if function else os.path.basename(folder)
        fmes = sysfs.matching(folder, self.fme_name)
        found = (_read_port(probe, p, function) for p in sysfs.matching(folder, self.port_name))
        ports = [
            evolve(p, fault=self._with_cure(p.fault, card_id)) if p.fault else p for p in found
        ]
        region = self._read_region(probe, fmes[0], card_id) if len(fmes) == 1 else None

        fault = None
        if len(fmes) > 1:
            fault = Fault(Reason.CONFLICT, f"it has {len(fmes)} FMEs, and a card has one")
        elif region and region.fault and region.fault.reason is Reason.DEAD:
            fault = region.fault
        elif region:
            fault = probe.watch(f"{region.path}/errors/catfatal_errors", _judge_fatal_errors)
        if not fault and ports and all(p.fault and p.fault.reason is Reason.DEAD for p in ports):
            fault = ports[0].fault

        physfn = f"{pci_folder}/physfn"
        is_virtual = pci_folder and not fmes and self._has_card(physfn)
        version = f"{probe.discovery.sysfs_root}/module/{self.modules[0]}/version"
        return Card(
            id=card_id,
            driver=self.name,
            path=folder,
            vendor="intel",
            pci=function,
            region=region,
            ports=_numbered_once(ports),
            fault=fault,
            parent=sysfs.link_name(physfn) if is_virtual else None,
            driver_version=sysfs.label(version),
            sensor_folders=tuple(sysfs.find(folder, self.sensor_folder) if fmes or ports else ()),
        )

    def card_of(self, function: str) -> str | None:
        """The FME is on function 0 of the physical device."""
        physfn = f"{function}/physfn"
        physical = sysfs.follow(physfn) if os.path.islink(physfn) else function
        for path in (physical[:-1] + "0", physical):
            # A copied tree has no links to drivers.
            if sysfs.link_name(f"{path}/driver") in (self.pci_driver, None) and self._has_card(
                path
            ):
                return os.path.basename(path)
        return None

    def thermometers(self, discovery: Discovery, card: Card) -> Iterator[Sensor]:
        return self.sensors(card, Quantity.TEMPERATURE)

    def readings(self, card: Card) -> Iterator[Reading | Sensor]:
        slots = [port for port in card.ports if port.place is None]
        for port in slots:
            yield from _error_bits(port.name, "port_errors", f"{port.path}/errors/errors")
            state = sysfs.number(f"{port.path}/power_state", 16)
            if state is not None:  # one that is not known is above 1, and so is set aside
                ratio = _THROTTLE.get(state, state)
                yield Reading(Quantity.THROTTLE, port.name, "power_state", ratio)
        yield from self.sensors(card)
        if card.region is None:
            return
        registers = {name: name for name in ("catfatal_errors", "nonfatal_errors")}
        # Asked afresh, since programming may have begun after the last poll.
        if not any(self._is_disabled(port, card.region) for port in slots):
            registers |= self.locked_registers
        for name, path in registers.items():
            yield from _error_bits(card.region.name, name, f"{card.region.path}/errors/{path}")

    def _is_disabled(self, port: Port, region: Region) -> bool:
        if port.opaque:
            return self.manager_fault(region.path) is not None
        return sysfs.read(f"{port.path}/afu_id") == errno.EBUSY

    def model(self, function: PciFunction) -> str | None:
        return models.model(function)

    def recognises(self, function: PciFunction) -> bool:
        return function.vendor_id == models.ALTERA or models.is_known(function)

    def programming(self) -> "Programming":
        from fpgaplugin.drivers.intel.engine import FmeProgramming

        return FmeProgramming(self)

    def upkeep(self, host: "Host", card: Card) -> "Upkeep":
        from fpgaplugin.drivers.intel.upkeep import PortUpkeep

        return PortUpkeep(host.discovery.dev_root, self, card)

    def image_formats(self) -> "Sequence[ImageFormat]":
        from fpgaplugin.drivers.intel.formats import FORMATS

        return FORMATS

    def simulations(self) -> "Mapping[str, Simulation]":
        from fpgaplugin.drivers.intel.simulated import PAC

        return {self.name: PAC}
