"""``fpgaplugin list``"""

import json
from pathlib import Path

import click
from attrs import asdict
from rich.text import Text

from fpgaplugin.cache import Cable, Device, Fault, Pairing, Reason
from fpgaplugin.cache.naming import claimed_name
from fpgaplugin.cli import display, options, snapshot
from fpgaplugin.cli.visit import VIEW, Visit, say
from fpgaplugin.config import Sources
from fpgaplugin.node.status import Status
from fpgaplugin.text import printable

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
    """In af mode the resource says it already."""
    functions = node.functions(device)
    if device.function_id or not any(functions):
        return None
    return ", ".join(function or "none" for function in functions)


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


def _row(node: Status, device: Device) -> list[str | Text | None]:
    degrees = node.temperature(device)
    numa_node = device.pci.numa_node if device.pci else None
    return [
        device.id,
        device.card,
        device.model,
        None if numa_node is None else str(numa_node),
        display.health(device),
        None if degrees is None else f"{degrees:.0f} °C",
        claimed_name(device.key) if node.claims and device.resource else device.resource,
        _loaded(node, device),
        _cable_cell(_cable(node, device)),
        _holders(node, device),
    ]


def _describe(node: Status, device: Device) -> dict[str, object]:
    return display.describe(device) | {
        "temperature_celsius": node.temperature(device),
        "holders": [asdict(holder) for holder in node.holders(device)],
        "loaded_functions": node.functions(device),
        "waiting_for": [lease.until for lease in node.leases_on(device) if lease.until],
        "cable": _describe_cable(_cable(node, device)),
    }


@click.command("list")
@options.settings(*options.NODE)
@snapshot.option
@options.output
def list_devices(sources: Sources, snapshot_file: Path | None, as_json: bool) -> None:
    """Show every FPGA, and why any is not offered."""
    visit = Visit(sources, VIEW)
    with snapshot.node_or_replay(visit, snapshot_file) as client:
        node = client.ask(Status, "status")
    devices = [*node.devices(), *_missing(node)]
    if as_json:
        click.echo(json.dumps({"devices": [_describe(node, d) for d in devices]}, indent=2))
    elif not devices:
        place = f"in {snapshot_file}" if snapshot_file else f"under {visit.config.sysfs_root}"
        click.echo(printable(f"No FPGA found {place}."))
    else:
        # With claims, no pod can ask for a resource's name.
        headings = (
            *_HEADINGS,
            "IN CLAIMS" if node.claims else "RESOURCE",
            "LOADED",
            "CABLE",
            "HOLDER",
        )
        display.print_table(headings, (_row(node, device) for device in devices))
        if notes := [printable(note) for device in devices for note in _notes(device)]:
            click.echo("\n" + "\n".join(notes))
    for card in node.inventory.values():
        for warning in card.warnings:
            say(f"{card.id}: {warning.detail}")
    for problem in node.state_problems:
        say(problem)
    for pattern in node.unmatched_patterns:
        say(f"the pattern {pattern!r} matches no device")
