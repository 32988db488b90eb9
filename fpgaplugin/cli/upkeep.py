"""``fpgaplugin clean`` and ``recover``"""

import click

from fpgaplugin.cli import options
from fpgaplugin.cli.visit import Visit
from fpgaplugin.config import ConfigError, Sources
from fpgaplugin.config.cleaning import Level
from fpgaplugin.text import printable

_card = click.argument("card")


@click.command()
@_card
@options.settings(*options.NODE, "clean", "bitstream-dir", "host-root")
def clean(sources: Sources, card: str) -> None:
    """Reset or wipe a card that nobody is using, as --clean says.

    CARD is any of its PCI addresses, a device ID or its serial number. It may be cordoned.
    """
    visit = Visit(sources, witness=True)
    if visit.config.clean is Level.NONE:
        raise ConfigError("say how to clean it, with --clean reset or --clean wipe")
    with visit.node() as node:
        # Every step has a time limit of its own.
        done = next(node.follow(str, "clean", card=card, level=visit.config.clean))
    click.echo(printable(done))


@click.command()
@_card
@options.settings(*options.NODE)
def recover(sources: Sources, card: str) -> None:
    """Put a card that was given up back in service.

    What was tried on it is forgotten. If it is still failed, its recovery begins again.
    """
    with Visit(sources, must_agree=["state-dir"]).node(keeping=True) as node:
        click.echo(printable(node.ask(str, "recover", card=card)))
