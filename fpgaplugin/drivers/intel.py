"""What the OPAE and DFL drivers have in common: a folder with ports and, usually, one FME."""

import errno
import os
import re
from collections.abc import Callable, Iterator

from attrs import evolve, frozen

from fpgaplugin.drivers import hwmon, pci, sysfs
from fpgaplugin.drivers.probe import Probe
from fpgaplugin.hardware import Card, Fault, PciFunction, Port, Quantity, Reading, Reason, Region
from fpgaplugin.text import parse_id, quoted

_ALL_ONES = "f" * 32
_NOTHING = "0" * 32
# By the port's power_state.
_THROTTLE = {0: 0.0, 1: 0.5, 2: 0.9, 6: 1.0}


@frozen(kw_only=True)
class Layout:
    """Where one of the two drivers keeps things."""

    driver: str
    #: The folder that the driver adds to a PCI function.
    class_name: str
    module: str
    port: re.Pattern[str]
    fme: re.Pattern[str]
    #: Given an FME's folder, its interface ID or what is wrong with it.
    read_interface: Callable[[Probe, str], str | Fault]
    #: Error registers by name, below the FME's errors/, that block while the card is programmed.
    locked_registers: dict[str, str]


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


def _read_region(probe: Probe, path: str, layout: Layout) -> Region:
    name = os.path.basename(path)
    region = Region(name=name, path=path, nodes=(probe.node(name),))
    interface = layout.read_interface(probe, path)
    if interface == _NOTHING:
        interface = Fault(Reason.BAD_ID, f"{name}'s interface ID is all zeros")
    if isinstance(interface, Fault):
        return evolve(region, fault=interface)
    return evolve(region, interface_id=interface)


def _numbered_once(ports: list[Port]) -> tuple[Port, ...]:
    """Fall back on kernel names where two ports claim one number, as in a copied tree."""
    keys = {port.key for port in ports}
    return tuple(port if len(keys) == len(ports) else evolve(port, index=None) for port in ports)


def _physical_function(function: PciFunction, layout: Layout) -> str | None:
    """The card that a virtual function belongs to, if this driver has that card too."""
    physfn = f"{function.path}/physfn"
    return sysfs.link_name(physfn) if os.path.isdir(f"{physfn}/{layout.class_name}") else None


def read_card(probe: Probe, folder: str, layout: Layout) -> Card:
    pci_folder = pci.enclosing(folder)
    if pci_folder is None:  # a hand-made tree may have the link without the nesting
        pci_folder = pci.enclosing(os.path.realpath(f"{folder}/device"))
    function = pci.read(pci_folder) if pci_folder else None
    fmes = sysfs.matching(folder, layout.fme)
    ports = [_read_port(probe, path, function) for path in sysfs.matching(folder, layout.port)]
    region = _read_region(probe, fmes[0], layout) if len(fmes) == 1 else None

    fault = None
    if len(fmes) > 1:
        fault = Fault(Reason.CONFLICT, f"it has {len(fmes)} FMEs, and a card has one")
    elif region and region.fault and region.fault.reason is Reason.DEAD:
        fault = region.fault
    elif region:
        fault = probe.watch(f"{region.path}/errors/catfatal_errors", _judge_fatal_errors)
    if fault is None and ports and all(p.fault and p.fault.reason is Reason.DEAD for p in ports):
        fault = ports[0].fault

    return Card(
        id=function.address if function else os.path.basename(folder),
        driver=layout.driver,
        path=folder,
        vendor=(pci.vendor(function) if function else None) or "intel",
        model=pci.model(function) if function else None,
        pci=function,
        region=region,
        ports=_numbered_once(ports),
        fault=fault or hwmon.watch_temperatures(probe, folder),
        parent=_physical_function(function, layout) if function and not fmes else None,
        driver_version=sysfs.label(f"{probe.discovery.sysfs_root}/module/{layout.module}/version"),
    )


def _error_bits(source: str, register: str, path: str) -> Iterator[Reading]:
    if (bits := sysfs.number(path, 16)) is not None:
        yield Reading(Quantity.ERROR_BITS, source, register, bits)


def readings(card: Card, layout: Layout) -> Iterator[Reading]:
    for port in card.ports:
        yield from _error_bits(port.name, "port_errors", f"{port.path}/errors/errors")
        state = sysfs.number(f"{port.path}/power_state", 16)
        if state is not None and state in _THROTTLE:
            yield Reading(Quantity.THROTTLE, port.name, "power_state", _THROTTLE[state])
    yield from hwmon.readings(card.path)
    if card.region is None:
        return
    registers = {name: name for name in ("catfatal_errors", "nonfatal_errors")}
    # Asked afresh, since programming may have begun after the last poll.
    if all(sysfs.read(f"{port.path}/afu_id") != errno.EBUSY for port in card.ports):
        registers |= layout.locked_registers
    for name, path in registers.items():
        yield from _error_bits(card.region.name, name, f"{card.region.path}/errors/{path}")
