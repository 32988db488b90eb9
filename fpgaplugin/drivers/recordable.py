"""What a snapshot may take from sysfs: what the drivers read, by name, and nothing else.

Here is what PCI and hwmon show of any card, less BARs, VPD and MAC addresses. Each driver adds its
own files.
"""

import os
import re
from collections.abc import Iterable, Iterator

from fpgaplugin.drivers import DRIVERS, FOLDERS
from fpgaplugin.drivers.driver import Recordable
from fpgaplugin.drivers.linux import pci, sysfs

_LINK_STATE = r"(current|max)_link_(speed|width)"
_ANY_CARD = Recordable(
    files={
        sysfs.PCI_ADDRESS.pattern: (
            rf"(subsystem_)?(vendor|device)|class|config|revision|numa_node|{_LINK_STATE}"
            r"|aer_dev_\w+"
        ),
        r"hwmon\d+": (
            r"name|(temp|power|in|curr|fan|energy)\d+_(input|label|min|max|crit|emergency)"
        ),
        # Any device, for the name of its node.
        r"[^/]+": r"dev|uevent",
    },
    links=(rf"{sysfs.PCI_ADDRESS.pattern}/(driver|physfn|virtfn\d+|iommu_group)",),
    sensors=(r"hwmon\d+/[^/]+",),
)
_ALL = (_ANY_CARD, *(driver.recordable for driver in DRIVERS))


def _ending(patterns: Iterable[str]) -> re.Pattern[str]:
    return re.compile(f".*/({'|'.join(patterns)})")


_FILE = _ending(f"({folder})/({names})" for r in _ALL for folder, names in r.files.items())
_LINK = _ending(pattern for r in _ALL for pattern in r.links)
_SENSOR = _ending(pattern for r in _ALL for pattern in r.sensors)
_SERIAL = _ending(pattern for r in _ALL for pattern in r.serials)
_BRIDGE_FILE = re.compile(_LINK_STATE)
# An interface's name can have its MAC address in it.
_INTERFACE = re.compile(r".*/net/[^/]+(/.*)?")
_PADDING = re.compile(rb"\0++(?=\s*\Z)")  # as in a tree that was copied from sysfs
_DEVNAME = re.compile(r"^DEVNAME=(.+)$", re.MULTILINE)


def is_serial(path: str) -> bool:
    return bool(_SERIAL.fullmatch(path))


def size_of(path: str) -> int:
    """How much of a file to read. The head of config space tells a dead card, and holds no more."""
    return 12 if path.endswith("/config") else 4096


def kept_of(path: str, raw: bytes) -> str | bytes | None:
    """What to record of a file's content; None to leave the file out."""
    if path.endswith("/config"):
        return raw
    text = _PADDING.sub(b"", raw).decode(errors="replace")
    if path.endswith("/uevent"):
        return found[0] + "\n" if (found := _DEVNAME.search(text)) else None
    return text


def _is_wanted(path: str) -> bool:
    if os.path.islink(path):
        return bool(_LINK.fullmatch(path))
    return bool(_FILE.fullmatch(path)) and not os.path.isdir(path)


def _urgency(path: str) -> tuple[bool, bool, int, str]:
    """Identity first, then temperatures, which health rests on, then the other sensors."""
    sensor = bool(_SENSOR.fullmatch(path))
    optional = sensor and not re.search("temp|name", os.path.basename(path))
    return sensor, optional, path.count("/"), path


def of_device(top: str) -> list[str]:
    """The folders, links and files of a PCI function or card, in the order to read them."""
    paths, barred = [], tuple(start for driver in DRIVERS for start in driver.unrecordable(top))
    for folder in (top, *sysfs.descend(top)):
        if not _INTERFACE.fullmatch(folder[len(top) :]):
            paths += [folder, *filter(_is_wanted, (f"{folder}/{n}" for n in sysfs.listing(folder)))]
    paths = [path for path in paths if not path.startswith(barred)]
    if bridge := pci.enclosing(os.path.dirname(top)):
        paths += sysfs.matching(bridge, _BRIDGE_FILE)
    return sorted(paths, key=_urgency)


def around(sysfs_root: str, tops: Iterable[str]) -> Iterator[str]:
    """What leads to these devices from elsewhere in sysfs, and their drivers' versions."""
    inside = tuple(f"{top}/" for top in tops)
    files = {path for recordable in _ALL for path in recordable.elsewhere}
    for folder in {*FOLDERS, "bus/pci/devices", "bus/platform/devices"}:
        for name in sysfs.listing(f"{sysfs_root}/{folder}"):
            link = f"{sysfs_root}/{folder}/{name}"
            if f"{os.path.realpath(link)}/".startswith(inside):
                yield link
    for top in inside:
        if os.path.isdir(members := os.path.realpath(f"{top}iommu_group/devices")):
            for member in sysfs.matching(members, sysfs.PCI_ADDRESS):
                yield from (member, f"{os.path.realpath(member)}/driver")
        if module := sysfs.link_name(f"{top}driver/module"):
            files.add(f"module/{module}/version")
            yield f"{os.path.realpath(f'{top}driver')}/module"
    yield from filter(os.path.exists, (f"{sysfs_root}/{path}" for path in sorted(files)))


def nodes_named(path: str, content: str) -> list[str]:
    """The nodes below /dev that a recorded file or link says its device has."""
    if path.endswith("/iommu_group"):
        group = os.path.basename(content)
        return ["iommu", "vfio/vfio", f"vfio/{group}", f"vfio/noiommu-{group}"]
    return _DEVNAME.findall(content) if path.endswith("/uevent") else []
