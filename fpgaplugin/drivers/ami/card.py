"""Reads a card that is under ``ami``.

Function 0 manages the card, and has the one node that is granted. Each further function is read as
a part with no port, so that it is listed with its card and taken for no other.
"""

import errno
import os

from attrs import evolve

from fpgaplugin.drivers.ami import nodes, sensors
from fpgaplugin.drivers.linux import pci, sysfs
from fpgaplugin.drivers.probe import Probe
from fpgaplugin.drivers.rules import same_driver
from fpgaplugin.hardware import Card, Fault, PciFunction, Port, Reason
from fpgaplugin.text import parse_id, quoted

VERSION = "bus/pci/drivers/ami/version"
_AMD = 0x10EE
_MODELS = {0x50B4: "Alveo V80", 0x50BC: "Alveo V80P"}
_XRT = ("xocl", "xclmgmt")

_RELOAD = (
    "run `fpgaplugin drain {card}`, then `ami_tool reload -t sbr -d {place}`; "
    "if that is not enough, power-cycle the node"
)
_MATCH = "install the ami driver that goes with its design, or flash a design that goes with ami"
#: By ``dev_state``. A card with no controller, or a failed one, has no sensors to guard it.
_STATES = {
    "READY": None,
    "MISSING_INFO": None,
    "INIT": (Reason.NOT_READY, "ami is still setting it up", "wait; if this lasts, see dmesg"),
    "NO_AMC": (Reason.BAD_STATE, "its management controller does not answer", _RELOAD),
    "INIT_ERROR": (Reason.BAD_STATE, "ami could not find its sensors", _RELOAD),
    "SHUTDOWN": (Reason.OFFLINE, "ami has shut it down, as after a change of image", _RELOAD),
    "COMPAT": (Reason.NOT_READY, "its controller's firmware does not go with this ami", _MATCH),
}


def known_model(function: PciFunction) -> str | None:
    return _MODELS.get(function.device_id or 0) if function.vendor_id == _AMD else None


def _driver(function: str) -> str | None:
    return sysfs.link_name(f"{function}/driver")


def _further(first: str) -> list[str]:
    """The card's other functions. In a VM, any device can be in the same slot."""
    others = (f"{first[:-1]}{number}" for number in range(1, 8))
    return [
        other
        for other in others
        if sysfs.number(f"{other}/vendor", 16) == _AMD
        and sysfs.number(f"{other}/device", 16) not in _MODELS
    ]


def _is_ours(probe: Probe, function: str) -> bool:
    """The driver takes any of AMD's device IDs, so those count only where nothing is bound."""
    driver = _driver(function)
    if driver is None and sysfs.number(f"{function}/device", 16) in _MODELS:
        if not known_model(pci.read(function)) or _driver(f"{function[:-1]}1") in _XRT:
            return False
    elif driver != "ami":
        return False
    rule = probe.discovery.rule_for(function)
    return rule is None or same_driver(rule.driver, "ami")


def _judge_state(address: str, state: sysfs.Attribute) -> Fault | None:
    if state in (errno.ENOENT, errno.ENODEV):  # a bind has yet to end, or an unbind has begun
        state = "INIT"
    if isinstance(state, int):
        return Fault(Reason.UNREADABLE, f"its dev_state cannot be read: {os.strerror(state)}")
    verdict = _STATES.get(state, (Reason.BAD_STATE, "its state is unknown to fpgaplugin", _RELOAD))
    if verdict is None:
        return None
    reason, detail, cure = verdict
    cure = cure.format(card=address, place=address.partition(":")[2])
    return Fault(reason, f"{detail} (dev_state {quoted(state)})", cure=cure)


def _read_port(probe: Probe, function: PciFunction) -> Port:
    port = pci.as_port(function)
    number = nodes.number_of(str(probe.discovery.sysfs_root), function.path)
    if isinstance(number, Fault):
        return evolve(port, fault=number)
    # The driver's own node refuses every open. Software may still look for it.
    common = probe.node("ami0", shared=True)
    return evolve(port, nodes=(probe.node(f"ami{number}"), *([common] if common.present else [])))


def _shared_with_rule(lent: list[str]) -> Fault | None:
    if not lent:
        return None
    detail = f"a custom-cards rule offers {lent[0]}, which this card's holder could flash"
    cure = f"remove the rule, or keep the card back with `--ignore {lent[0][:-1]}0`"
    return Fault(Reason.CONFLICT, detail, cure=cure)


def _read_first(probe: Probe, path: str) -> Card:
    function = pci.read(path)
    model, address = known_model(function), function.address
    name = model.lower().replace(" ", "-") if model else f"ami-{function.device_id or 0:04x}"
    further = probe.watch_for(lambda: _further(path))
    lent = [os.path.basename(other) for other in further if probe.discovery.rule_for(other)]
    card = Card(
        id=address,
        driver="ami",
        path=path,
        model=model,
        pci=function,
        ports=(pci.as_port(function),),
        whole=True,
        management_only=True,
        resource=f"amd.com/{name}",
        group=f"ami-{address}",
        lent_functions=tuple(lent),
    )
    if rule := probe.discovery.rule_for(path):
        # It names this driver, which is the operator's word that any mode may grant the node.
        card = evolve(card, resource=rule.resource, model=rule.model or model)
        card = evolve(card, management_only=False)
    if probe.watch_for(lambda: _driver(path)) is None:
        cure = "install AMI for the running kernel, and run `modprobe ami`; see dmesg if that fails"
        return evolve(card, fault=Fault(Reason.INCOMPLETE, "ami is not bound to it", cure=cure))
    state = probe.watch(f"{path}/dev_state", lambda state: _judge_state(address, state))
    sensors.watch_alarms(probe, path)
    version = sysfs.label(f"{probe.discovery.sysfs_root}/{VERSION}")
    return evolve(
        card,
        model=card.model or sysfs.label(f"{path}/product_name"),
        ports=(_read_port(probe, function),),
        fault=pci.watch_answering(probe, path) or state or _shared_with_rule(lent),
        shell=parse_id(sysfs.label(f"{path}/logic_uuid") or ""),
        serial=sysfs.label(f"{path}/board_serial"),
        driver_version=version and version.split()[0],  # counts of commits follow
    )


def _read_further(path: str, first: str, driver: str | None) -> Card:
    address = os.path.basename(path)
    detail = f"{address} is under {driver}, and its nodes are in no grant"
    cure = "to give pods its nodes, offer the card by custom-cards rules"
    if driver and driver.startswith("slash"):
        cure = "none is needed: they are for SLASH's vrtd, whose socket reaches every card"
    return Card(
        id=address,
        driver="ami",
        path=path,
        whole=True,
        group=f"ami-{os.path.basename(first)}",
        functions=(address,),
        remarks=(Fault(Reason.NO_NODE, detail, cure=cure),) if driver else (),
    )


def read(probe: Probe, path: str) -> Card | None:
    if not sysfs.PCI_ADDRESS.fullmatch(os.path.basename(path)):
        return None
    if sysfs.number(f"{path}/vendor", 16) != _AMD:
        return None
    first, driver = f"{path[:-1]}0", _driver(path)
    if path == first or path not in _further(first):
        return _read_first(probe, path) if _is_ours(probe, path) else None
    if driver in _XRT or probe.discovery.rule_for(path):
        return None
    is_ours = probe.watch_for(lambda: _is_ours(probe, first))
    return _read_further(path, first, driver) if is_ours else None
