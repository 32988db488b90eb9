"""PCI functions that look like FPGAs, whether or not a driver has made a card of them."""

import os

from attrs import frozen

from fpgaplugin.drivers import custom, pci, sysfs
from fpgaplugin.drivers.probe import Discovery
from fpgaplugin.hardware import PciFunction, Quantity

_XILINX, _ALTERA, _AWS = 0x10EE, 0x1172, 0x1D0F
_ACCELERATOR, _BRIDGE = 0x1200, 0x0604
# AWS's other functions are its disks, NICs and mailboxes.
_AWS_FPGAS = frozenset({0x1042, 0x9048, *range(0xF000, 0xF100)})
# Their accelerators are GPUs and NPUs, but for the IDs in pci.MODELS: Intel, Habana, AMD (two),
# NVIDIA, Qualcomm, Huawei and AWS.
_OTHER_ACCELERATORS = frozenset({0x8086, 0x1DA3, 0x1002, 0x1022, 0x10DE, 0x17CB, 0x19E5, _AWS})


@frozen(kw_only=True)
class Candidate:
    pci: PciFunction
    model: str | None
    #: The kernel driver that is bound to it.
    driver: str | None
    #: False if all that speaks for it is its PCI class.
    certain: bool

    @property
    def built_in(self) -> bool:
        """Whether its driver is one that needs no rule."""
        return self.driver in custom.BUILT_IN_DRIVERS

    @property
    def terms(self) -> list[str | None]:
        """What a ``match`` or ``ignore`` pattern can call it."""
        return [self.pci.address, self.pci.address.partition(":")[2], self.model]


def is_xrt_card(function: PciFunction) -> bool:
    """Whether its IDs are in the ranges that Alveo and AWS shells use."""
    device = function.device_id or 0
    if function.vendor_id == _XILINX:
        return 0x5000 <= device < 0x5200 or has_factory_id(function)
    return function.vendor_id == _AWS and device in _AWS_FPGAS


def has_factory_id(function: PciFunction) -> bool:
    return function.vendor_id == _XILINX and (function.device_id or 0) >> 8 == 0xD0


def is_intel_card(function: PciFunction) -> bool:
    return (function.vendor_id, function.device_id) in pci.MODELS and not is_xrt_card(function)


def _examine(discovery: Discovery, path: str) -> Candidate | None:
    function = pci.read(path)
    kind = (sysfs.number(f"{path}/class", 16) or 0) >> 8
    driver = sysfs.link_name(f"{path}/driver")
    rule = custom.rule_for(discovery, path)
    certain = (
        rule is not None
        or driver in custom.BUILT_IN_DRIVERS
        or is_intel_card(function)
        # A card's own PCIe switch carries its maker's ID too.
        or (kind != _BRIDGE and (function.vendor_id in (_XILINX, _ALTERA) or is_xrt_card(function)))
    )
    if not certain and (kind != _ACCELERATOR or function.vendor_id in _OTHER_ACCELERATORS):
        return None
    model = (rule and rule.model) or pci.model(function)
    return Candidate(pci=function, model=model, driver=driver, certain=certain)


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
