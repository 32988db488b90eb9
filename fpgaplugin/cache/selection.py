"""Applies what an operator has written about devices: aliases, ``match`` and ``ignore``."""

import re

from attrs import evolve

from fpgaplugin.cache import naming
from fpgaplugin.cache.devices import Device, ports_of, uncurated
from fpgaplugin.cache.patterns import matching
from fpgaplugin.cache.policy import Alias, Mode, Policy
from fpgaplugin.hardware import Card, Fault, Reason
from fpgaplugin.text import matches, quoted, spellings

# The patterns that could be meant for each of these, as opposed to for an address or a name.
_SERIAL = re.compile(r"[0-9a-z*?\[\]!]{1,31}")
_INTERFACE = re.compile(r"[0-9a-f*?\[\]!-]+")


def answers_to(card: Card, name: str) -> bool:
    """Whether a stored address or serial is this card's."""
    if name in card.addresses or name == card.serial:
        return True
    # On its factory image, or with no driver, a card shows only some of the functions in its slot.
    slot = name.rpartition(".")[0]
    return not card.ports and ":" in slot and slot == card.id.rpartition(".")[0]


def selection_terms(card: Card, device: Device) -> list[str | None]:
    """Everything by which a pattern can pick this device."""
    ports = ports_of(device, card)
    # The function of another port names that port alone, so that one can be kept from the rest.
    theirs = {port.pci.address for port in card.ports if port.pci and port not in ports}
    own = {card.id, *(port.pci.address for port in ports if port.pci)}
    addresses = [address for address in card.addresses if address in own or address not in theirs]
    addresses += filter(None, [card.parent])
    if len(ports) == len(card.ports):
        addresses += (*card.spare_functions, *card.lent_functions)
    # A function under VFIO is reached through its card's slot.
    slots = [port for port in card.ports if port.opaque and any(p.place for p in ports)]
    return [
        device.id,
        device.key,
        naming.claimed_name(device.key),
        device.model,
        device.serial,
        device.shell,
        device.interface_id,
        card.region.name if card.region else None,
        *spellings(addresses),
        *(port.name for port in (*ports, *slots)),
        *(port.function_id for port in ports),
    ]


def _fits(alias: Alias, card: Card, device: Device) -> bool:
    criteria = (
        (alias.function, device.function_id),
        (alias.interface, device.interface_id),
        (alias.shell, device.shell),
        (alias.timestamp, device.timestamp),
        (alias.model, device.model),
    )
    if not all(matches(glob, [term]) for glob, term in criteria if glob is not None):
        return False
    return not alias.match or any(matching(alias.match, selection_terms(card, device)))


def why_never_fits(name: str, policy: Policy) -> str | None:
    """Why no card at all could get this alias, if none could."""
    if policy.mode is not Mode.AF and all(a.function for a in policy.aliases if a.name == name):
        return f"it goes by function, which {policy.mode} mode does not fix; go by interface"
    return None


def _named(card: Card, device: Device, policy: Policy) -> Device:
    if device.resource is None:
        return device
    if alias := next((alias for alias in policy.aliases if _fits(alias, card, device)), None):
        device = evolve(device, resource=alias.name)
    elif policy.require_alias:
        detail = f"no alias names it, and require-alias keeps it from being {device.resource}"
        unnamed = Fault(Reason.IGNORED, detail, cure="to offer it, give it an alias")
        return evolve(device, resource=None, fault=unnamed)
    if device.resource and (objection := naming.objection_to(device.resource)):
        detail = f"{quoted(device.resource)} cannot name a resource: {objection}; give it an alias"
        return evolve(device, resource=None, fault=Fault(Reason.BAD_ID, detail))
    return device


def _selected(card: Card, device: Device, policy: Policy) -> Device:
    if not policy.ignore and not policy.match:
        return device
    terms = selection_terms(card, device)
    if pattern := next(matching(policy.ignore, terms), None):
        detail = f"it matches the ignore pattern {quoted(pattern)}"
    elif policy.match and not any(matching(policy.match, terms)):
        detail = "it matches no match pattern"
    else:
        return device
    return evolve(device, resource=None, fault=Fault(Reason.IGNORED, detail))


def _doubt(card: Card, device: Device, policy: Policy) -> Fault | None:
    """A device must not escape ``ignore``, or its pool, because an attribute cannot be read."""
    unread = {"serial number": _SERIAL} if card.serial_unread else {}
    if card.region and card.region.fault and not card.region.interface_id:
        unread["interface ID"] = _INTERFACE
    if not unread:
        return None
    picked_by = set(matching(policy.patterns, selection_terms(card, device)))
    for pattern in (*policy.ignore, *policy.pool_patterns):
        if pattern in picked_by:
            return None
        for name, shape in unread.items():
            if shape.fullmatch(pattern.strip().lower()):
                detail = f"its {name} cannot be read, and may be {quoted(pattern)}"
                cure = "see in dmesg why, or choose cards by their PCI addresses in the config"
                return Fault(Reason.UNVERIFIED, detail, cure=cure)
    return None


def _curated(card: Card, device: Device, policy: Policy) -> Device:
    device = _selected(card, _named(card, device, policy), policy)
    doubt = None if device.fault else _doubt(card, device, policy)
    return evolve(device, fault=doubt) if doubt else device


def devices_of(card: Card, policy: Policy) -> tuple[Device, ...]:
    """Every card yields at least one device, and one that is not offered has a fault."""
    return tuple(_curated(card, device, policy) for device in uncurated(card, policy))
