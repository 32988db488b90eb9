"""Which of ``/dev/ami1`` and up is whose.

The nodes have no parent in sysfs. The driver has a table instead: a count, then for each function
a line of ``bb:dd.f node hwmon``. It leaves out the PCI domain, and each bind takes a new number.
"""

import os
import re
import time

from attrs import frozen

from fpgaplugin.drivers.linux import hwmon, sysfs
from fpgaplugin.hardware import Fault, Reason

_DRIVER = "bus/pci/drivers/ami"
TABLE = f"{_DRIVER}/devices"
_LINE = re.compile(r"^\s*([0-9a-f]{2}:[0-9a-f]{2}\.[0-7])\s+(\d{1,7})\s+(-?\d{1,7})\s*$", re.M)
# In seconds. The table's code follows a null pointer for a function that is in the first moments of
# a bind or the last of an unbind, and one card's uevent comes just as the next card's bind begins.
_PAUSE = 0.1


@frozen
class _Line:
    place: str
    node: int
    #: -1 if the function has no sensors.
    hwmon: int


def _place(function: str) -> str:
    return os.path.basename(function).partition(":")[2]


def _chips(function: str) -> set[int]:
    folders = sysfs.matching(f"{function}/hwmon", hwmon.CHIP)
    return {int(folder.rpartition("hwmon")[2]) for folder in folders}


def number_of(sysfs_root: str, function: str) -> int | Fault:
    """The number of a function's node, or why it is not known for certain."""
    bound = sysfs.matching(f"{sysfs_root}/{_DRIVER}", sysfs.PCI_ADDRESS)
    if not all(os.path.exists(f"{other}/dev_state") for other in bound):
        time.sleep(_PAUSE)
    table = sysfs.read(f"{sysfs_root}/{TABLE}")
    found = _LINE.findall(table.lower()) if isinstance(table, str) else []
    lines = [_Line(place, int(node), int(chip)) for place, node, chip in found]
    own = [line for line in lines if line.place == _place(function)]
    twins = [other for other in bound if _place(other) == _place(function)]
    if len(own) > 1 or len(twins) > 1:
        chips = _chips(function)
        own = [line for line in own if line.hwmon in chips]
        if len(own) != 1:
            detail = (
                f"ami's table has no PCI domains, another card is at {_place(function)} too, "
                "and no sensor chip tells which node is this one's"
            )
            return Fault(Reason.CONFLICT, detail, cure="rebind it, or move it to another slot")
    if not own or own[0].node == 0:  # as it is until the bind has made the node
        cure = "if this lasts over a minute, see in dmesg what ami says of it, and rebind it"
        return Fault(Reason.NO_NODE, f"/sys/{TABLE} gives it no node", cure=cure)
    if sum(line.node == own[0].node for line in lines) > 1:
        detail = f"ami's table gives /dev/ami{own[0].node} to another card too"
        return Fault(Reason.CONFLICT, detail, cure="drain its cards, and reload ami")
    return own[0].node
