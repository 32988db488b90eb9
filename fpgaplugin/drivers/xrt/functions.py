"""Where XRT keeps things: a card's two PCI functions, and the sub-devices beneath each."""

import errno
import os
import re

from fpgaplugin.drivers.linux import sysfs

#: What reading a file gives once the driver has taken it away.
GONE = (errno.ENOENT, errno.ENODEV)

# Sub-devices, whose names end in a number. A plain `rom` is the PCI expansion ROM.
ROM = re.compile(r"rom\..+")
FIREWALL = re.compile(r"firewall\..+")
CONTROLLER = re.compile(r"(xmc|hwmon_sdm)\..+")
MAILBOX = re.compile(r"mailbox\..+")


def neighbour(function: str) -> str:
    """Shells before 2018.3 have the user function first, and later ones have it second."""
    return function[:-1] + ("1" if function.endswith("0") else "0")


def sibling(function: str) -> str | None:
    """The card's other function, with or without a driver. A VM can have any device beside it."""
    other = neighbour(function)
    is_its_own = sysfs.number(f"{other}/vendor", 16) == sysfs.number(f"{function}/vendor", 16)
    is_another_card = all(os.path.exists(f"{path}/user_pf") for path in (function, other))
    return other if is_its_own and not is_another_card else None


def management_of(user: str) -> str | None:
    """The card's management function, if xclmgmt has it."""
    return neighbour(user) if os.path.exists(f"{neighbour(user)}/mgmt_pf") else None


def file_of(function: str | None, subdevice: re.Pattern[str], name: str) -> str | None:
    """The path of a sub-device's attribute, if the function has it."""
    folders = sysfs.matching(function, subdevice) if function else []
    return next(filter(os.path.exists, (f"{folder}/{name}" for folder in folders)), None)


def attribute(function: str | None, subdevice: re.Pattern[str], name: str) -> sysfs.Attribute:
    path = file_of(function, subdevice, name)
    return sysfs.read(path) if path else errno.ENOENT


def is_ready(function: str) -> bool:
    """A user function that is not may have no peer, and then each question takes 20 s to fail."""
    return bool(sysfs.number(f"{function}/ready"))
