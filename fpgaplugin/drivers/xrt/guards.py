"""What every operation on an Alveo checks first."""

import re

from attrs import evolve

from fpgaplugin.drivers.linux import sysfs
from fpgaplugin.drivers.operations import InUse, OperationError
from fpgaplugin.drivers.probe import Discovery
from fpgaplugin.drivers.xrt import occupancy
from fpgaplugin.drivers.xrt.card import current_nodes
from fpgaplugin.hardware import Port

_RELEASE = re.compile(r"(\d{1,4})\.(\d{1,4})\b")


def release(discovery: Discovery) -> tuple[int, int]:
    """Of the xocl that is loaded now, as (2, 16). It is (0, 0) if that cannot be told."""
    found = _RELEASE.match(sysfs.label(f"{discovery.sysfs_root}/module/xocl/version") or "")
    return (int(found[1]), int(found[2])) if found else (0, 0)


def without_contexts(port: Port) -> Port:
    """The port with the nodes that it has at this moment. Raises InUse if it has a context."""
    nodes, contexts = current_nodes(port) or (), occupancy.contexts(port.path)
    if contexts:
        raise InUse(port)
    if nodes and contexts is None:
        raise OperationError(f"cannot tell whether {port.name} is in use: kdsstat does not say")
    return evolve(port, nodes=nodes)
