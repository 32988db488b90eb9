"""``fpgaplugin watch``"""

import json
from datetime import UTC, datetime
from functools import partial

import click
from rich.text import Text

from fpgaplugin import logs
from fpgaplugin.cache import Diff
from fpgaplugin.cli import display, options, signals
from fpgaplugin.config import Config, Sources
from fpgaplugin.kube.node_mode import with_node_mode
from fpgaplugin.text import printable

_STYLES = {"added": "green", "updated": "yellow", "removed": "red"}


def _print_json(diff: Diff) -> None:
    line: dict[str, object] = {"time": datetime.now(UTC).isoformat(timespec="milliseconds")}
    for kind in _STYLES:
        line[kind] = {
            name: [display.describe(device) for device in resource.devices.values()]
            for name, resource in getattr(diff, kind).items()
        }
    click.echo(json.dumps(line))


def _print_text(diff: Diff) -> None:
    now = datetime.now().time().isoformat(timespec="milliseconds")
    for kind, resource in diff.changes():
        devices = [
            Text(printable(device.id))
            if kind == "removed"
            else Text.assemble(printable(device.id), " ", display.health(device))
            for device in resource.devices.values()
        ]
        change = (f"{kind.title():<7}", _STYLES[kind])
        line = Text.assemble(
            (now, "dim"), " ", change, f" {resource.name}: ", Text(", ").join(devices)
        )
        display.console().print(line)


async def _watch(config: Config, as_json: bool) -> None:
    config = await with_node_mode(config)
    async with config.new_cache() as cache:
        if not as_json and not cache.snapshot.offer.resources:
            click.echo("No device is offered yet. Watching.", err=True)
        async for diff in cache.diffs():
            (_print_json if as_json else _print_text)(diff)


@click.command()
@options.settings(*options.DISCOVERY, "poll-interval", "hold-down")
@options.output
def watch(sources: Sources, as_json: bool) -> None:
    """Print changes to the resources as they happen.

    It starts with all that is there as Added. With -o json each diff is one line.
    """
    config = sources.load()
    logs.configure(config.log_level, config.log_format)
    signals.run_until_stopped(partial(_watch, config, as_json))
