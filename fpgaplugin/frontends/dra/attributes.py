"""A device as a ResourceSlice describes it, for CEL selectors and constraints."""

import hashlib

from fpgaplugin.cache import Card, Device, Policy
from fpgaplugin.cache.devices import ports_of
from fpgaplugin.cache.naming import claimed_name
from fpgaplugin.kube.kinds import Object
from fpgaplugin.text import printable

_VALUE_LIMIT = 64  # bytes
_STANDARD = "resource.kubernetes.io"


def loaded_function(device: Device, card: Card) -> str | None:
    """The function that all of the device's ports have, if there is one."""
    functions = {port.function_id for port in ports_of(device, card)}
    return functions.pop() if len(functions) == 1 else None


def _fitted(text: str) -> str:
    """One value over the limit would have the whole slice refused. Cut values still differ.

    The chart cuts a resource's name in the same way, to select on it.
    """
    encoded = printable(text).encode()
    if len(encoded) <= _VALUE_LIMIT:
        return encoded.decode()
    ending = "~" + hashlib.sha256(encoded).hexdigest()[:8]
    return encoded[: _VALUE_LIMIT - len(ending)].decode(errors="ignore") + ending


def describe(device: Device, card: Card, policy: Policy) -> Object:
    """The kernel's names are left out, so that a renumbering changes nothing here."""
    pci = device.pci
    aliased = any(alias.name == device.resource for alias in policy.aliases)
    known_ids = pci and pci.vendor_id is not None and pci.device_id is not None
    # A selector that reads an attribute which some device lacks fails the whole allocation, so
    # these are always there, if only empty.
    texts = {
        "mode": policy.mode.value,
        "card": device.card,
        "vendor": device.vendor,
        "model": device.model,
        "pciID": f"{pci.vendor_id:04x}:{pci.device_id:04x}" if pci and known_ids else None,
        "serial": device.serial,
        "driver": device.driver,
        "interface": device.interface_id,
        "shell": device.shell,
        "function": loaded_function(device, card),
        "alias": device.resource if aliased else None,
        "resource": device.resource,
        "fault": device.fault.reason.value if device.fault else None,
    }
    attributes: Object = {name: {"string": _fitted(text or "")} for name, text in texts.items()}
    # These are left out where unknown, or a constraint would take two unknown places for one.
    if pci:
        attributes[f"{_STANDARD}/pciBusID"] = {"string": _fitted(pci.address)}
    if pci and pci.ancestors:
        attributes[f"{_STANDARD}/pcieRoot"] = {"string": _fitted(pci.ancestors[0])}
    if pci and pci.numa_node is not None:
        attributes["numaNode"] = attributes[f"{_STANDARD}/numaNode"] = {"int": pci.numa_node}
    return {"name": claimed_name(device.key), "attributes": attributes}
