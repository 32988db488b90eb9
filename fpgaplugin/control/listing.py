"""What ``list`` shows, in plain values. The node makes it, so that the command loads little."""

import uuid
from typing import Any

from attrs import asdict

from fpgaplugin.bitstreams.reference import Design
from fpgaplugin.cache import Cable, Device, Fault, Pairing, Reason
from fpgaplugin.cache.naming import claimed_name
from fpgaplugin.control.descriptions import describe, health
from fpgaplugin.node.status import Status

_HEADINGS = ("DEVICE", "CARD", "MODEL", "NUMA", "HEALTH", "TEMP")


def _missing(node: Status) -> list[Device]:
    gone = "it was seen on this node and is gone; if that is intended, run `fpgaplugin forget {}`"
    return [
        Device(
            id=card.id,
            key=card.id,
            card=card.id,
            resource=None,
            fault=Fault(Reason.MISSING, gone.format(card.id)),
            ports=(),
            nodes=(),
            driver=card.driver or "",
            model=card.model,
            serial=card.identity.serial,
        )
        for card in node.state.missing(node.inventory)
    ]


def _holders(node: Status, device: Device) -> str:
    waiting = [str(lease) for lease in node.leases_on(device) if lease.until]
    named = [str(holder) for holder in node.holders(device)]
    return ", ".join([*(name for name in named if not any(name in w for w in waiting)), *waiting])


def _loaded(node: Status, device: Device) -> str | None:
    """In af mode the resource says as much as an ID does."""
    designs = node.loaded(device)
    if not any(design and (design.name or not device.function_id) for design in designs):
        return None
    whole = device.card in node.inventory and node.inventory[device.card].whole
    cells = [_design_cell(design, with_id=whole) if design else "none" for design in designs]
    return ", ".join(cells)


def _design_cell(design: Design, *, with_id: bool) -> str:
    """XRT's tools know an xclbin only by its UUID."""
    if not with_id:
        return str(design)
    spelt = uuid.UUID(design.function_id)
    return f"{design} ({spelt})" if design.name else str(spelt)


def _cable(node: Status, device: Device) -> Cable | None:
    return node.inventory[device.card].cable if device.card in node.inventory else None


def _cable_cell(cable: Cable | None) -> str | None:
    if cable is None or cable.usb is None:
        return "none" if cable else None
    how = "" if cable.pairing is Pairing.SERIAL else f" ({cable.pairing})"
    return f"{cable.serial} at usb {cable.usb}{how}"


def _describe_cable(cable: Cable | None) -> dict[str, object] | None:
    if cable is None or cable.serial is None:
        return None
    return {"serial": cable.serial, "paired_by": cable.pairing, "usb_port": cable.usb}


def _notes(device: Device) -> list[str]:
    return [f"{device.id}: {fault.detail}" for fault in (device.fault, device.masked) if fault]


def _row(node: Status, device: Device) -> list[object]:
    degrees = node.temperature(device)
    numa_node = device.pci.numa_node if device.pci else None
    return [
        device.id,
        device.card,
        device.model,
        None if numa_node is None else str(numa_node),
        health(device),
        None if degrees is None else f"{degrees:.0f} °C",
        claimed_name(device.key) if node.claims and device.resource else device.resource,
        _loaded(node, device),
        _cable_cell(_cable(node, device)),
        str(node.upkeep[device.key]) if device.key in node.upkeep else None,
        _holders(node, device),
    ]


def _describe(node: Status, device: Device) -> dict[str, object]:
    return describe(device) | {
        "temperature_celsius": node.temperature(device),
        "holders": [asdict(holder) for holder in node.holders(device)],
        "loaded_functions": [design and design.function_id for design in node.loaded(device)],
        "loaded": [design and asdict(design) for design in node.loaded(device)],
        "waiting_for": [lease.until for lease in node.leases_on(device) if lease.until],
        "lifecycle": asdict(node.upkeep[device.key]) if device.key in node.upkeep else None,
        "cable": _describe_cable(_cable(node, device)),
    }


def listing(node: Status) -> dict[str, Any]:
    """``devices`` is for programs, and the table and its ``notes`` are for people."""
    devices = [*node.devices(), *_missing(node)]
    # With claims, no pod can ask for a resource's name.
    name = "IN CLAIMS" if node.claims else "RESOURCE"
    return {
        "devices": [_describe(node, device) for device in devices],
        "headings": (*_HEADINGS, name, "LOADED", "CABLE", "STAGE", "HOLDER"),
        "rows": [_row(node, device) for device in devices],
        "notes": [note for device in devices for note in _notes(device)],
        "warnings": [
            *(f"{card.id}: {w.detail}" for card in node.inventory.values() for w in card.warnings),
            *node.state_problems,
            *node.unmatched_aliases,
            *(f"the pattern {pattern!r} matches no device" for pattern in node.unmatched_patterns),
        ],
    }
