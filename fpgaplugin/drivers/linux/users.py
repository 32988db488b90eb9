"""Which processes have a device node open, for drivers that do not tell."""

import os
import stat
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

from fpgaplugin.drivers.linux import sysfs

# The kernel gives the first PID namespace this inode on every machine.
_HOST_PIDS = 0xEFFFFFFC


def sees_every_process() -> bool:
    try:
        return os.geteuid() == 0 and os.stat("/proc/self/ns/pid").st_ino == _HOST_PIDS
    except OSError:
        return False


def _device_number(path: str | Path) -> int | None:
    with suppress(OSError):
        if stat.S_ISCHR((status := os.stat(path)).st_mode):
            return status.st_rdev
    return None


def _has_any(pid: str, numbers: Collection[int]) -> bool:
    # A mapping keeps a node open after its descriptor has been closed.
    for folder in (f"/proc/{pid}/fd", f"/proc/{pid}/map_files"):
        for name in sysfs.listing(folder):
            with suppress(OSError):
                # Only then, since to stat a file of a hung mount would never return.
                is_a_node = "/dev/" in os.readlink(f"{folder}/{name}")
                if is_a_node and _device_number(f"{folder}/{name}") in numbers:
                    return True
    return False


def of(nodes: Iterable[Path]) -> list[int]:
    """By device number, since a container has its own copy of a node."""
    numbers = {number for number in map(_device_number, nodes) if number is not None}
    pids = filter(str.isdecimal, sysfs.listing("/proc")) if numbers else ()
    return [int(pid) for pid in pids if _has_any(pid, numbers)]
