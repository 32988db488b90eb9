"""``fpgaplugin list``"""

import asyncio
import json
from pathlib import Path

import click
from attrs import asdict
from rich.text import Text

from fpgaplugin.cache import Device, Fault, Reason
from fpgaplugin.cache.naming import claimed_name
from fpgaplugin.cli import display, options, snapshot
from fpgaplugin.config import Api, Sources
from fpgaplugin.diagnosis.survey import Survey, find_candidates, idle_patterns, survey
from fpgaplugin.text import printable

_HEADINGS = ("DEVICE", "CARD", "MODEL", "NUMA", "HEALTH", "TEMP")


def _missing(node: Survey) -> list[Device]:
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
            serial=card.serial,
        )
        for card in node.state.missing(node.inventory)
    ]


def _row(node: Survey, device: Device, *, claims: bool) -> list[str | Text | None]:
    degrees = node.temperature(device)
    numa_node = device.pci.numa_node if device.pci else None
    return [
        device.id,
        device.card,
        device.model,
        None if numa_node is None else str(numa_node),
        display.health(device),
        None if degrees is None else f"{degrees:.0f} °C",
        claimed_name(device.key) if claims and device.resource else device.resource,
        ", ".join(map(str, node.holders(device))),
    ]


def _describe(node: Survey, device: Device) -> dict[str, object]:
    return display.describe(device) | {
        "temperature_celsius": node.temperature(device),
        "holders": [asdict(holder) for holder in node.holders(device)],
    }


@click.command("list")
@options.settings(*options.NODE)
@snapshot.option
@options.output
def list_devices(sources: Sources, snapshot_file: Path | None, as_json: bool) -> None:
    """Show every FPGA, and why any is not offered."""
    with snapshot.looking_at(snapshot_file, sources.load()) as config:
        node = asyncio.run(survey(config))
        has_patterns = config.policy.match or config.policy.ignore
        found = asyncio.run(find_candidates(config.discovery)) if has_patterns else []
    devices = [*node.devices(), *_missing(node)]
    if as_json:
        click.echo(json.dumps({"devices": [_describe(node, d) for d in devices]}, indent=2))
    elif not devices:
        place = f"in {snapshot_file}" if snapshot_file else f"under {config.sysfs_root}"
        click.echo(printable(f"No FPGA found {place}."))
    else:
        claims = config.api is Api.DRA  # no pod can ask for a resource's name then
        headings = (*_HEADINGS, "IN CLAIMS" if claims else "RESOURCE", "HOLDER")
        display.print_table(headings, (_row(node, device, claims=claims) for device in devices))
        if notes := [printable(f"{d.id}: {d.fault.detail}") for d in devices if d.fault]:
            click.echo("\n" + "\n".join(notes))
    unmatched = idle_patterns(node, config.policy, found)
    for problem in (
        *node.state.problems,
        *(f"the pattern {p!r} matches no device" for p in unmatched),
    ):
        click.echo(printable(f"fpgaplugin: {problem}"), err=True)
