"""What a user function has loaded, and who is using it. Reads can wait behind a load."""

import os
import re

from fpgaplugin.drivers.linux import sysfs
from fpgaplugin.text import parse_id

_CONTEXTS = re.compile(r"^contexts:\s*(\d{1,9})\s*$", re.MULTILINE)
_COMPUTE_UNIT = re.compile(r"cu\..+")


def xclbin_uuid(user: str) -> str | int | None:
    """None if it has no xclbin, and an errno if it does not say."""
    slots = sysfs.read(f"{user}/xclbinuuid")
    if isinstance(slots, int):
        return slots
    # The first slot is the programmable logic's. A download that fails leaves zeros there.
    uuid = parse_id(slots.partition("\n")[0])
    return uuid if uuid and int(uuid, 16) else None


def contexts(user: str) -> int | None:
    """How many processes have locked its xclbin, in any PID namespace. None if it does not say."""
    statistics = sysfs.read(f"{user}/kdsstat")
    found = _CONTEXTS.search(statistics) if isinstance(statistics, str) else None
    return int(found[1]) if found else None


def compute_units(user: str) -> frozenset[int]:
    """The inodes of their folders, which each download makes anew."""
    try:
        return frozenset(os.stat(unit).st_ino for unit in sysfs.matching(user, _COMPUTE_UNIT))
    except OSError:
        return frozenset()
