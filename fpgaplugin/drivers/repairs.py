"""What is wrong with a card, and the commands that mend it, where that depends on its driver."""

import errno
import os

from attrs import evolve, frozen

from fpgaplugin.drivers import candidates, dfl, pci, sysfs
from fpgaplugin.drivers.candidates import Candidate
from fpgaplugin.hardware import Card, Fault, Port, Reason

_DFL_MODULES = "modprobe -a dfl_pci dfl_afu dfl_fme dfl_fme_mgr dfl_fme_br dfl_fme_region"
_XRT_MODULES = "install XRT for the running kernel, and run `modprobe -a xclmgmt xocl`"
_FLASH = (
    "with XRT and the card's shell package installed, run `xbmgmt program --base --device {}`, "
    "then power-cycle the node; a reboot is not enough"
)


@frozen
class Obstacle:
    """Why a PCI function is no card."""

    reason: str
    cause: str
    fix: str


def _rule_for(candidate: Candidate) -> str:
    vendor, device = candidate.pci.vendor_id or 0, candidate.pci.device_id or 0
    return f"add a custom-cards rule with vendor {vendor:#06x} and device {device:#06x}"


def _binding(candidate: Candidate) -> str | None:
    """How to give a function the driver that is built for it, if one is."""
    if candidates.is_intel_card(candidate.pci):
        return (
            f"run `{_DFL_MODULES}` (the kernel needs CONFIG_FPGA_DFL), then "
            f"`echo {candidate.pci.address} > /sys/bus/pci/drivers_probe`; dmesg says if that fails"
        )
    if candidates.is_xrt_card(candidate.pci):
        return _XRT_MODULES
    return None


def obstacle(candidate: Candidate) -> Obstacle:
    """Explain a function of which no card was made."""
    driver, binding = candidate.driver, _binding(candidate)
    if candidates.has_factory_id(candidate.pci):
        cause = "it runs its factory image, which has no user function"
        return Obstacle(Reason.FACTORY_IMAGE, cause, _FLASH.format(candidate.pci.address))
    if driver is None:
        fix = f"load its driver or bind it to vfio-pci, and {_rule_for(candidate)}"
        return Obstacle("no-driver", "no driver is bound to it", binding or fix)
    if candidate.built_in:
        cause = f"{driver} is bound to it, but shows nothing that a pod could be given"
        return Obstacle(Reason.INCOMPLETE, cause, f"see what {driver} says in dmesg, and rebind it")
    fix = _rule_for(candidate) + (f"; or unbind {driver} and {binding}" if binding else "")
    return Obstacle("no-rule", f"it is bound to {driver}, and no rule covers that", fix)


def fix_for(card: Card, reason: Reason) -> str | None:
    """A cure that is more exact than the reason's general one, if there is one."""
    drain = f"run `fpgaplugin drain {card.id}`"
    rebind = (
        f"`echo {card.id} > /sys/bus/pci/drivers/dfl-pci/unbind`, and the same to `bind`; "
        "uncordon it afterwards"
    )
    match card.driver, reason:
        case "dfl", Reason.STUCK:
            return f"{drain}, then {rebind}"
        case "dfl", Reason.INCOMPLETE:
            return f"run `{_DFL_MODULES}`; if they were loaded, {drain}, then {rebind}"
        case "xrt", Reason.FIREWALL | Reason.BAD_STATE:
            return f"{drain}, then `xrt-smi reset --device {card.id}`; uncordon it afterwards"
        case "xrt", Reason.INCOMPLETE:
            return f"{_XRT_MODULES}; if they were loaded, see in dmesg what they refused"
        case "custom", Reason.INCOMPLETE:
            return "load its driver, or bind it to vfio-pci"
        case "custom", Reason.CONFLICT:
            return "unbind the other function, or bind it to vfio-pci too"
        case "custom", Reason.NO_NODE:
            return (
                "check that --dev-root is the host's /dev, that its driver makes its nodes "
                "children of the PCI function, and for vfio-pci that the IOMMU is on"
            )
        case "xrt", Reason.FACTORY_IMAGE:
            management = pci.enclosing(card.region.path) if card.region else None
            return _FLASH.format(os.path.basename(management or card.id))
    return None


def _is_idle(fme: str) -> bool:
    """Whether the card has finished its latest programming, and with success."""
    return any(sysfs.label(f"{manager}/state") == "operating" for manager in dfl.managers(fme))


def _judged(port: Port, fme: str) -> Port:
    if port.fault is None or port.fault.reason is not Reason.PROGRAMMING:
        return port
    # Asked on both sides, since a programming can begin or end in between.
    if _is_idle(fme) and sysfs.read(f"{port.path}/afu_id") == errno.EBUSY and _is_idle(fme):
        detail = f"{port.name} was left disabled by an earlier programming that failed"
        return evolve(port, fault=Fault(Reason.STUCK, detail))
    return port


def notice_stuck_ports(card: Card) -> Card:
    """Find ports whose failure a later programming has hidden. The daemon does it by waiting."""
    if card.region is None:
        return card
    return evolve(card, ports=tuple(_judged(port, card.region.path) for port in card.ports))
