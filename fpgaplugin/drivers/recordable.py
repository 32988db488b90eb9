"""What a snapshot may take from sysfs: what the drivers read, by name, and nothing else.

Left out on purpose are an FME's fme_errors, pcie0_errors, pcie1_errors, first_error and next_error,
which block while the card is programmed; an Alveo's ``error``, which clears on reading; and BARs,
VPD, flash and MAC addresses.
"""

import os
import re
from collections.abc import Iterable, Iterator

from fpgaplugin.drivers import FOLDERS, pci, sysfs

_LINK_STATE = r"(current|max)_link_(speed|width)"
# File names, by the end of their folder's path.
_FILES = {
    sysfs.PCI_ADDRESS.pattern: (
        rf"(subsystem_)?(vendor|device)|class|config|revision|numa_node|{_LINK_STATE}|aer_dev_\w+"
        r"|(user|mgmt)_pf|instance|ready|mfg|recovery|dev_offline|shutdown|device_bad_state"
    ),
    r"(dfl|intel-fpga)-port\.\d+": r"id|afu_id|power_state",
    r"(dfl|intel-fpga)-port\.\d+/errors": r"errors",
    r"(dfl|intel-fpga)-fme\.\d+": r"ports_num|bitstream_id",
    r"(dfl|intel-fpga)-fme\.\d+/errors": r"(cat|non)fatal_errors",
    r"dfl-fme-region\.\d+/fpga_region/region\d+": r"compat_id",
    r"fpga_manager/fpga\d+": r"state|status",
    r"intel-fpga-fme\.\d+/pr": r"interface_id",
    r"(thermal|power)_mgmt": r"temperature|consumed|threshold(1|2|_trip)",
    r"sensor\d+": r"name|type|value|high_(warn|fatal)",
    r"hwmon\d+": (
        r"name|(temp|power|in|curr|fan|energy)\d+"
        r"_(input|label|min|max|crit|emergency|unitm|upper_(warn|critical|fatal))"
    ),
    r"rom\.[^/]+": r"VBNV|timestamp",
    r"(xmc|hwmon_sdm)\.[^/]+": r"serial_num|xmc_fpga_temp",
    r"firewall\.[^/]+": r"status",
    # Any device, for the name of its node.
    r"[^/]+": r"dev|uevent",
}
_FILE = re.compile("|".join(f".*/({folder})/({names})" for folder, names in _FILES.items()))
_BRIDGE_FILE = re.compile(_LINK_STATE)
_LINK = re.compile(
    rf".*/({sysfs.PCI_ADDRESS.pattern}/(driver|physfn|iommu_group)"
    r"|(dfl|intel-fpga)-(port|fme)\.\d+/driver|(fpga/[^/]+|\.\d/fpga_region/region\d+)/device)"
)
_SENSOR = re.compile(r".*/(hwmon\d+|sensor\d+|\w+_mgmt)/[^/]+|.*/xmc_\w+")
_SKIPPED = re.compile(r"power|msi_irqs|link|[id]?perf|net|mtd|statistics|dfl-fme-bridge\..*")
_MODULES = ("dfl_pci", "intel_fpga_pci", "xocl", "xclmgmt")
_PADDING = re.compile(rb"\0++(?=\s*\Z)")  # as in a tree that was copied from sysfs
_DEVNAME = re.compile(r"^DEVNAME=(.+)$", re.MULTILINE)


def is_serial(path: str) -> bool:
    return path.endswith("/serial_num")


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


def _second_hand(top: str) -> tuple[str, ...]:
    """An Alveo's user function asks its management function for these, which can take 20 s."""
    peers = [f"{top[:-1]}{number}" for number in "01" if os.path.exists(f"{top}/user_pf")]
    managers = [peer for peer in peers if os.path.exists(f"{peer}/mgmt_pf")]
    first_hand = {name.partition(".")[0] for peer in managers for name in sysfs.listing(peer)}
    copies = {"hwmon": "hwmon/", "firewall": "firewall.", "xmc": "xmc."}
    return tuple(f"{top}/{start}" for kind, start in copies.items() if kind in first_hand)


def _urgency(path: str) -> tuple[bool, bool, int, str]:
    """Identity first, then temperatures, which health rests on, then the other sensors."""
    sensor = bool(_SENSOR.fullmatch(path))
    optional = sensor and not re.search("temp|name", os.path.basename(path))
    return sensor, optional, path.count("/"), path


def of_device(top: str) -> list[str]:
    """The folders, links and files of a PCI function or card, in the order to read them."""
    paths, second_hand = [], _second_hand(top)
    for folder in (top, *sysfs.descend(top, _SKIPPED, depth=16)):
        paths += [folder, *filter(_is_wanted, (f"{folder}/{n}" for n in sysfs.listing(folder)))]
    paths = [path for path in paths if not path.startswith(second_hand)]
    if bridge := pci.enclosing(os.path.dirname(top)):
        paths += sysfs.matching(bridge, _BRIDGE_FILE)
    return sorted(paths, key=_urgency)


def around(sysfs_root: str, tops: Iterable[str]) -> Iterator[str]:
    """What leads to these devices from elsewhere in sysfs, and their drivers' versions."""
    inside = tuple(f"{top}/" for top in tops)
    modules = set(_MODULES)
    for folder in {*FOLDERS, "bus/pci/devices", "bus/platform/devices"}:
        for name in sysfs.listing(f"{sysfs_root}/{folder}"):
            link = f"{sysfs_root}/{folder}/{name}"
            if f"{os.path.realpath(link)}/".startswith(inside) and not _SKIPPED.fullmatch(name):
                yield link
    for top in inside:
        if os.path.isdir(members := os.path.realpath(f"{top}iommu_group/devices")):
            for member in sysfs.matching(members, sysfs.PCI_ADDRESS):
                yield from (member, f"{os.path.realpath(member)}/driver")
        if module := sysfs.link_name(f"{top}driver/module"):
            modules.add(module)
            yield f"{os.path.realpath(f'{top}driver')}/module"
    versions = (f"{sysfs_root}/module/{module}/version" for module in modules)
    yield from filter(os.path.exists, versions)


def nodes_named(path: str, content: str) -> list[str]:
    """The nodes below /dev that a recorded file or link says its device has."""
    if path.endswith("/iommu_group"):
        group = os.path.basename(content)
        return ["vfio/vfio", f"vfio/{group}", f"vfio/noiommu-{group}"]
    return _DEVNAME.findall(content) if path.endswith("/uevent") else []
