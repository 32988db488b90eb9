"""Devices as people and programs are shown them."""

import sys
from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

from fpgaplugin.cache import Device, Fault
from fpgaplugin.node.grant import container_path
from fpgaplugin.text import printable


def console() -> Console:
    # Nothing is markup, since much of what is printed comes from hardware and pods. Piped output
    # is never wrapped, so that grep finds a whole line.
    width = None if sys.stdout.isatty() else 10_000
    return Console(markup=False, emoji=False, highlight=False, width=width, soft_wrap=True)


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str | Text | None]]) -> None:
    """Columns with nothing in them are left out. Names are never cut, so they can be copied."""
    cells = [[Text(printable(c)) if isinstance(c, str) else c for c in row] for row in rows]
    columns = [n for n in range(len(headings)) if any(row[n] for row in cells)]
    table = Table(*(headings[n] for n in columns), box=None, pad_edge=False, header_style="bold")
    for row in cells:
        table.add_row(*(row[n] or Text("-", "dim") for n in columns))
    out = console()
    out.width = 10_000
    for line in out.render_lines(table, pad=False):
        text = Text.assemble(*((segment.text, segment.style or "") for segment in line))
        text.rstrip()
        out.print(text)


def health(device: Device) -> Text:
    if device.fault is None:
        return Text("Healthy", "green")
    reasons = ", ".join(fault.reason for fault in (device.fault, device.masked) if fault)
    if device.resource:
        return Text(f"Unhealthy ({reasons})", "red")
    return Text(f"not offered ({reasons})", "yellow")


def describe_fault(fault: Fault | None) -> dict[str, object]:
    return {
        "healthy": fault is None,
        "reason": fault and fault.reason,
        "detail": fault and fault.detail,
    }


def describe(device: Device) -> dict[str, object]:
    """A device in ``-o json``."""
    return {
        "id": device.id,
        "card": device.card,
        "resource": device.resource,
        **describe_fault(device.fault),
        "masked_reason": device.masked and device.masked.reason,
        "masked_detail": device.masked and device.masked.detail,
        "driver": device.driver,
        "vendor": device.vendor,
        "model": device.model,
        "serial": device.serial,
        "pci_address": device.pci and device.pci.address,
        "numa_node": device.pci and device.pci.numa_node,
        "interface_id": device.interface_id,
        "function_id": device.function_id,
        "shell": device.shell,
        "timestamp": device.timestamp,
        "nodes": [container_path(node.name) for node in device.nodes],
    }
