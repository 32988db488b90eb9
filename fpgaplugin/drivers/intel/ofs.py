"""Cards with an Open FPGA Stack shell, such as the N6001, under the DFL driver.

Their port only resets the slot, and has no ``afu_id``. Workloads reach the design through further
physical and virtual functions, once those are under VFIO. A function's ID is in a BAR, which only
its holder may map, so it is known here by its place on the card.
"""

import os
import re
from collections.abc import Iterator

from attrs import evolve, frozen

from fpgaplugin.drivers.intel import models
from fpgaplugin.drivers.linux import pci, sysfs, vfio
from fpgaplugin.drivers.probe import Probe
from fpgaplugin.hardware import Card, Fault, PciFunction, Port, Reason

_VIRTFN = re.compile(r"virtfn\d+")
_REGION = re.compile(r"region\d+")
_FEATURE_DEVICE = re.compile(r"dfl-(fme|port)\.\d+")
# With these for a driver, no rule makes a working device of a function.
_IDLE = (None, "dfl-pci")


@frozen
class _Function:
    path: str
    #: As Intel's manuals count them: ``pf2``, ``pf0vf1``.
    place: str
    driver: str | None

    @property
    def address(self) -> str:
        return os.path.basename(self.path)


def is_ofs(card: Card) -> bool:
    """On an older card, a port with no ``afu_id`` is only one that has no driver."""
    if card.pci is None or card.region is None or models.predates_ofs(card.pci):
        return False
    return bool(card.ports) and not any(os.path.lexists(f"{p.path}/afu_id") for p in card.ports)


def _is_read_by_dfl(function: str) -> bool:
    """Whether it has a port or an FME of its own, as opposed to an empty region."""
    regions = sysfs.matching(f"{function}/fpga_region", _REGION)
    return any(sysfs.matching(region, _FEATURE_DEVICE) for region in regions)


def _places(own: str) -> Iterator[tuple[str, str]]:
    for number in range(8):
        physical = f"{own[:-1]}{number}"
        if not os.path.isdir(physical) or os.path.islink(f"{physical}/physfn"):
            continue
        if physical != own:
            # In a VM, one slot can hold several cards. The others of it are function 0's.
            if not own.endswith("0") or _is_read_by_dfl(physical):
                continue
            yield physical, f"pf{number}"
        for link in sysfs.matching(physical, _VIRTFN):
            if not _is_read_by_dfl(virtual := sysfs.follow(link)):
                yield virtual, f"pf{number}vf{link.rpartition('virtfn')[2]}"


def _functions(own: PciFunction) -> list[_Function]:
    return [
        _Function(path, place, sysfs.link_name(f"{path}/driver"))
        for path, place in sorted(_places(own.path))
        if sysfs.PCI_ADDRESS.fullmatch(os.path.basename(path))
    ]


def _read_function(probe: Probe, function: _Function) -> Port:
    port, group = vfio.read_port(probe, pci.as_port(pci.read(function.path)))
    fault = pci.watch_answering(probe, function.path) or port.fault
    return evolve(port, place=function.place, group=group, fault=fault)


def _not_under_vfio(card: Card, functions: list[_Function], caveat: str = "") -> Fault:
    names = ", ".join(f"{function.address} ({function.place})" for function in functions)
    first = functions[0].address
    return Fault(
        Reason.NO_VFIO,
        f"not under vfio-pci, and so out of a pod's reach: {names}{caveat}",
        cure=f"for each that pods need, run `driverctl set-override {first} vfio-pci` or "
        f"`opae.io init -d {first}`, with its address; leave {card.id} under dfl-pci",
    )


def _remarks(card: Card, own: PciFunction, spare: list[_Function]) -> Iterator[Fault]:
    alike = [f for f in spare if sysfs.number(f"{f.path}/vendor", 16) == own.vendor_id]
    if alike:
        yield _not_under_vfio(card, alike)
    if others := [function for function in spare if function not in alike]:  # such as virtio
        yield _not_under_vfio(card, others, "; its IDs are another maker's, for the host's use")
    total = sysfs.number(f"{own.path}/sriov_totalvfs")
    if total and not sysfs.matching(own.path, _VIRTFN):
        yield Fault(
            Reason.NO_VFIO,
            "its virtual functions, through which a loaded design is reached, are turned off",
            cure=f"run `echo {total} > /sys/bus/pci/devices/{card.id}/sriov_numvfs`, "
            "then bind them to vfio-pci",
        )


def _as_slot(card: Card, port: Port, programming: Fault | None) -> Port:
    if card.fault and card.fault.reason is Reason.DEAD:
        # On a dead card every port claims to be number 3.
        return evolve(port, opaque=True, fault=card.fault, index=None)
    is_bound = os.path.lexists(f"{port.path}/id")
    return evolve(port, opaque=True, fault=programming if is_bound else port.fault)


def complete(probe: Probe, card: Card, programming: Fault | None) -> Card:
    """Add a card's functions. ``programming`` is what its FPGA manager says against its ports."""
    own = card.pci
    assert own
    probe.watch_for(lambda: [os.path.lexists(f"{port.path}/id") for port in card.ports])
    functions = probe.watch_for(lambda: _functions(own))
    ruled = [f for f in functions if f.driver not in _IDLE and probe.discovery.rule_for(f.path)]
    bound = [function for function in functions if vfio.is_driver(function.driver)]
    # A rule's device opens the whole IOMMU group of its function.
    groups = {vfio.group_of(function.path) for function in ruled if function in bound} - {None}
    lent = [f for f in functions if f in ruled or (f in bound and vfio.group_of(f.path) in groups)]
    spare = [function for function in functions if function not in bound and function not in lent]
    slots = (_as_slot(card, port, programming) for port in card.ports)
    return evolve(
        card,
        ports=(*slots, *(_read_function(probe, f) for f in bound if f not in lent)),
        spare_functions=tuple(function.address for function in spare),
        lent_functions=tuple(function.address for function in lent),
        remarks=tuple(_remarks(card, own, spare)),
    )
