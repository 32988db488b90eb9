"""``fpgaplugin program``"""

import asyncio
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import click
from attrs import evolve
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from fpgaplugin.bitstreams import ProgrammingError
from fpgaplugin.bitstreams.history import History
from fpgaplugin.bitstreams.image import Image
from fpgaplugin.bitstreams.loader import UNPROGRAMMABLE, Loader, is_programmable, slots_of
from fpgaplugin.bitstreams.store import SUFFIXES
from fpgaplugin.cache import scan
from fpgaplugin.cache.naming import claimed_name
from fpgaplugin.cli import display, options
from fpgaplugin.cli.bitstream import store_of
from fpgaplugin.cli.visit import Visit
from fpgaplugin.config import Config, ConfigError, Sources
from fpgaplugin.control.client import Client
from fpgaplugin.hardware import Card, Port
from fpgaplugin.node.status import Status
from fpgaplugin.sim.programming import engine_for
from fpgaplugin.text import printable, quoted


def _find_port(node: Status, name: str) -> tuple[Card, Port]:
    name = name.strip().removeprefix("/dev/").lower()
    for card in node.inventory.values():
        for port in card.ports:
            if name in (port.name, port.key, claimed_name(port.key)):
                return card, port
    named = node.inventory.get(node.find_card(name))
    slots = slots_of(named, named.ports) if named else []
    if named is None or len(slots) != 1:
        names = ", ".join(port.name for port in slots)
        raise ConfigError(f"{quoted(name)} is not one port; choose from: {names or 'none'}")
    return named, slots[0]


def _find_image(config: Config, wanted: str, interface_id: str | None) -> tuple[Image, bool]:
    """The image, and whether others share its function ID."""
    if os.sep in wanted or wanted.lower().endswith(SUFFIXES) or os.path.isfile(wanted):
        image = Image(Path(wanted))
        return image, image.header.generic_id
    index = store_of(config).index()
    image = index.find(wanted, interface_id)
    return image, index.shares_its_id(image)


def _as_seen_here(config: Config, card: Card, port: Port) -> tuple[Card, Port]:
    """The daemon's pod sees sysfs in another place. Its verdict on the card stands."""
    here = asyncio.run(scan(config.discovery)).inventory.get(card.id)
    found = [its for its in here.ports if its.key == port.key] if here else []
    if here is None or not found:
        raise ProgrammingError(f"{port.name} is not under {config.sysfs_root}")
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
    card, port = _find_port(node.ask(Status, "status", readings=False), device)
    if card.region is None or not is_programmable(card):
        raise ProgrammingError(f"{card.id} cannot be programmed: {UNPROGRAMMABLE}")
    image, shared_id = _find_image(config, wanted, card.region.interface_id)
    size = image.contents.payload_size
    # The lease keeps pods off the port, and ends when this process does.
    borrow = partial(node.ask, bool, "borrow", port=port.key, keep=not dry_run)
    borrow()
    card, port = _as_seen_here(config, card, port)

    def confirm() -> None:
        borrow()

    history = History(config.state_dir, config.sysfs_root)
    loader = Loader(config.discovery, engine_for(config), history)
    with ExitStack() as stack:
        locked = stack.enter_context(loader.lock(card, [port]))
        stack.callback(history.settle)  # Ctrl-C takes effect only once the card has finished
        loader.check_fit(locked, image)
        if not again and not loader.lacking(locked, image, shared_id=shared_id):
            return f"{port.name} has {image.header} already"
        loader.check(locked, image, locked.ports)
        if dry_run:
            return f"{port.name} would be programmed with {image.label}, unless it is open"
        with _showing(printable(f"programming {port.name} with {image.label} ({size:,} bytes)")):
            loader.load(locked, image, locked.ports, confirm)
    return f"{port.name} now has {image.header}"


@click.command()
@click.argument("device")
@click.argument("bitstream", metavar="FILE-OR-NAME")
@click.option("--dry-run", is_flag=True, help="Make the checks, and change nothing.")
@click.option("--again", is_flag=True, help="Program even if the port has that function ID.")
@options.settings(*options.NODE, "bitstream-dir")
def program(sources: Sources, device: str, bitstream: str, dry_run: bool, again: bool) -> None:
    """Load a bitstream on one port that nobody is using.

    DEVICE is a port such as dfl-port.1, or a card that has only one. FILE-OR-NAME is a GBS or AOCX
    file, or the name or ID of a function in the store.
    """
    visit = Visit(sources, witness=True)
    with visit.node() as node, options.failing_on(ProgrammingError):
        outcome = _program(visit.config, node, device, bitstream, dry_run=dry_run, again=again)
    click.echo(printable(outcome))
