"""``fpgaplugin simulate``"""

import shlex
from pathlib import Path
from typing import Any

import click

from fpgaplugin.cli import options
from fpgaplugin.sim import (
    DRIVERS,
    FAULTS,
    INTERFACE,
    NLB0,
    NLB3,
    SimulatedNode,
    SimulationError,
    manifest,
)
from fpgaplugin.sim.node import CARD_LIMIT, MARKER

_FUNCTIONS = {"nlb0": NLB0, "nlb3": NLB3, "none": "0" * 32}


class _Simulate(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        with options.failing_on(OSError):
            try:
                return super().invoke(ctx)
            except (SimulationError, manifest.ManifestError) as error:
                raise click.UsageError(str(error)) from None


def _function(context: click.Context, parameter: click.Parameter, value: str) -> str:
    return _FUNCTIONS.get(value.lower(), value)


def _say_how_to_list(folder: Path) -> None:
    root = folder.absolute()
    roots = ["--sysfs-root", str(root / "sys"), "--dev-root", str(root / "dev")]
    click.echo(f"To see its cards: fpgaplugin list {shlex.join(roots)}")


_folder = click.argument("folder", type=click.Path(file_okay=False, path_type=Path))


def _card_options(command: options.Command) -> options.Command:
    for option in (
        click.option("--interface", metavar="ID", default=INTERFACE),
        click.option("--function", metavar="ID|nlb0|nlb3|none", default="nlb0", callback=_function),
        click.option("--ports", type=click.IntRange(1, 4), default=1, help="On each card."),
        click.option(
            "--driver", type=click.Choice([*DRIVERS], case_sensitive=False), default="dfl"
        ),
    ):
        command = option(command)
    return command


@click.group(cls=_Simulate, context_settings={"show_default": True})
def simulate() -> None:
    """Lay out and change a simulated node in a folder.

    Point any command at it with --sysfs-root FOLDER/sys --dev-root FOLDER/dev.
    A CARD is a PCI address or the name of one of its ports.
    """


@simulate.command()
@_folder
@click.option("--cards", type=click.IntRange(0, CARD_LIMIT), default=2)
@_card_options
@click.option(
    "--char-major",
    type=click.IntRange(1, 4095),
    help="Make character devices, which pods can be given, instead of files. Needs CAP_MKNOD.",
)
def init(folder: Path, cards: int, char_major: int | None, **card: Any) -> None:
    """Make a node. One that is there already is left as it is."""
    if (folder / "sys" / MARKER).exists():
        SimulatedNode(folder)  # refuses one that is damaged or too new
        click.echo(f"{folder} is a simulated node already, and was left as it is.")
    else:
        node = SimulatedNode.create(folder, char_major=char_major)
        for _ in range(cards):
            node.plug(**card)
    _say_how_to_list(folder)


@simulate.command()
@_folder
@click.argument("file", type=click.Path(path_type=Path))
def load(folder: Path, file: Path) -> None:
    """Lay out what `fpgaplugin snapshot` wrote.

    Its nodes become plain files. To change its cards, edit their files.
    """
    manifest.load(file, folder)
    _say_how_to_list(folder)


@simulate.command()
@_folder
@_card_options
@click.option("--slot", type=int, help="Its place on the bus; by default the first that is free.")
def plug(folder: Path, **card: Any) -> None:
    """Add a card, and print its PCI address."""
    click.echo(SimulatedNode(folder).plug(**card))


@simulate.command()
@_folder
@click.argument("card")
def unplug(folder: Path, card: str) -> None:
    """Remove a card."""
    SimulatedNode(folder).unplug(card)


@simulate.command()
@_folder
@click.argument("port")
@click.argument("function", callback=_function)
def program(folder: Path, port: str, function: str) -> None:
    """Load a function: an ID, nlb0, nlb3 or none."""
    SimulatedNode(folder).program(port, function)


@simulate.command(epilog="\b\n" + "\n".join(f"{name:<10} {text}" for name, text in FAULTS.items()))
@_folder
@click.argument("card")
@click.argument("kind", metavar="FAULT", type=click.Choice([*FAULTS], case_sensitive=False))
def fault(folder: Path, card: str, kind: str) -> None:
    """Break a card."""
    SimulatedNode(folder).fault(card, kind)


@simulate.command()
@_folder
@click.argument("card")
def heal(folder: Path, card: str) -> None:
    """Take a card's fault away."""
    SimulatedNode(folder).heal(card)
