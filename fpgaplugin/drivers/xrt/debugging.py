"""The nodes of a user function through which a design is debugged and profiled."""

import os
import re

from fpgaplugin.drivers.linux import sysfs
from fpgaplugin.drivers.probe import Probe
from fpgaplugin.hardware import Node

# The shell has the virtual cable, and a loaded xclbin brings the rest. Not the mailbox, which
# speaks to the management driver.
_SUBDEVICE = re.compile(
    r"(xvc_pub|aximm_mon|accel_mon|axistream_mon|accel_deadlock|lapc|spc"
    r"|trace_(fifo_lite|fifo_full|funnel|s2mm))\.u(\..+)?"
)
_NODE = re.compile(r"xfpga![\w.]+", re.ASCII)


def _names(user: str) -> list[str]:
    return [
        os.path.basename(path).replace("!", "/")
        for subdevice in sysfs.matching(user, _SUBDEVICE)
        for path in sysfs.matching(f"{subdevice}/xrt_user", _NODE)
    ]


def nodes(probe: Probe, user: str) -> list[Node]:
    found = map(probe.node, probe.watch_for(lambda: _names(user)))
    return [node for node in found if node.present]
