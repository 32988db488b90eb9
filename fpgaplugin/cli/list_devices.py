"""``fpgaplugin list``"""

import json
from pathlib import Path

import click

from fpgaplugin.cli import display, options, snapshot
from fpgaplugin.cli.visit import VIEW, Visit, say
from fpgaplugin.config import Sources
from fpgaplugin.text import printable


@click.command("list")
@options.settings(*options.NODE, "bitstream-dir")
@snapshot.option
@options.output
def list_devices(sources: Sources, snapshot_file: Path | None, as_json: bool) -> None:
    """Show every FPGA, and why any is not offered."""
    visit = Visit(sources, VIEW)
    with snapshot.node_or_replay(visit, snapshot_file) as client:
        listing = client.ask(dict, "listing")
    if as_json:
        click.echo(json.dumps({"devices": listing["devices"]}, indent=2))
    elif not listing["devices"]:
        place = f"in {snapshot_file}" if snapshot_file else f"under {visit.config.sysfs_root}"
        click.echo(printable(f"No FPGA found {place}."))
    else:
        display.print_table(listing["headings"], listing["rows"])
        if listing["notes"]:
            click.echo("\n" + "\n".join(map(printable, listing["notes"])))
    for warning in listing["warnings"]:
        say(warning)
