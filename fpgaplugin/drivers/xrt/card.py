"""Reads a card that is under XRT.

A card is read from its user function. Its management function is the one beside it, if this
machine has that too. Neither driver sends an event when its health changes, so that is polled.

https://xilinx.github.io/XRT/master/html/sysfs.html
"""

import errno
import os
import re
from collections.abc import Iterator, Sequence

from attrs import evolve

from fpgaplugin.drivers.linux import pci, sysfs
from fpgaplugin.drivers.probe import Probe
from fpgaplugin.drivers.xrt import cures, models
from fpgaplugin.hardware import Card, Fault, Node, PciFunction, Port, Reason, Region

_U30_RESOURCE = "amd.com/ama_u30"
_GONE = (errno.ENOENT, errno.ENODEV)

# Sub-devices, whose numbers change on a reset. A plain `rom` is the PCI expansion ROM.
_ROM = re.compile(r"rom\..+")
_FIREWALL = re.compile(r"firewall\..+")
_CONTROLLER = re.compile(r"(xmc|hwmon_sdm)\..+")
_QDMA = re.compile(r"(dma\.qdma4?\.u)(\..+)?")
_RENDER = re.compile(r"renderD\d+")


def _neighbour(function: str) -> str:
    """Shells before 2018.3 have the user function first, and later ones have it second."""
    return function[:-1] + ("1" if function.endswith("0") else "0")


def _siblings(function: str) -> tuple[str, ...]:
    """The card's other function, with or without a driver. A VM can have any device beside it."""
    other = _neighbour(function)
    is_its_own = sysfs.number(f"{other}/vendor", 16) == sysfs.number(f"{function}/vendor", 16)
    is_another_card = all(os.path.exists(f"{path}/user_pf") for path in (function, other))
    return (os.path.basename(other),) if is_its_own and not is_another_card else ()


def management_of(user: str) -> str | None:
    return _neighbour(user) if os.path.exists(f"{_neighbour(user)}/mgmt_pf") else None


def _attribute(functions: Sequence[str], subdevice: re.Pattern[str], name: str) -> str | None:
    """The first of these functions' values for an attribute of a sub-device."""
    folders = (folder for function in functions for folder in sysfs.matching(function, subdevice))
    return next(filter(None, (sysfs.label(f"{folder}/{name}") for folder in folders)), None)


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


def _is_set(attribute: sysfs.Attribute) -> bool:
    return bool(sysfs.as_number(attribute))


def _watch_flag(probe: Probe, path: str, fault: Fault) -> Fault | None:
    def judge(attribute: sysfs.Attribute) -> Fault | None:
        if isinstance(attribute, int) and attribute not in _GONE:  # older drivers lack some
            name = os.path.basename(path)
            return Fault(Reason.UNREADABLE, f"cannot read {name}: {os.strerror(attribute)}")
        return fault if _is_set(attribute) else None

    return probe.watch(path, judge)


def _factory_image(management: str) -> Fault | None:
    for flag, image in (("mfg", "factory"), ("recovery", "recovery")):
        if sysfs.number(f"{management}/{flag}"):
            detail = f"it runs its {image} image, and needs a shell"
            return Fault(
                Reason.FACTORY_IMAGE, detail, cure=cures.flash(os.path.basename(management))
            )
    return None


def _judge_health(probe: Probe, user: str, management: str | None) -> Fault | None:
    ready = probe.watch(f"{user}/ready", lambda text: text)
    if sysfs.number(f"{user}/shutdown"):
        return Fault(Reason.OFFLINE, "it has been shut down")
    if ready in _GONE:  # a reset takes nearly every attribute away
        return Fault(Reason.RESETTING, "it is being reset")
    if dead := pci.watch_answering(probe, user):
        return dead
    reset = f"reset it with `xrt-smi reset --device {os.path.basename(user)}`"
    cure = cures.reset(os.path.basename(user))
    # The user function's copy is only what the management function last told it.
    firewalls = sysfs.matching(management, _FIREWALL) if management else []
    tripped = Fault(Reason.FIREWALL, f"its AXI firewall has tripped; {reset}", cure=cure)
    flags = {f"{folder}/status": tripped for folder in firewalls or sysfs.matching(user, _FIREWALL)}
    given_up = Fault(Reason.BAD_STATE, f"its command scheduler has given up; {reset}", cure=cure)
    flags[f"{user}/device_bad_state"] = given_up
    flags[f"{user}/dev_offline"] = Fault(Reason.OFFLINE, "the driver has taken it offline")
    for path, fault in flags.items():
        if found := _watch_flag(probe, path, fault):
            return found
    if isinstance(ready, int):
        return Fault(Reason.UNREADABLE, f"cannot read ready: {os.strerror(ready)}")
    if _is_set(ready):
        return None
    if management is None:
        return Fault(Reason.NOT_READY, "XRT says that it is not ready; in a VM, is mpd running?")
    return _factory_image(management) or Fault(Reason.NOT_READY, "XRT says that it is not ready")


def _card(probe: Probe, function: PciFunction, shell: str | None = None) -> Card:
    version = sysfs.label(f"{probe.discovery.sysfs_root}/module/xocl/version")
    return Card(
        id=function.address,
        driver="xrt",
        path=function.path,
        model=models.model(function, shell),
        pci=function,
        whole=True,
        shell=shell,
        driver_version=version and version.partition(",")[0],  # a commit follows the comma
    )


def _read_user(probe: Probe, user: str) -> Card:
    function, management = pci.read(user), management_of(user)
    fault = _judge_health(probe, user, management)
    shell = _attribute([user], _ROM, "VBNV")
    timestamp = _attribute([user], _ROM, "timestamp")
    card = evolve(
        _card(probe, function, shell),
        ports=(_read_port(probe, function),),
        region=_read_region(probe, management) if management else None,
        timestamp=timestamp,
        functions=_siblings(user),
    )
    if shell is None or timestamp is None:
        unnamed = Fault(Reason.BAD_ID, "its shell's name or timestamp is empty or absent")
        return evolve(card, fault=fault or unnamed)

    # The user function may ask its peer through the mailbox, which takes 20 s to give up.
    functions = [management] if management else []
    if fault is None or fault.reason not in (Reason.DEAD, Reason.RESETTING, Reason.NOT_READY):
        functions.append(user)
    serial = _attribute(functions, _CONTROLLER, "serial_num")
    if "xilinx_u30" not in shell:
        return evolve(card, resource=f"amd.com/{shell}-{timestamp}", serial=serial, fault=fault)
    if serial is None:
        fault = fault or Fault(Reason.INCOMPLETE, "it has no serial number to pair its chips by")
    group = serial and f"u30-{serial}"
    return evolve(card, resource=_U30_RESOURCE, serial=serial, group=group, fault=fault)


def _is_driverless_user(probe: Probe, path: str) -> bool:
    if sysfs.number(f"{path}/vendor", 16) != models.AMD or not models.known_model(pci.read(path)):
        return False
    driver = probe.watch_for(lambda: sysfs.link_name(f"{path}/driver"))
    return driver in (None, "xocl") and probe.discovery.rule_for(path) is None


def _read_management(probe: Probe, management: str) -> Card | None:
    """A management function is a card only when there is no user function to speak for it."""
    user = _neighbour(management)
    if probe.watch_for(lambda: os.path.exists(f"{user}/user_pf")):
        return None
    if _is_driverless_user(probe, user):
        return None
    alone = Fault(
        Reason.INCOMPLETE,
        "it is a management function with no user function under xocl",
        cure=cures.UNBOUND,
    )
    return evolve(
        _card(probe, pci.read(management), _attribute([management], _ROM, "VBNV")),
        region=_read_region(probe, management),
        functions=_siblings(management),
        fault=_factory_image(management) or alone,
    )


def read(probe: Probe, path: str) -> Card | None:
    if not sysfs.PCI_ADDRESS.fullmatch(os.path.basename(path)):
        return None
    if os.path.exists(f"{path}/user_pf"):
        return _read_user(probe, path)
    if os.path.exists(f"{path}/mgmt_pf"):
        return _read_management(probe, path)
    if not _is_driverless_user(probe, path):
        return None
    function = pci.read(path)
    unbound = Fault(Reason.INCOMPLETE, "the xocl driver is not bound to it", cure=cures.UNBOUND)
    ports = (pci.as_port(function),)
    return evolve(_card(probe, function), ports=ports, functions=_siblings(path), fault=unbound)


def objection_to_group(chips: Sequence[Card]) -> Fault | None:
    """Only a U30 has a group: its two chips, which have one serial number and reset together."""
    if len(chips) == 1:
        return Fault(Reason.INCOMPLETE, "one of the U30's two chips is missing", cure=cures.UNBOUND)
    if len(chips) > 2:
        return Fault(Reason.CONFLICT, f"{len(chips)} chips have one serial number, and a U30 has 2")
    return None
