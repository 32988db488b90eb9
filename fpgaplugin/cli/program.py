"""``fpgaplugin program``"""

import asyncio
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import click
from attrs import evolve
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from fpgaplugin.bitstreams.build import Build
from fpgaplugin.bitstreams.formats import SUFFIXES
from fpgaplugin.bitstreams.history import History
from fpgaplugin.bitstreams.image import Image
from fpgaplugin.bitstreams.loader import Loader, programming_of
from fpgaplugin.bitstreams.reference import Reference
from fpgaplugin.cache import scan
from fpgaplugin.cache.naming import claimed_name
from fpgaplugin.cli import display, options
from fpgaplugin.cli.bitstream import store_of
from fpgaplugin.cli.visit import Visit, say
from fpgaplugin.config import Config, ConfigError, Sources
from fpgaplugin.control.client import Client
from fpgaplugin.drivers.operations import OperationError
from fpgaplugin.drivers.workshop import slots_of
from fpgaplugin.hardware import Card, Port
from fpgaplugin.node.status import Status
from fpgaplugin.text import printable, quoted
from fpgaplugin.workshops import workshop_for


def _find_port(node: Status, name: str) -> tuple[Card, Port]:
    name = name.strip().removeprefix("/dev/").lower()
    for card in node.inventory.values():
        for port in card.ports:
            if name in (port.name, port.key, claimed_name(port.key)):
                return card, port
    named = node.inventory.get(node.find_card(name))
    slots = slots_of(named, named.ports[:1] if named.whole else named.ports) if named else []
    if named is None or len(slots) != 1:
        names = ", ".join(port.name for port in slots)
        raise ConfigError(f"{quoted(name)} is not one port; choose from: {names or 'none'}")
    return named, slots[0]


def _find_build(config: Config, card: Card, wanted: str) -> Build:
    if os.sep in wanted or wanted.lower().endswith(SUFFIXES) or os.path.isfile(wanted):
        return Build(Image(Path(wanted)))
    platform = programming_of(card).read_platform(config.discovery, card)
    return store_of(config).index().find(Reference.parse(wanted), platform)


def _as_seen_here(config: Config, card: Card, port: Port) -> tuple[Card, Port]:
    """The daemon's pod sees sysfs in another place. Its verdict on the card stands."""
    here = asyncio.run(scan(config.discovery)).inventory.get(card.id)
    found = [its for its in here.ports if its.key == port.key] if here else []
    if here and here.fault and not found:
        raise OperationError(f"{card.id} is not programmed while unhealthy ({here.fault})")
    if here is None or not found:
        raise OperationError(f"{port.name} is not under {config.sysfs_root}")
    return evolve(here, fault=here.fault or card.fault), found[0]


@contextmanager
def _showing(activity: str) -> Iterator[None]:
    """The driver says nothing until it has finished, so all there is to show is the time."""
    if not sys.stdout.isatty():
        click.echo(activity)
        yield
        return
    columns = SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn()
    with Progress(*columns, console=display.console()) as progress:
        progress.add_task(activity, total=None)
        yield


def _program(
    config: Config, node: Client, device: str, wanted: str, *, dry_run: bool, again: bool
) -> str:
    status = node.ask(Status, "status", readings=False)
    card, port = _find_port(status, device)
    programming_of(card)
    # The lease keeps pods off the port, and ends when this process does.
    borrow = partial(node.ask, bool, "borrow", port=port.key, keep=not dry_run)
    borrow()
    card, port = _as_seen_here(config, card, port)
    build = _find_build(config, card, wanted)
    size = build.image.contents.payload_size

    def confirm() -> None:
        borrow()

    # The daemon's, or it would not know what was loaded here, nor we what it holds back.
    state_dir = config.state_dir or (Path(status.state_dir) if status.state_dir else None)
    history = History(state_dir, config.sysfs_root)
    loader = Loader(config.host, workshop_for(config), history)
    with loader.lock(card, card.ports if card.whole else [port]) as locked:
        loader.check_fit(locked, build)
        if not again and not locked.lacking(build):
            return f"{port.name} has {build.design} already"
        loader.check(locked, build, locked.ports)
        if dry_run:
            return f"{port.name} would be programmed with {build.label}, unless it is open"
        try:
            with _showing(
                printable(f"programming {port.name} with {build.label} ({size:,} bytes)")
            ):
                loader.load(locked, build, locked.ports, confirm)
        except KeyboardInterrupt:  # which takes effect only once the card has finished
            history.settle(card.id)
            raise
        loading = history.loadings([evolve(port, function_id=build.header.function_id)]).get(
            port.key
        )
    if loading and loading.clock_problem:
        say(f"its user clocks were not set to {loading.clocks}: {loading.clock_problem}")
    return f"{port.name} now has {build.design}"


@click.command()
@click.argument("device")
@click.argument("bitstream", metavar="FILE-OR-NAME")
@click.option("--dry-run", is_flag=True, help="Make the checks, and change nothing.")
@click.option("--again", is_flag=True, help="Program even if the port has that very build.")
@options.settings(*options.NODE, "bitstream-dir", "host-root")
def program(sources: Sources, device: str, bitstream: str, dry_run: bool, again: bool) -> None:
    """Load a bitstream on one port that nobody is using.

    DEVICE is a port such as dfl-port.1, an Alveo, or a card that has only one port. FILE-OR-NAME is
    a bitstream file, or a function in the store: its name or ID, and @sha256:HASH to pin a build.
    """
    visit = Visit(sources, witness=True)
    with visit.node() as node, options.failing_on(OperationError):
        outcome = _program(visit.config, node, device, bitstream, dry_run=dry_run, again=again)
    click.echo(printable(outcome))
