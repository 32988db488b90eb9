"""PCI functions that look like FPGAs, whether or not a driver has made a card of them."""

import os

from attrs import frozen

from fpgaplugin import drivers
from fpgaplugin.drivers.driver import Obstacle
from fpgaplugin.drivers.linux import pci, sysfs
from fpgaplugin.drivers.probe import Discovery
from fpgaplugin.hardware import PciFunction, Quantity, Reason

_ACCELERATOR, _BRIDGE = 0x1200, 0x0604
# Their accelerators are GPUs and NPUs, but for those that a driver recognises: Intel, Habana, AMD
# (two), NVIDIA, Qualcomm, Huawei and AWS.
_OTHER_ACCELERATORS = frozenset({0x8086, 0x1DA3, 0x1002, 0x1022, 0x10DE, 0x17CB, 0x19E5, 0x1D0F})


@frozen(kw_only=True)
class Candidate:
    pci: PciFunction
    model: str | None
    #: The kernel driver that is bound to it.
    driver: str | None
    #: False if all that speaks for it is its PCI class.
    certain: bool
    #: What keeps it from being a card, should it be none.
    obstacle: Obstacle

    @property
    def built_in(self) -> bool:
        """Whether its driver is one that needs no rule."""
        return self.driver in drivers.KERNEL_DRIVERS

    @property
    def terms(self) -> list[str | None]:
        """What a ``match`` or ``ignore`` pattern can call it."""
        return [self.pci.address, self.pci.address.partition(":")[2], self.model]


def _obstacle(function: PciFunction, bound: str | None) -> Obstacle:
    if known := next(filter(None, (d.obstacle(function) for d in drivers.DRIVERS)), None):
        return known
    binding = next(filter(None, (d.binding(function) for d in drivers.DRIVERS)), None)
    vendor, device = function.vendor_id or 0, function.device_id or 0
    rule = f"add a custom-cards rule with vendor {vendor:#06x} and device {device:#06x}"
    if bound is None:
        fix = f"load its driver or bind it to vfio-pci, and {rule}"
        return Obstacle("no-driver", "no driver is bound to it", binding or fix)
    if bound in drivers.KERNEL_DRIVERS:
        cause = f"{bound} is bound to it, but shows nothing that a pod could be given"
        return Obstacle(Reason.INCOMPLETE, cause, f"see what {bound} says in dmesg, and rebind it")
    fix = rule + (f"; or unbind {bound} and {binding}" if binding else "")
    return Obstacle("no-rule", f"it is bound to {bound}, and no rule covers that", fix)


def _examine(discovery: Discovery, path: str) -> Candidate | None:
    function = pci.read(path)
    kind = (sysfs.number(f"{path}/class", 16) or 0) >> 8
    bound = sysfs.link_name(f"{path}/driver")
    rule = discovery.rule_for(path)
    certain = (
        rule is not None
        or bound in drivers.KERNEL_DRIVERS
        # A card's own PCIe switch carries its maker's ID too.
        or (kind != _BRIDGE and any(driver.recognises(function) for driver in drivers.DRIVERS))
    )
    if not certain and (kind != _ACCELERATOR or function.vendor_id in _OTHER_ACCELERATORS):
        return None
    return Candidate(
        pci=function,
        model=(rule and rule.model) or drivers.model(function),
        driver=bound,
        certain=certain,
        obstacle=_obstacle(function, bound),
    )


def search(discovery: Discovery) -> list[Candidate]:
    """Reads only what the kernel has cached."""
    links = sysfs.matching(f"{discovery.sysfs_root}/bus/pci/devices", sysfs.PCI_ADDRESS)
    found = (_examine(discovery, os.path.realpath(link)) for link in sorted(links))
    return [candidate for candidate in found if candidate]


def slot_limits(function: PciFunction) -> dict[Quantity, float]:
    """The best link that the bridge above a function can give it."""
    bridge = pci.enclosing(os.path.dirname(function.path))
    readings = pci.readings(pci.read(bridge)) if bridge else ()
    return {r.quantity: r.limits["max"] for r in readings if "max" in r.limits}
