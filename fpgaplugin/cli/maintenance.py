"""``fpgaplugin cordon``, ``uncordon``, ``drain`` and ``forget``

They work through the state folder, which the daemon watches, so they need no daemon to be running.
"""

import asyncio
import os
import time

import click

from fpgaplugin.allocation.ledger import Ledger
from fpgaplugin.allocation.pod_resources import PodResources, PodResourcesError
from fpgaplugin.cache import Reason
from fpgaplugin.cli import options
from fpgaplugin.config import Config, ConfigError, Sources, values
from fpgaplugin.config.given import Value
from fpgaplugin.diagnosis.survey import Survey, stored_ledger, survey
from fpgaplugin.state.cards import REASON_LIMIT, CardStore
from fpgaplugin.state.records import StateError
from fpgaplugin.text import printable

_DRAIN_INTERVAL = 1.0
# More than one, since the kubelet answers empty for a second after it restarts.
_CLEAR_ANSWERS = 3
_UNREAD = (Reason.HUNG, Reason.UNREADABLE)

_card = click.argument("card")
_reason = click.option("--reason", default="", help="Shown to whoever wonders why it is out.")


def _open(sources: Sources, card: str) -> tuple[Config, CardStore, Survey, str]:
    config = sources.load()
    store = CardStore(options.state_dir_of(config))
    node = asyncio.run(survey(config))
    return config, store, node, node.find_card(card)


def _cordon(store: CardStore, node: Survey, card_id: str, reason: str) -> None:
    if len(reason) > REASON_LIMIT:
        raise ConfigError(f"--reason: longer than the limit of {REASON_LIMIT} characters")
    try:
        if reason or card_id not in node.state.cordons:
            store.cordon(card_id, reason)
    except StateError as error:
        raise click.ClickException(f"the cordon of {card_id} was NOT stored: {error}") from None
    click.echo(printable(f"{card_id} is cordoned"))


@click.command()
@_card
@_reason
@options.settings(*options.NODE)
def cordon(sources: Sources, card: str, reason: str) -> None:
    """Stop handing out a card; its pods carry on.

    CARD is a PCI address, a device ID or a serial number. The cordon lasts across reboots.
    """
    _, store, node, card_id = _open(sources, card)
    _cordon(store, node, card_id, reason)


@click.command()
@_card
@options.settings(*options.NODE)
def uncordon(sources: Sources, card: str) -> None:
    """Put a cordoned card back in service."""
    _, store, node, card_id = _open(sources, card)
    with options.failing_on(StateError):
        store.uncordon(card_id)
    was = card_id in node.state.cordons
    click.echo(printable(f"{card_id} is uncordoned" if was else f"{card_id} was not cordoned"))


@click.command()
@_card
@options.settings(*options.NODE)
def forget(sources: Sources, card: str) -> None:
    """Stop reporting a card that was removed for good."""
    _, store, node, card_id = _open(sources, card)
    if card_id in node.inventory:
        raise click.ClickException(f"{card_id} is present; only a missing card can be forgotten")
    with options.failing_on(StateError):
        store.forget(card_id)
        store.uncordon(card_id)
    click.echo(printable(f"{card_id} is forgotten"))


def _holders(ledger: Ledger, node: Survey, card_id: str) -> list[str]:
    ledger.pin(node.inventory)
    cards = [card for card in node.inventory.values() if card_id in (card.id, card.parent)]
    keys = {port.key for card in cards for port in card.ports}
    # A card that has left the bus has no ports, but its pods may still have them open.
    keys |= {key for hold in ledger.holds for key in hold.ports if key.startswith(card_id)}
    return sorted(
        f"{entry.who} ({entry.hold.device_id}{'' if entry.absent_since is None else ', ending'})"
        for entry in ledger.on_ports(node.inventory, keys)
    )


async def _wait_until_free(config: Config, node: Survey, card_id: str, timeout: float) -> None:
    if config.pod_resources is None or not os.path.isdir(config.pod_resources.parent):
        raise click.ClickException(f"cannot tell who holds {card_id}: {node.pod_resources_problem}")
    card = node.inventory.get(card_id)
    if card and not card.ports and card.fault and card.fault.reason in _UNREAD:
        raise click.ClickException(
            f"cannot tell who holds {card_id}, since its ports cannot be listed ({card.fault})"
        )
    api, ledger = PodResources(config.pod_resources), stored_ledger(config)
    deadline, clear, said = time.monotonic() + timeout, 0, None
    try:
        while True:
            try:
                ledger.answered(await api.ask())
                holders = _holders(ledger, node, card_id)
                obstacle = f"held by {'; '.join(holders)}" if holders else None
            except PodResourcesError as error:
                ledger.failed()
                obstacle = f"cannot tell who holds it: {error}"
            clear = 0 if obstacle else clear + 1
            if clear == _CLEAR_ANSWERS:
                return
            if obstacle and timeout and time.monotonic() >= deadline:
                raise click.ClickException(f"{card_id} is cordoned but not drained: {obstacle}")
            if obstacle and obstacle != said:
                click.echo(printable(f"waiting: {obstacle}"))
            said = obstacle
            await asyncio.sleep(_DRAIN_INTERVAL)
    finally:
        await api.close()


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
    config, store, node, card_id = _open(sources, card)
    _cordon(store, node, card_id, reason)
    asyncio.run(_wait_until_free(config, node, card_id, seconds))
    click.echo(printable(f"{card_id} is drained"))
