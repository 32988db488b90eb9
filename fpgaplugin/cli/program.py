"""``fpgaplugin program``"""

import asyncio
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import click
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from fpgaplugin.bitstreams import ProgrammingError, disturbed_ports
from fpgaplugin.bitstreams.history import History
from fpgaplugin.bitstreams.image import Image
from fpgaplugin.bitstreams.loader import UNPROGRAMMABLE, Loader, is_programmable, slots_of
from fpgaplugin.bitstreams.store import SUFFIXES
from fpgaplugin.cache.naming import claimed_name
from fpgaplugin.cli import display, options
from fpgaplugin.cli.bitstream import store_of
from fpgaplugin.config import Config, ConfigError, Sources
from fpgaplugin.diagnosis.survey import Survey, survey
from fpgaplugin.hardware import Card, Port
from fpgaplugin.sim.programming import engine_for
from fpgaplugin.text import printable, quoted


def _find_port(node: Survey, name: str) -> tuple[Card, Port]:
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


def _may_exist(folder: Path) -> bool:
    """A folder that this user cannot reach may well be there."""
    try:
        os.stat(folder)
    except OSError as error:
        return not isinstance(error, FileNotFoundError | NotADirectoryError)
    return True


def _refuse_if_held(config: Config, node: Survey, card: Card, port: Port) -> None:
    # A machine with no kubelet has no pods, but one whose kubelet is silent may.
    if (
        node.pod_resources_problem
        and config.pod_resources
        and _may_exist(config.pod_resources.parent)
    ):
        raise ProgrammingError(f"cannot tell who holds {port.name}: {node.pod_resources_problem}")
    keys = disturbed_ports(node.inventory, card, [port])
    for entry in node.ledger.disturbed(node.inventory, keys):
        what = port.name if port.key in entry.hold.ports else f"a virtual function of {card.id}"
        raise ProgrammingError(
            f"{what} is held by {entry.who} as {entry.hold.device_id}; "
            f"run `fpgaplugin drain {card.id}` first"
        )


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


def _program(config: Config, device: str, wanted: str, *, dry_run: bool, again: bool) -> str:
    node = asyncio.run(survey(config))
    card, port = _find_port(node, device)
    if card.region is None or not is_programmable(card):
        raise ProgrammingError(f"{card.id} cannot be programmed: {UNPROGRAMMABLE}")
    image, shared_id = _find_image(config, wanted, card.region.interface_id)
    size = image.contents.payload_size
    _refuse_if_held(config, node, card, port)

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
            loader.load(
                locked,
                image,
                locked.ports,
                confirm=lambda: _refuse_if_held(config, asyncio.run(survey(config)), card, port),
            )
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
    with options.failing_on(ProgrammingError):
        outcome = _program(sources.load(), device, bitstream, dry_run=dry_run, again=again)
    click.echo(printable(outcome))
