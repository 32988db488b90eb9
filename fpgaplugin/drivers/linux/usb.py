"""USB devices, of which a card's JTAG cable is one.

https://www.kernel.org/doc/Documentation/ABI/stable/sysfs-bus-usb
"""

import os
import re
from collections.abc import Collection

from attrs import frozen

from fpgaplugin.drivers.linux import sysfs

#: One of these is in the path of every USB device's uevent, or is the name of a new node.
EVENT_NAME = re.compile(r"usb\d+|ttyUSB\d+")
_DEVICE = re.compile(r"\d+-[\d.]+")
_INTERFACE = re.compile(r"\d+-[\d.]+:\d+\.\d+")
_TTY = re.compile(r"ttyUSB\d+")


@frozen
class UsbDevice:
    #: Its bus and ports, as ``1-4.2``.
    name: str
    #: The paths below /dev of its own node and then its serial ports, each with its sysfs folder.
    nodes: tuple[tuple[str, str], ...]
    #: The names of those, and of the tty of its JTAG channel.
    every_node: frozenset[str]


def _read(path: str, bus: int, number: int) -> UsbDevice:
    own = f"bus/usb/{bus:03}/{number:03}"
    interfaces = sysfs.matching(path, _INTERFACE)
    ttys = {os.path.basename(t): t for each in interfaces for t in sysfs.matching(each, _TTY)}
    # On a chip with several channels the first is JTAG. A JTAG tool takes it from the serial
    # driver, so its tty goes, and its number may pass to another cable.
    consoles = (
        (name, tty)
        for name, tty in ttys.items()
        if len(interfaces) == 1 or not os.path.dirname(tty).endswith(".0")
    )
    return UsbDevice(os.path.basename(path), ((own, path), *consoles), frozenset({own, *ttys}))


def with_serial(sysfs_root: str, serial: str, vendors: Collection[int] | None) -> list[UsbDevice]:
    """Reading a serial waits for its device's lock, so ``vendors`` says whose to read."""
    found = []
    for path in map(sysfs.follow, sysfs.matching(f"{sysfs_root}/bus/usb/devices", _DEVICE)):
        if vendors is not None and sysfs.number(f"{path}/idVendor", 16) not in vendors:
            continue
        if sysfs.label(f"{path}/serial") == serial:
            bus, number = sysfs.number(f"{path}/busnum"), sysfs.number(f"{path}/devnum")
            if bus is not None and number is not None:
                found.append(_read(path, bus, number))
    return found
