"""Which pods still have processes. Nothing else shows a force-deleted pod that runs on."""

import re
from collections.abc import Collection, Iterator
from pathlib import Path

from fpgaplugin.drivers.linux import sysfs

# As the cgroupfs driver and the systemd driver name them.
_POD = re.compile(r"(?:.*-)?pod([0-9a-f_-]{32,36})(?:\.slice)?")
# Version 1's hierarchy for processes, a --cgroup-root, the kubelet's own group, a class of service.
_ON_THE_WAY = re.compile(r"pids|.*kube.*|burstable|besteffort")


def _groups(folder: str) -> Iterator[tuple[str, str]]:
    """The UID and folder of each pod beneath this group."""
    for name in sysfs.listing(folder):
        if pod := _POD.fullmatch(name):
            yield pod[1].replace("_", "-"), f"{folder}/{name}"
        elif _ON_THE_WAY.fullmatch(name):
            yield from _groups(f"{folder}/{name}")


def running(root: Path, pods: Collection[str]) -> frozenset[str] | None:
    """None if no pod at all can be seen from here, as in a container with its own cgroups."""
    groups = dict(_groups(str(root)))
    if not groups:
        return None
    present = (uid for uid in pods if uid in groups)
    return frozenset(uid for uid in present if sysfs.number(f"{groups[uid]}/pids.current") != 0)
