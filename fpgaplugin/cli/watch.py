"""``fpgaplugin watch``"""

import json
import math
from collections.abc import Generator
from contextlib import closing, suppress
from datetime import UTC, datetime

import click
from rich.text import Text

from fpgaplugin import logs
from fpgaplugin.cache import Diff, Offer, compare
from fpgaplugin.cli import display, options, signals
from fpgaplugin.cli.visit import VIEW, Visit, say
from fpgaplugin.config import Sources
from fpgaplugin.control.client import HungUp
from fpgaplugin.control.descriptions import describe, health
from fpgaplugin.text import printable

_STYLES = {"added": "green", "updated": "yellow", "removed": "red"}
_TIMES = ("poll-interval", "hold-down")


def _print_json(diff: Diff) -> None:
    line: dict[str, object] = {"time": datetime.now(UTC).isoformat(timespec="milliseconds")}
    for kind in _STYLES:
        line[kind] = {
            name: [describe(device) for device in resource.devices.values()]
            for name, resource in getattr(diff, kind).items()
        }
    click.echo(json.dumps(line))


def _print_text(diff: Diff) -> None:
    now = datetime.now().time().isoformat(timespec="milliseconds")
    for kind, resource in diff.changes():
        devices = [
            Text(printable(device.id))
            if kind == "removed"
            else Text.assemble(printable(device.id), " ", health(device))
            for device in resource.devices.values()
        ]
        change = (f"{kind.title():<7}", _STYLES[kind])
        line = Text.assemble(
            (now, "dim"), " ", change, f" {resource.name}: ", Text(", ").join(devices)
        )
        display.console().print(line)


def _offers(visit: Visit) -> Generator[Offer, None, None]:
    """They go on through a restart of the daemon, whose memory a look of our own would lack."""
    with visit.node() as node:
        try:
            yield from node.follow(Offer, "watch")
        except HungUp:
            if not visit.is_remote:
                raise
    while True:
        say("the daemon has stopped; waiting for it")
        client = visit.wait_for_daemon(within=math.inf)
        assert client
        with closing(client), suppress(HungUp):
            yield from client.follow(Offer, "watch")


@click.command()
@options.settings(*options.NODE, *_TIMES)
@options.output
def watch(sources: Sources, as_json: bool) -> None:
    """Print changes to the resources as they happen.

    It starts with all that is there as Added. With -o json each diff is one line.
    """
    signals.exit_on_signals(hangup=True)
    visit, before = Visit(sources, must_agree=(*VIEW, *_TIMES)), None
    logs.configure(visit.config.log_level, visit.config.log_format)
    with closing(_offers(visit)) as offers:
        for offer in offers:
            if before is None and not as_json and not offer.resources:
                click.echo("No device is offered yet. Watching.", err=True)
            if diff := compare(before or Offer(), offer):
                (_print_json if as_json else _print_text)(diff)
            before = offer
