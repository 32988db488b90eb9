"""What is wrong with a card under XRT at this moment, and by what cause.

Neither driver sends an event when a card's health changes, so that is polled.
"""

import os

from fpgaplugin.drivers.linux import pci, sysfs
from fpgaplugin.drivers.probe import Probe
from fpgaplugin.drivers.xrt import cures, functions, models
from fpgaplugin.drivers.xrt.functions import FIREWALL, GONE, ROM
from fpgaplugin.hardware import Fault, Reason
from fpgaplugin.text import parse_id

RESETTING = Fault(Reason.RESETTING, "it is being reset")
#: Every bind and most resets pass through this.
CONNECTING = Fault(
    Reason.NOT_READY, "xocl has had no answer from xclmgmt yet", cure=cures.SEE_DMESG
)


def _watch_flag(probe: Probe, path: str, fault: Fault) -> Fault | None:
    def judge(attribute: sysfs.Attribute) -> Fault | None:
        if isinstance(attribute, int) and attribute not in GONE:  # older drivers lack some
            name = os.path.basename(path)
            return Fault(Reason.UNREADABLE, f"cannot read {name}: {os.strerror(attribute)}")
        return fault if sysfs.as_number(attribute) else None

    return probe.watch(path, judge)


def unbound(reason: Reason, driver: str, function: str) -> Fault:
    """The fault of a function that lacks the files of ``driver``."""
    address, holder = os.path.basename(function), sysfs.link_name(f"{function}/driver")
    part = f"its {'user' if driver == 'xocl' else 'management'} function, {address}"
    if holder is None:
        return Fault(reason, f"{driver} is not bound to {part}", cure=cures.bind(driver, address))
    if holder == driver:
        return Fault(reason, f"{driver} has not finished starting {part}", cure=cures.SEE_DMESG)
    cure = cures.take_back(driver, address, holder)
    return Fault(reason, f"{holder} is bound to {part}, in place of {driver}", cure=cure)


def may_be_in_recovery(management: str) -> bool:
    """Whether to read ``recovery``, which asks the card and in a reset can crash the kernel.

    A recovery image is never ready, and xclmgmt is offline while it starts or resets a card.
    """
    return not any(sysfs.number(f"{management}/{flag}") for flag in ("ready", "dev_offline"))


def _image(management: str) -> str | None:
    if sysfs.number(f"{management}/mfg"):
        return "factory"
    in_recovery = may_be_in_recovery(management) and sysfs.number(f"{management}/recovery")
    return "recovery" if in_recovery else None


def of_management(management: str) -> Fault | None:
    """Why the management function has no shell to run. The user function cannot tell."""
    if image := _image(management):
        cure = cures.flash(os.path.basename(management))
        return Fault(
            Reason.FACTORY_IMAGE, f"it runs its {image} image, and needs a shell", cure=cure
        )
    if sysfs.number(f"{management}/ready") == 0 and not sysfs.number(f"{management}/dev_offline"):
        uuid = parse_id(sysfs.as_label(functions.attribute(management, ROM, "uuid")) or "")
        detail = "xclmgmt could not start its shell, most likely for want of the shell's firmware"
        return Fault(Reason.NOT_READY, detail, cure=cures.install_firmware(uuid))
    return None


def _unbound_management(user: str) -> Fault | None:
    """None in a VM, where what is beside it may be another user function, or AWS's mailbox."""
    if (other := functions.sibling(user)) is None:
        return None
    ours, theirs = pci.read(user), pci.read(other)
    if ours.vendor_id == models.AWS or ours.device_id == theirs.device_id:
        return None
    return unbound(Reason.NOT_READY, "xclmgmt", other)


def _why_not_ready(user: str, management: str | None) -> Fault:
    if management:
        return of_management(management) or CONNECTING
    alone = Fault(Reason.NOT_READY, "xocl has had no answer from the card's host", cure=cures.HOST)
    return _unbound_management(user) or alone


def _why_away(user: str, management: str | None) -> Fault:
    """A reset takes nearly every attribute away, until xclmgmt says that it has worked."""
    if management is None:
        return _unbound_management(user) or RESETTING
    if sysfs.as_number(functions.attribute(management, FIREWALL, "status")):
        detail = "its AXI firewall has tripped, and XRT's own reset has not cleared it"
        return Fault(Reason.FIREWALL, detail, cure=cures.reboot(os.path.basename(user)))
    return RESETTING


def of_user(probe: Probe, user: str, management: str | None) -> Fault | None:
    address = os.path.basename(user)
    ready = probe.watch(f"{user}/ready", lambda text: text)
    if sysfs.number(f"{user}/shutdown"):
        return Fault(Reason.OFFLINE, "it has been shut down", cure=cures.bring_online(address))
    if ready in GONE:
        return _why_away(user, management)
    # xclmgmt goes offline to reset the card or to program its shell, whatever xocl says.
    unaware = management and sysfs.as_number(ready)
    if unaware and (offline := _watch_flag(probe, f"{management}/dev_offline", RESETTING)):
        return _why_away(user, management) if offline is RESETTING else offline
    if dead := pci.watch_answering(probe, user):
        return dead

    cure = cures.reset(address)
    # The user function's copy is only what the management function last told it.
    firewalls = sysfs.matching(management, FIREWALL) if management else []
    wait = f"XRT resets it within seconds; if it does not, {cure}"
    detail = (
        f"its AXI firewall has tripped, which takes a reset (`xrt-smi reset --device {address}`)"
    )
    tripped = Fault(Reason.FIREWALL, detail, cure=wait)
    flags = {f"{folder}/status": tripped for folder in firewalls or sysfs.matching(user, FIREWALL)}
    given_up = Fault(Reason.BAD_STATE, "its command scheduler has given up", cure=cure)
    flags[f"{user}/device_bad_state"] = given_up
    flags[f"{user}/dev_offline"] = Fault(Reason.OFFLINE, "the driver has taken it offline")
    for path, fault in flags.items():
        if found := _watch_flag(probe, path, fault):
            return found
    if isinstance(ready, int):
        return Fault(Reason.UNREADABLE, f"cannot read ready: {os.strerror(ready)}")
    return None if sysfs.as_number(ready) else _why_not_ready(user, management)
