"""All that the node knows at one time: what ``list``, ``doctor`` and the metrics show."""

from collections.abc import Mapping

from attrs import field, frozen

from fpgaplugin.bitstreams.reference import Design
from fpgaplugin.cache import Card, CardReadings, Device, Offer, Quantity
from fpgaplugin.cache.devices import ports_of
from fpgaplugin.cache.naming import claimed_name
from fpgaplugin.config import Api, ConfigError
from fpgaplugin.drivers.linux.sysfs import natural
from fpgaplugin.node.condition import Condition
from fpgaplugin.node.lease import Holder, Lease, Scheduler
from fpgaplugin.state.cards import CardState
from fpgaplugin.text import matches, quoted, spellings


def names_of(card: Card) -> list[str]:
    keys = [card.id, *(port.key for port in card.ports)]
    nodes = [node.name for part in card.parts for node in part.nodes if not node.shared]
    return spellings([*card.names, *map(claimed_name, keys), *nodes])


@frozen(kw_only=True)
class Status:
    """Plain values throughout, so that it can be sent as JSON."""

    inventory: Mapping[str, Card]
    offer: Offer
    #: By card ID. Empty unless they were asked for.
    readings: Mapping[str, CardReadings] = field(factory=dict)
    #: What each port has loaded, by its key. Only with the readings.
    designs: Mapping[str, Design] = field(factory=dict)
    #: Where each device is in its lifecycle, by its key. Empty unless cleaning or recovery is on.
    upkeep: Mapping[str, Condition] = field(factory=dict)
    #: What was tried on each card that recovery has given up, by its ID.
    given_up: Mapping[str, str] = field(factory=dict)
    state: CardState = field(factory=CardState)
    #: Those on this node's cards.
    leases: tuple[Lease, ...] = ()
    holders_by_port: Mapping[str, frozenset[Holder]] = field(factory=dict)
    #: Who is given the devices. None if this is a command's own look, with no daemon.
    serving: Scheduler | None = None
    #: Whether the kubelet answered the latest question; None if it is not asked.
    answering: bool | None = None
    #: Why holders are not known, if they are not.
    pod_resources_problem: str | None = None
    #: What is wrong with the state folder, as sentences.
    state_problems: tuple[str, ...] = ()
    #: What is wrong with the config file, while the last good one is in force.
    config_problem: str | None = None
    #: The ``match`` and ``ignore`` patterns that pick no device.
    unmatched_patterns: tuple[str, ...] = ()
    devices_by_alias: Mapping[str, int] = field(factory=dict)
    #: A sentence for each alias that names no device.
    unmatched_aliases: tuple[str, ...] = ()
    #: Whether devices are handed out through claims.
    claims: bool = False
    node_name: str | None = None
    #: As the daemon sees it.
    state_dir: str | None = None
    links: tuple[tuple[str, str], ...] = ()

    def is_for_kubelet(self, api: Api) -> bool:
        """With no daemon to say, the command's own ``api`` decides."""
        return self.serving is Scheduler.KUBELET if self.serving else api is not Api.HOST

    def devices(self) -> list[Device]:
        return sorted(self.offer.devices(), key=lambda device: (device.card, natural(device.id)))

    def holders(self, device: Device) -> list[Holder]:
        by_port = self.holders_by_port
        return sorted({holder for port in device.ports for holder in by_port.get(port, ())})

    def leases_on(self, device: Device) -> list[Lease]:
        return [lease for lease in self.leases if not lease.ports.isdisjoint(device.ports)]

    def loaded(self, device: Device) -> list[Design | None]:
        """What is on each of its ports, whether or not the mode names a device after it."""
        card = self.inventory.get(device.card)
        return [
            self.designs.get(port.key)
            or (Design(function_id=port.function_id) if port.function_id else None)
            for port in (ports_of(device, card) if card else ())
        ]

    def temperature(self, device: Device) -> float | None:
        """The hottest sensor of the device's card."""
        readings = self.readings.get(device.card, CardReadings()).readings
        return max((r.value for r in readings if r.quantity is Quantity.TEMPERATURE), default=None)

    def find_card(self, name: str) -> str:
        """The ID of the card, present or not, that answers to this name. Raises ConfigError."""
        wanted = name.strip().removeprefix("/dev/")
        live = {card.id: names_of(card) for card in self.inventory.values()}
        stored = self._stored_names()
        # A card's own ID comes first, since it can also be the name of a part of another.
        for terms in ({card: spellings([card]) for card in live}, live, stored):
            if found := [card for card in terms if matches(wanted, terms[card])]:
                break
        if len(found) == 1:
            return found[0]
        problem = "names more than one card" if found else "is not a card of this node"
        raise ConfigError(
            f"{quoted(name)} {problem}; choose from: {', '.join(found or live | stored) or 'none'}"
        )

    def _stored_names(self) -> dict[str, list[str]]:
        """The names of cards that have gone, and those that a card cannot give at the moment."""
        terms: dict[str, list[str]] = {}
        for key, identity in self.state.identities():
            owners = [card.id for card in self.inventory.values() if identity.is_of(card)]
            if not owners:  # another card may have its address by now
                alike = (other for other, its in self.state.identities() if its.meets(identity))
                first = next(alike, key)
                owners = [identity.serial or first if first in self.inventory else first]
            for owner in owners:
                terms.setdefault(owner, []).extend(spellings(identity.names))
        return terms
