"""``fpgaplugin simulate``"""

import os
import shlex
import shutil
from pathlib import Path
from typing import Any

import click

from fpgaplugin.cli import options
from fpgaplugin.drivers.simulation import MARKER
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
from fpgaplugin.sim.node import CARD_LIMIT
from fpgaplugin.text import parse_id, quoted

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
        click.option("--shell", metavar="VBNV", help="An Alveo's; by default a U55C's."),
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
    if os.path.exists(folder / "sys" / MARKER):
        SimulatedNode(folder)  # refuses one that is damaged or too new
        click.echo(f"{folder} is a simulated node already, and was left as it is.")
    else:
        node = SimulatedNode.create(folder, char_major=char_major)
        try:
            for _ in range(cards):
                node.plug(**card)
        except (SimulationError, OSError):
            # Or the corrected command would find a node, and leave it without its cards.
            for made in (node.sysfs, node.dev):
                shutil.rmtree(made, ignore_errors=True)
            raise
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


@simulate.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@click.argument("function", callback=_function)
@click.option("--name", help="What pods call it; by default the file's name, without its ending.")
@click.option("--corrupt", is_flag=True, help="Make one that the card rejects.")
def bitstream(file: Path, function: str, name: str | None, corrupt: bool) -> None:
    """Write a GBS file, or by its ending an xclbin. FUNCTION is an ID, nlb0 or nlb3."""
    from fpgaplugin.drivers.intel.simulated import gbs
    from fpgaplugin.drivers.xrt.synthetic import xclbin
    from fpgaplugin.sim.programming import CORRUPT

    if (function_id := parse_id(function)) is None:
        raise click.UsageError(f"{quoted(function)} is not nlb0, nlb3 or an ID of 32 hex digits")
    make = xclbin if file.suffix.lower() == ".xclbin" else gbs
    with open(file, "xb") as output:  # never over a real bitstream
        output.write(make(function_id, name or file.stem, body=CORRUPT if corrupt else b""))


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
