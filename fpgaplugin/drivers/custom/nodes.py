"""The nodes of a rule's function: those beneath it in sysfs, and those that the rule names."""

import glob
import os
import re
import stat
from collections.abc import Iterator

from attrs import evolve

from fpgaplugin.drivers.linux import pci, sysfs
from fpgaplugin.drivers.probe import Discovery, Probe
from fpgaplugin.drivers.rules import CardRule, same_driver
from fpgaplugin.hardware import Fault, Port, Reason
from fpgaplugin.text import matches, quoted

_DEVNAME = re.compile(r"^DEVNAME=(.+?)\r?$", re.MULTILINE)
_NODE_PART = re.compile(r"\w[\w.:+@-]*", re.ASCII)
#: What `dma-ctl` puts before a function's address, by driver.
_QDMA = {"qdma-pf": "qdma", "qdma-vf": "qdmavf", "qdma": "qdma"}


def beneath(function: str) -> list[str]:
    """The names of the nodes that a driver has made there."""
    names = set()
    for folder in sysfs.descend(function):
        uevent = sysfs.read(f"{folder}/uevent")
        if isinstance(uevent, str) and (found := _DEVNAME.search(uevent)):
            names.add(found[1])
        elif os.path.isfile(f"{folder}/dev"):
            names.add(os.path.basename(folder).replace("!", "/"))
    return sorted(names, key=sysfs.natural)


def is_plain(node: str) -> bool:
    """Whether it stays below /dev, and is safe in a grant."""
    return all(map(_NODE_PART.fullmatch, node.split("/")))


def is_excluded(rule: CardRule, node: str) -> bool:
    return any(matches(pattern, [node, os.path.basename(node)]) for pattern in rule.exclude_nodes)


def left_out(node: str) -> Fault:
    detail = f"its node {quoted(node)} is left out of grants, since that is no plain path"
    return Fault(Reason.NO_NODE, detail, cure="have its driver give the node a plainer name")


def none_made(port: Port, driver: str) -> Fault:
    prefix = next((name for known, name in _QDMA.items() if same_driver(known, driver)), None)
    if prefix is None:
        cure = "name them under `nodes` in its rule, or have its driver make them its children"
        detail = f"{driver} has made no device node beneath {port.name}"
        return Fault(Reason.NO_NODE, detail, cure=cure)
    control = f"dma-ctl {prefix}{re.sub('[:.]', '', port.name.partition(':')[2])}"
    return Fault(
        Reason.NO_NODE,
        f"{port.name} has no QDMA queue, and {driver} makes a node only for each queue",
        cure=f"after every boot, run `echo 8 > /sys/bus/pci/devices/{port.name}/qdma/qmax`, "
        f"`{control} q add idx 0 mode mm dir bi` and `{control} q start idx 0 dir bi`",
    )


def _expand(discovery: Discovery, pattern: str) -> Iterator[str]:
    """Links are followed, so that no node has two names under which to go to two cards."""
    root = discovery.dev_root
    for name in sorted(glob.glob(pattern, root_dir=root), key=sysfs.natural):
        path = os.path.realpath(root / name)
        if os.path.exists(path) and not os.path.isdir(path):
            yield os.path.relpath(path, root)


def _owner(discovery: Discovery, node: str) -> str | None:
    """The folder of the PCI function to which sysfs ties a node."""
    try:
        status = os.stat(discovery.dev_root / node)
    except OSError:
        return None
    kind = {stat.S_IFCHR: "char", stat.S_IFBLK: "block"}.get(stat.S_IFMT(status.st_mode))
    number = f"{os.major(status.st_rdev)}:{os.minor(status.st_rdev)}"
    return kind and pci.enclosing(sysfs.follow(f"{discovery.sysfs_root}/dev/{kind}/{number}"))


def _objection(discovery: Discovery, port: Port, pattern: str, found: list[str]) -> Fault | None:
    said = f"its rule names {quoted(f'/dev/{pattern}')}"
    if not found:
        cure = "load its driver, or correct `nodes` in its rule"
        return Fault(Reason.NO_NODE, f"{said}, and there is no such node", cure=cure)
    cure = "correct `nodes` in its rule"
    for node in found:
        if not is_plain(node):
            return Fault(Reason.NO_NODE, f"{said}, which is no plain path below /dev", cure=cure)
        if (owner := _owner(discovery, node)) and pci.slot_of(owner) != pci.slot_of(port.path):
            detail = f"{said}, and /dev/{node} belongs to {os.path.basename(owner)}"
            return Fault(Reason.CONFLICT, detail, cure=cure)
    return None


def _excluded_by_link(discovery: Discovery, rule: CardRule) -> set[str]:
    """The real names of the nodes that are excluded under a name that udev gave them."""
    root = discovery.dev_root
    patterns = (*rule.nodes, *rule.exclude_nodes) if rule.exclude_nodes else ()
    names = (name for pattern in patterns for name in glob.glob(pattern, root_dir=root))
    links = (name for name in names if is_excluded(rule, name) and os.path.islink(root / name))
    return {os.path.relpath(os.path.realpath(root / name), root) for name in links}


def as_ruled(probe: Probe, port: Port, rule: CardRule) -> Port:
    """Add the nodes that a rule names, and take away those that it excludes."""
    discovery = probe.discovery
    expanded = probe.watch_for(lambda: [[*_expand(discovery, pattern)] for pattern in rule.nodes])
    linked = probe.watch_for(lambda: _excluded_by_link(discovery, rule))

    def is_wanted(name: str) -> bool:
        return name not in linked and not is_excluded(rule, name)

    kept = [node for node in port.nodes if is_wanted(node.name)]
    named: list[str] = []
    for pattern, found in zip(rule.nodes, expanded, strict=True):
        wanted = [*filter(is_wanted, found)]
        if fault := (wanted or not found) and _objection(discovery, port, pattern, wanted):
            return evolve(port, nodes=tuple(kept), fault=port.fault or fault)
        named += (name for name in wanted if name not in {*named, *(n.name for n in kept)})
    port = evolve(port, nodes=(*kept, *map(probe.node, named)), presumed=tuple(named))
    if port.fault or not rule.exclude_nodes or any(not node.shared for node in port.nodes):
        return port
    detail = f"its rule's exclude-nodes leaves {port.name} no node"
    return evolve(port, fault=Fault(Reason.NO_NODE, detail, cure="exclude fewer nodes"))
