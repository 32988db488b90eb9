"""What cleaning and recovery both work with: a card's lock, its driver and a site's commands."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from attrs import evolve, frozen

from fpgaplugin.bitstreams.history import History
from fpgaplugin.cache.devices import uncurated
from fpgaplugin.cache.selection import selection_terms
from fpgaplugin.config import Config
from fpgaplugin.config.cleaning import CleaningRule, Step
from fpgaplugin.drivers.linux.host import Host
from fpgaplugin.drivers.operations import OperationError, Upkeep
from fpgaplugin.drivers.workshop import Workshop
from fpgaplugin.hardware import Card, Port
from fpgaplugin.node.grant import container_path
from fpgaplugin.state.records import StateError
from fpgaplugin.state.turns import Waiting
from fpgaplugin.text import matches, printable

log = logging.getLogger(__name__)


class NotNow(OperationError):
    """Somebody may be using the card, so the next step was not taken."""


def rule_for(card: Card, config: Config) -> CleaningRule:
    """The first that matches."""
    devices = uncurated(card, config.policy) if config.cleaning else ()
    terms = [term for device in devices for term in selection_terms(card, device)]
    for rule in config.cleaning:
        if not rule.cards or any(matches(pattern, terms) for pattern in rule.cards):
            return rule
    return CleaningRule()


def _variables(step: Step, card: Card, ports: Sequence[Port]) -> dict[str, str]:
    nodes = dict.fromkeys(container_path(node.name) for port in ports for node in port.nodes)
    facts = {
        "STEP": step,
        "CARD": card.id,
        "PCI_ADDRESSES": ",".join(card.addresses),
        "PORTS": ",".join(port.name for port in ports),
        "DEVICE_NODES": ",".join(nodes),
        "DRIVER": card.driver,
        "MODEL": card.model,
        "SERIAL": card.serial,
        "SHELL": card.shell,
    }
    return {f"FPGA_{name}": printable(fact or "") for name, fact in facts.items()}


@frozen(kw_only=True)
class Tools:
    """For one card. All of it blocks, and raises OperationError."""

    rule: CleaningRule
    host: Host
    workshop: Workshop
    history: History

    @contextmanager
    def locked(self, card: Card, waiting: Waiting) -> Iterator["Tools"]:
        """Yield the tools whose programs keep the lock, even if this process is killed."""
        try:
            with self.history.turns.at(card.id, waiting) as lock:
                yield evolve(self, host=evolve(self.host, locks=(lock,)))
        except StateError as error:
            raise OperationError(str(error)) from None
        except OSError as error:
            raise OperationError(printable(str(error))) from None

    def upkeep(self, card: Card) -> Upkeep:
        return self.workshop.upkeep(self.host, card)

    def run(self, step: Step, card: Card, ports: Sequence[Port]) -> bool:
        """Run the site's command for this step. Return False if it has none."""
        if (command := self.rule.command(step)) is None:
            return False
        for port in ports if step is not Step.CHECK else ():
            self.history.forget(port)  # it may load anything, under any ID
        log.info("running the %s command for %s", step, card.id)
        outcome = self.host.run(command, self.rule.timeout, variables=_variables(step, card, ports))
        if outcome.status == 0:
            return True
        how = f"ended with status {outcome.status}" if outcome.started else "could not be started"
        if outcome.status is None:
            how = f"was killed after {self.rule.timeout:g} s"
        said = f": {outcome.last_words}" if outcome.last_words else ""
        raise OperationError(f"the site's {step} command {how}{said}")
