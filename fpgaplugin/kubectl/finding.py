"""Finds the one card that a command means."""

from fpgaplugin.kubectl.cards import answers_to
from fpgaplugin.kubectl.errors import Failure, Mistake, did_you_mean
from fpgaplugin.kubectl.fleet import Daemon, Fleet
from fpgaplugin.kubectl.output import some
from fpgaplugin.reports import CardReport, NodeReport
from fpgaplugin.routes import CARDS_ROUTE, DETAILS_ROUTE
from fpgaplugin.text import quoted


async def locate(fleet: Fleet, name: str) -> tuple[Daemon, str]:
    """The daemon that has a card, and a name by which it knows it.

    Only a serial number will do without a node. An address that one node alone seems to have may
    also be that of a card on a node which has not answered.
    """
    node, slash, card = name.strip().partition("/")
    if not node or (slash and not card):
        raise Mistake(f"{quoted(name)} is neither a serial number nor NODE/CARD")
    daemons = {daemon.node: daemon for daemon in await fleet.daemons()}
    if slash:
        if node not in daemons:
            hint = did_you_mean(node, daemons)
            raise Mistake(f"fpgaplugin runs on no node called {quoted(node)}{hint}")
        return daemons[node], card
    serial, answers = node, await fleet.ask(daemons.values(), CARDS_ROUTE, NodeReport)
    cards = [(node, card) for node, report in answers.by_node.items() for card in report.cards]
    found = [
        (n, c) for n, c in cards if (c.serial or "").lower() == serial.lower() and not c.parent
    ]
    if len(found) == 1:
        return daemons[found[0][0]], serial
    if alike := found or [(node, card) for node, card in cards if answers_to(card, serial)]:
        choices = some(f"{node}/{card.id}" for node, card in alike)
        raise Mistake(f"{quoted(serial)} is not one card's serial number; choose from: {choices}")
    unknown = f"no card has the serial number {quoted(serial)}"
    if answers.silences:
        silent = some(silence.node for silence in answers.silences)
        raise Failure(f"{unknown}, but {silent} did not answer; name the card as NODE/CARD")
    raise Mistake(unknown + did_you_mean(serial, (c.serial for _, c in cards if c.serial), 0.8))


async def details(fleet: Fleet, daemon: Daemon) -> NodeReport:
    answers = await fleet.ask([daemon], DETAILS_ROUTE, NodeReport)
    for silence in answers.silences:
        raise Failure(f"cannot read the cards of {daemon.node}: {silence.detail}")
    return answers.by_node[daemon.node]


def pick(report: NodeReport, node: str, name: str) -> CardReport:
    # A card's own ID comes first, since it can also be the name of a part of another.
    found = [card for card in report.cards if card.id == name.lower()]
    found = found or [card for card in report.cards if answers_to(card, name)]
    if len(found) == 1:
        return found[0]
    problem = "names more than one card" if found else "is not a card"
    choices = some((card.id for card in found or report.cards), 16) or "none"
    raise Mistake(f"{quoted(name)} {problem} of {node}; choose from: {choices}")
