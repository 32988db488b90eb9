"""Reads a card that is under XRT.

A card is read from its user function. Its management function is the one beside it, if this
machine has that too.

https://xilinx.github.io/XRT/master/html/sysfs.html
"""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from time import monotonic

from attrs import define, evolve, field

from fpgaplugin.drivers.linux import pci, sysfs
from fpgaplugin.drivers.probe import Probe
from fpgaplugin.drivers.xrt import cures, functions, health, models, shells
from fpgaplugin.drivers.xrt.functions import CONTROLLER, ROM
from fpgaplugin.drivers.xrt.resets import Resets
from fpgaplugin.hardware import Card, Fault, Node, PciFunction, Port, Reason, Region

_QDMA = re.compile(r"(dma\.qdma4?\.u)(\..+)?")
_RENDER = re.compile(r"renderD\d+")
# In seconds. Some cards never have one, and others answer so while their controller is busy.
_EMPTY_SERIAL_REST = 120.0


@define
class _Binding:
    """What is kept for as long as xocl has a user function."""

    #: Of ``user_pf``, which is made at a bind and outlasts every reset.
    inode: int | None = None
    resets: Resets = field(factory=Resets)
    serial: str | None = None
    #: When a card that has given an empty serial is next asked, by ``monotonic``.
    ask_again_at: float = 0.0


def _binding(probe: Probe, user: str) -> _Binding | None:
    """The present one, which is new if the driver has been bound since the last look."""
    with suppress(OSError):
        inode, known = os.stat(f"{user}/user_pf").st_ino, probe.memory.get(__name__)
        if not isinstance(known, _Binding) or known.inode != inode:
            probe.memory[__name__] = known = _Binding(inode)
        return known
    probe.memory.pop(__name__, None)
    return None


def _instance(function: str) -> int:
    """The number in the names of a function's nodes."""
    domain, bus, slot, number = (int(n, 16) for n in re.split("[:.]", os.path.basename(function)))
    return (domain << 16 | bus << 8 | slot << 3 | number) & 0xFFFFFFFF


def _render_nodes(user: str) -> list[str]:
    return [f"dri/{os.path.basename(path)}" for path in sysfs.matching(f"{user}/drm", _RENDER)]


def _qdma_nodes(probe: Probe, user: str) -> Iterator[Node]:
    for folder in sysfs.matching(user, _QDMA):
        stem = _QDMA.sub(r"\1", os.path.basename(folder))
        node = probe.node(f"xfpga/{stem}{_instance(user)}.0")
        # Newer releases of XRT have the sub-device, and make no node for it.
        if node.present or os.path.isdir(f"{folder}/xrt_user"):
            yield node


def _read_port(probe: Probe, function: PciFunction) -> Port:
    port = pci.as_port(function)
    if renders := probe.watch_for(lambda: _render_nodes(function.path)):
        return evolve(port, nodes=(*map(probe.node, renders), *_qdma_nodes(probe, function.path)))
    return evolve(port, fault=Fault(Reason.NO_NODE, f"{function.address} has no render node"))


def current_nodes(port: Port) -> tuple[Node, ...] | None:
    """A reset can give the render node another number, and the old one to another card."""
    renders = [Node(name) for name in _render_nodes(port.path)]
    others = [node for node in port.nodes if not node.name.startswith("dri/")]
    return (*renders, *others) if renders else None


def _read_region(probe: Probe, management: str) -> Region:
    instance = sysfs.number(f"{management}/instance")
    node = probe.node(f"xclmgmt{_instance(management) if instance is None else instance}")
    return Region(name=os.path.basename(management), path=management, nodes=(node,))


def _card(probe: Probe, path: str, management: str | None, shell: str | None = None) -> Card:
    function, sibling = pci.read(path), functions.sibling(path)
    board = sysfs.label(f"{management}/board_name") if management else None
    version = sysfs.label(f"{probe.discovery.sysfs_root}/module/xocl/version")
    return Card(
        id=function.address,
        driver="xrt",
        path=path,
        model=models.model(function, shell, board),
        pci=function,
        region=_read_region(probe, management) if management else None,
        whole=True,
        shell=shell,
        driver_version=version and version.partition(",")[0],  # a commit follows the comma
        functions=(os.path.basename(sibling),) if sibling else (),
    )


def _with_serial(binding: _Binding, card: Card, management: str | None) -> Card:
    """Read once, since the read can wait behind an xclbin that is being loaded."""
    if binding.serial or monotonic() < binding.ask_again_at:
        return evolve(card, serial=binding.serial, serial_unread=not binding.serial)
    if card.fault and card.fault.reason in (Reason.DEAD, Reason.RESETTING):
        return card
    path = functions.file_of(management, CONTROLLER, "serial_num")
    if path is None and functions.is_ready(card.path):
        path = functions.file_of(card.path, CONTROLLER, "serial_num")
    answer = sysfs.read(path) if path else None
    binding.serial = sysfs.as_label(answer) if answer else None
    # A U30 is of no use without one, and its processor can take a minute to start.
    if answer == "" and not card.fault and card.resource != shells.U30:
        binding.ask_again_at = monotonic() + _EMPTY_SERIAL_REST
    # An Alveo's controller is away during an xclbin load. A rented slot never has one.
    expected = path or (card.pci and models.known_model(card.pci))
    return evolve(card, serial=binding.serial, serial_unread=bool(expected and not binding.serial))


def _read_user(probe: Probe, user: str, binding: _Binding) -> Card:
    management = functions.management_of(user)
    fault = binding.resets.judge(probe, user, management)
    shell = shells.read(user)
    card = evolve(
        _card(probe, user, management, shell.name),
        ports=(_read_port(probe, pci.read(user)),),
        timestamp=shell.timestamp,
        resource=shell.resource,
        fault=fault or shell.fault,
    )
    card = _with_serial(binding, card, management)
    if card.resource != shells.U30:
        return card
    if card.serial is None:
        detail = "it has no serial number to pair its chips by"
        unpaired = Fault(Reason.INCOMPLETE, detail, cure=cures.SEE_DMESG)
        return evolve(card, fault=card.fault or unpaired)
    return evolve(card, group=f"u30-{card.serial}")


def _is_driverless_user(probe: Probe, path: str) -> bool:
    if sysfs.number(f"{path}/vendor", 16) != models.AMD or not models.known_model(pci.read(path)):
        return False
    driver = probe.watch_for(lambda: sysfs.link_name(f"{path}/driver"))
    return driver in (None, "xocl") and probe.discovery.rule_for(path) is None


def _read_driverless_user(probe: Probe, user: str) -> Card:
    """On a recovery image xocl binds, and makes none of its files."""
    management = functions.management_of(user)
    fault = health.of_management(management) if management else None
    return evolve(
        _card(probe, user, management),
        ports=(pci.as_port(pci.read(user)),),
        fault=fault or health.unbound(Reason.INCOMPLETE, "xocl", user),
    )


def _read_management(probe: Probe, management: str) -> Card | None:
    """A management function is a card only when there is no user function to speak for it."""
    user = functions.neighbour(management)
    if probe.watch_for(lambda: os.path.exists(f"{user}/user_pf")):
        return None
    if _is_driverless_user(probe, user):
        return None
    if functions.sibling(management):
        alone = health.unbound(Reason.INCOMPLETE, "xocl", user)
    else:
        detail = "it is a management function with no user function on the bus"
        alone = Fault(Reason.INCOMPLETE, detail, cure=cures.RESCAN)
    shell = sysfs.as_label(functions.attribute(management, ROM, "VBNV"))
    card = _card(probe, management, management, shell)
    return evolve(card, fault=health.of_management(management) or alone)


def read(probe: Probe, path: str) -> Card | None:
    if not sysfs.PCI_ADDRESS.fullmatch(os.path.basename(path)):
        return None
    if binding := _binding(probe, path):
        return _read_user(probe, path, binding)
    if os.path.exists(f"{path}/mgmt_pf"):
        return _read_management(probe, path)
    return _read_driverless_user(probe, path) if _is_driverless_user(probe, path) else None


def objection_to_group(chips: Sequence[Card]) -> Fault | None:
    """Only a U30 has a group: its two chips, which have one serial number and reset together."""
    if len(chips) == 1:
        cure = cures.BIFURCATION if chips[0].functions else cures.BOTH_CHIPS
        return Fault(Reason.INCOMPLETE, "one of the U30's two chips is missing", cure=cure)
    if len(chips) > 2:
        return Fault(Reason.CONFLICT, f"{len(chips)} chips have one serial number, and a U30 has 2")
    return None
