"""The simulated cards' resource names, and what a pod can do with their nodes."""

import os

from fpgaplugin.sim import INTERFACE, NLB0, NLB3

FUNCTION = f"intel.com/fpga-{NLB0}"
OTHER_FUNCTION = f"intel.com/fpga-{NLB3}"
REGION = f"intel.com/fpga-{INTERFACE}"
INTEL_FUNCTION = "fpga.intel.com/af-695.d84.aVKNtusxV3qMNmj5-qCB9thCTcSko8QT-J5DNoP5BAs"
INTEL_REGION = f"fpga.intel.com/region-{INTERFACE}"

# No driver has this major number, so an open that is allowed fails with ENXIO.
MAJOR = 60
_ALLOWED = "No such device or address"


def usable_nodes(pod):
    """The names of the simulated nodes in the pod's /dev that it may open."""
    return _opened(pod, "cd /dev", "$(find . -type c | grep -E 'dfl-|fpga|dri/')")


def can_open(pod, host_nodes):
    """The names of those of the host's nodes that the pod may open, once it has made a copy."""
    copies = (f"mknod {n.name} c {MAJOR} {os.minor(n.stat().st_rdev)}" for n in host_nodes)
    return _opened(pod, " && ".join(["mkdir /dev/copies && cd /dev/copies", *copies]), "./*")


def _opened(pod, prepare, names):
    script = f'{prepare} && for n in {names}; do echo "$n $( (: <>$n) 2>&1)"; done'
    lines = pod.exec("sh", "-c", script).splitlines()
    return {line.split()[0].removeprefix("./") for line in lines if line.endswith(_ALLOWED)}
