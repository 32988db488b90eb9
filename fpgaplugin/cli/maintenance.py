"""``fpgaplugin cordon``, ``uncordon``, ``drain``, ``release`` and ``forget``"""

import time

import click

from fpgaplugin.cli import options
from fpgaplugin.cli.visit import Visit, say
from fpgaplugin.config import Sources, values
from fpgaplugin.config.given import Value
from fpgaplugin.control.client import PATIENCE, Client, HungUp
from fpgaplugin.state.cards import REASON_LIMIT
from fpgaplugin.text import printable

_DRAIN_INTERVAL = 0.5
# More than one, since a kubelet that has just restarted, and has no checkpoint, names no pod.
_CLEAR_ANSWERS = 4
# How long a daemon gets to come back, or to answer once the drain's own time is up.
_DAEMON_PATIENCE = 15.0


def _within_limit(_context: click.Context, _option: click.Parameter, reason: str) -> str:
    if len(reason) > REASON_LIMIT:
        raise click.BadParameter(f"longer than the limit of {REASON_LIMIT} characters")
    return reason


_card = click.argument("card")
_reason = click.option(
    "--reason", default="", callback=_within_limit, help="Shown to whoever wonders why it is out."
)


def _visit(sources: Sources, *, witness: bool = False) -> Visit:
    return Visit(sources, must_agree=["state-dir"], witness=witness)


def _cordon(node: Client, card: str, reason: str) -> str:
    card_id = node.ask(str, "cordon", card=card, reason=reason)
    click.echo(printable(f"{card_id} is cordoned"))
    return card_id


@click.command()
@_card
@_reason
@options.settings(*options.NODE)
def cordon(sources: Sources, card: str, reason: str) -> None:
    """Stop handing out a card; its pods carry on.

    CARD is any of its PCI addresses, a device ID or its serial number. The cordon lasts across
    reboots.
    """
    with _visit(sources).node() as node:
        _cordon(node, card, reason)


@click.command()
@_card
@options.settings(*options.NODE)
def uncordon(sources: Sources, card: str) -> None:
    """Put a cordoned card back in service."""
    with _visit(sources).node() as node:
        click.echo(printable(node.ask(str, "uncordon", card=card)))


@click.command()
@_card
@options.settings(*options.NODE)
def forget(sources: Sources, card: str) -> None:
    """Stop reporting a card that was removed for good."""
    with _visit(sources).node() as node:
        click.echo(printable(node.ask(str, "forget", card=card)))


@click.command()
@_card
@options.settings(*options.NODE)
def release(sources: Sources, card: str) -> None:
    """End the leases on a card that are waiting for evidence which will not come.

    Make sure first that nothing uses the card. A lease whose pod the kubelet still names, or whose
    claim is still prepared, is refused.
    """
    with _visit(sources).node(keeping=True) as node:
        for line in node.ask(list[str], "release", card=card):
            click.echo(printable(line))


def _wait_until_free(visit: Visit, node: Client, card_id: str, deadline: float | None) -> bool:
    """False if a daemon has turned up, which knows more than a look of our own."""
    clear, said = 0, None
    while visit.is_remote or not visit.finds_daemon():
        left = max(0.0, deadline - time.monotonic()) if deadline else PATIENCE
        obstacle = node.ask(str, "obstacle", min(PATIENCE, left + _DAEMON_PATIENCE), card=card_id)
        clear = 0 if obstacle else clear + 1
        if clear == _CLEAR_ANSWERS:
            return True
        if obstacle and deadline and time.monotonic() >= deadline:
            raise click.ClickException(f"{card_id} is cordoned but not drained: {obstacle}")
        if obstacle and obstacle != said:
            click.echo(printable(f"waiting: {obstacle}"))
        said = obstacle
        time.sleep(_DRAIN_INTERVAL)
    return False


@click.command()
@_card
@_reason
@click.option("--timeout", default="0", metavar="DURATION", help="Fail after this; 0 is never.")
@options.settings(*options.NODE)
def drain(sources: Sources, card: str, reason: str, timeout: str) -> None:
    """Cordon a card, and wait until no pod holds it.

    It evicts nobody. Once it succeeds, it is safe to reflash the card or reload its driver.
    """
    seconds = Value("--timeout", timeout).parse(values.duration)
    visit, deadline = _visit(sources, witness=True), None
    while True:
        with visit.node() as node:
            try:
                card = _cordon(node, card, reason)
                deadline = deadline or (time.monotonic() + seconds if seconds else None)
                if _wait_until_free(visit, node, card, deadline):
                    break
            except HungUp as error:  # a drain can outlast a daemon
                if not visit.is_remote or (deadline and time.monotonic() >= deadline):
                    raise
                say(str(error))
                left = deadline - time.monotonic() if deadline else _DAEMON_PATIENCE
                visit.finds_daemon(within=min(left, _DAEMON_PATIENCE))
    click.echo(printable(f"{card} is drained"))
