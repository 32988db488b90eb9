"""The offer: a pure function of the inventory, the policy and what is spoken for."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping

from attrs import evolve, field, frozen

from fpgaplugin.cache.catalogue import Item, items_of
from fpgaplugin.cache.devices import Device, port_names
from fpgaplugin.cache.naming import CLAIMED, claimed_name
from fpgaplugin.cache.policy import Policy
from fpgaplugin.cache.selection import answers_to, why_never_fits
from fpgaplugin.hardware import Card, Fault, Reason

#: Every card found, offered or not, by its ID.
Inventory = Mapping[str, Card]


@frozen(kw_only=True, cache_hash=True)
class Hold:
    """A device that a workload has."""

    resource: str
    device_id: str
    #: The keys of the ports that the ID named when it was handed out, if known.
    ports: frozenset[str] = frozenset()
    #: The nodes that a restart of the container gets by name, whatever card has them by then.
    #: Empty for a CDI grant, which follows its ports instead.
    nodes: frozenset[str] = frozenset()
    #: The IDs of other devices of the same holder, if their ports and nodes are among these.
    kin: frozenset[str] = frozenset()
    #: Whether its scheduler counts it as taken. If not, it is withheld under its own name too.
    counted: bool = True
    #: For the fault's detail: what kind of workload has it, and what that is waiting for.
    holder: str = "a pod"
    until: str | None = None
    #: The cable nodes that it may have got through CDI, and keeps for as long as it runs.
    cable_nodes: frozenset[str] = frozenset()

    def ways_into(self, card: Card) -> frozenset[str]:
        """Those of its nodes that now lead to the cable of a card that is not its own."""
        if not (card.cable and self.ports) or any(port.key in self.ports for port in card.ports):
            return frozenset()
        return card.cable.ways_in & (self.nodes | self.cable_nodes)


@frozen(kw_only=True)
class Restrictions:
    """What keeps working devices from being handed out."""

    holds: frozenset[Hold] = frozenset()
    #: The operator's reason for each cordoned card, by any of its addresses or its serial.
    cordons: Mapping[str, str] = field(factory=dict)
    #: Stops every device, for as long as no grant could be honoured.
    embargo: Fault | None = None
    #: The ports that have been busy ever since they were first seen, by key. They may be stuck.
    unproven: Mapping[str, Fault] = field(factory=dict)
    #: What cleaning and recovery keep back, by a port's key or a card's ID.
    upkeep: Mapping[str, Fault] = field(factory=dict)
    #: Cards that are offered as they were before their cleaning began, which a pod waits out.
    cleaning: Mapping[str, Card] = field(factory=dict)


@frozen
class Resource:
    name: str
    #: By device ID. Never empty: a resource with no devices is removed.
    devices: Mapping[str, Device]


@frozen
class Offer:
    resources: Mapping[str, Resource] = field(factory=dict)
    #: The devices that are in no resource, each with the fault that says why.
    withheld: tuple[Device, ...] = ()

    def devices(self) -> Iterator[Device]:
        """Every device, offered or not."""
        for resource in self.resources.values():
            yield from resource.devices.values()
        yield from self.withheld


def ports_by_name(inventory: Inventory) -> dict[str, frozenset[str]]:
    """The keys of the ports that each device ID names now, in any mode and under any API."""
    return {name: keys for card in inventory.values() for name, keys in port_names(card).items()}


class _Claims:
    """Rule: one port, one holder."""

    def __init__(self, inventory: Inventory, items: Iterable[Item], holds: frozenset[Hold]) -> None:
        self._by_port: dict[str, list[Hold]] = {}
        self._by_node: dict[str, list[Hold]] = {}
        self._by_slot: dict[str, list[Hold]] = {}
        self._inventory = inventory
        named: dict[str, frozenset[str]] = {}
        for item in items if holds else ():
            named |= item.port_names
        present = frozenset[str]().union(*named.values())
        self._holds = sorted(holds, key=lambda hold: (hold.resource, hold.device_id))
        for hold in self._holds:
            followed = frozenset() if hold.nodes else hold.ports
            by_id = named.get(hold.device_id, frozenset())
            # A CDI grant stays with its ports when its ID passes to another card.
            for key in followed if followed and followed.isdisjoint(by_id) else followed | by_id:
                self._by_port.setdefault(key, []).append(hold)
            for key in hold.ports - present:
                self._by_slot.setdefault(key.rpartition(".")[0], []).append(hold)
            for name in hold.nodes:
                self._by_node.setdefault(name, []).append(hold)

    def objection_to(self, device: Device, policy: Policy) -> Fault | None:
        resource = CLAIMED if policy.claims else device.resource
        name = claimed_name(device.key) if policy.claims else device.id
        nodes = device.own_nodes
        for node in nodes:
            for hold in self._by_node.get(node, ()):
                # One with no ports has yet to be tied to any, and is on whatever its nodes lead to.
                if hold.ports.isdisjoint(device.ports) and (hold.ports or not hold.kin):
                    return Fault(
                        Reason.STALE_PATH,
                        f"/dev/{node} was another card's when {hold.holder} got it as "
                        f"{hold.device_id}, and a restart would open this card; "
                        f"{hold.until or 'delete that pod'}",
                    )
        holds = [hold for key in device.ports for hold in self._by_port.get(key, ())]
        holds += (hold for node in nodes for hold in self._by_node.get(node, ()))
        if self._by_slot and self._inventory[device.card].cable:
            # A cable's holder can bring its card back as other functions, and has the cable still.
            slots = dict.fromkeys(key.rpartition(".")[0] for key in device.ports)
            holds += (hold for slot in slots for hold in self._by_slot.get(slot, ()))
        for hold in holds:
            is_own = hold.resource == resource and name in (hold.device_id, *hold.kin)
            if not (is_own and hold.counted):
                detail = f"{hold.holder} has it as {hold.device_id} of {hold.resource}"
                return Fault(Reason.HELD, f"{detail}; {hold.until}" if hold.until else detail)
        return self._open_cable(self._inventory[device.card])

    def _open_cable(self, card: Card) -> Fault | None:
        for hold in self._holds if card.cable else ():
            if nodes := hold.ways_into(card):
                return Fault(
                    Reason.STALE_PATH,
                    f"{hold.holder} got /dev/{min(nodes)} with {hold.device_id}, and it now leads "
                    f"to this card's cable; {hold.until or 'delete that pod'}",
                    cure=f"end the workload that has {hold.device_id}",
                )
        return None


def cordon_on(card: Card, cordons: Mapping[str, str]) -> Fault | None:
    names = [*card.addresses, card.serial, card.parent]
    if not card.ports:  # it may have had another ID, and cannot say which
        names += (name for name in cordons if answers_to(card, name))
    for name in names:
        if name is not None and name in cordons:
            return Fault(Reason.CORDONED, cordons[name] or "an operator took it out of service")
    return None


def _perhaps_cordoned(inventory: Inventory, cordons: Mapping[str, str]) -> Fault | None:
    """The fault of a card that cannot tell its serial, while a cordoned card is unaccounted for."""
    present = {name for card in inventory.values() for name in card.names}
    if serial := next((name for name in cordons if ":" not in name and name not in present), None):
        detail = f"its serial number cannot be read, and may be that of {serial}, which is cordoned"
        cure = f"if that card has gone for good, run `fpgaplugin forget {serial}`"
        return Fault(Reason.UNVERIFIED, detail, cure=cure)
    return None


def unproven_ports(
    before: Inventory, after: Inventory, unproven: Mapping[str, Fault]
) -> Mapping[str, Fault]:
    """What :attr:`Restrictions.unproven` becomes with a new inventory."""
    found = {}
    for card_id, card in after.items():
        for port in card.ports if unproven or card is not before.get(card_id) else ():
            if port.fault and port.fault.reason is Reason.PROGRAMMING:
                known = {p.key for p in before[card.id].ports} if card.id in before else ()
                if port.key in unproven or port.key not in known:
                    found[port.key] = port.fault
    return found


def _as_before_cleaning(inventory: Inventory, cleaning: Mapping[str, Card]) -> Inventory:
    """A card of two chips comes apart in a reset, and its other half is then no card."""
    before = {card_id: card for card_id, card in cleaning.items() if card_id in inventory}
    halves = {address for card in before.values() for address in card.addresses} - before.keys()
    return {key: before.get(key, card) for key, card in inventory.items() if key not in halves}


def _restricted(
    devices: Collection[Device],
    claims: _Claims,
    inventory: Inventory,
    policy: Policy,
    restrictions: Restrictions,
) -> Iterator[Device]:
    namesakes = Counter(device.id for device in devices)
    for device in devices:
        card = inventory[device.card]
        fault = device.fault
        if fault is None and restrictions.unproven:  # the region modes overlook other programming
            fault = next(filter(None, map(restrictions.unproven.get, device.ports)), None)
        if fault is None and namesakes[device.id] > 1:
            fault = Fault(Reason.CONFLICT, f"more than one card claims the name {device.id}")
        if fault is None and restrictions.holds:
            fault = claims.objection_to(device, policy)
        if fault is None and card.serial_unread and restrictions.cordons:
            fault = _perhaps_cordoned(inventory, restrictions.cordons)
        if restrictions.upkeep:
            kept = next(filter(None, map(restrictions.upkeep.get, (card.id, *device.ports))), None)
            fault = kept if kept and kept.reason is Reason.GIVEN_UP else fault or kept
        fault = fault or restrictions.embargo
        # A cordon outranks any fault, since a card being worked on should page nobody.
        if cordon := restrictions.cordons and cordon_on(card, restrictions.cordons):
            device = evolve(device, fault=cordon, masked=fault)
        elif fault is not device.fault:
            device = evolve(device, fault=fault)
        yield device


def make_offer(inventory: Inventory, policy: Policy, restrictions: Restrictions) -> Offer:
    if restrictions.cleaning:
        inventory = _as_before_cleaning(inventory, restrictions.cleaning)
    items = items_of(inventory, policy)
    devices = [device for item in items for device in item.devices]
    if restrictions != Restrictions() or len({device.id for device in devices}) < len(devices):
        claims = _Claims(inventory, items, restrictions.holds)
        devices = [*_restricted(devices, claims, inventory, policy, restrictions)]
    resources: dict[str, dict[str, Device]] = defaultdict(dict)
    withheld = []
    for device in devices:
        if device.resource is None:
            withheld.append(device)
        else:
            resources[device.resource][device.id] = device
    return Offer({name: Resource(name, of) for name, of in resources.items()}, tuple(withheld))


def unmatched_patterns(inventory: Inventory, policy: Policy) -> list[str]:
    """The patterns, an alias's too, that pick no device. They are most likely typos."""
    if not policy.patterns:
        return []
    matched = frozenset[str]().union(*(item.picked_by for item in items_of(inventory, policy)))
    return [pattern for pattern in policy.patterns if pattern not in matched]


def devices_by_alias(offer: Offer, policy: Policy) -> dict[str, int]:
    """How many devices have each alias's name, whatever their health."""
    counts = {name: len(resource.devices) for name, resource in offer.resources.items()}
    return {alias.name: counts.get(alias.name, 0) for alias in policy.aliases}


def unmatched_aliases(offer: Offer, policy: Policy) -> list[str]:
    """A warning for each alias that names no device. A node with no cards has none."""
    if not (offer.resources or offer.withheld):
        return []
    return [
        ": ".join(filter(None, (f"the alias {name} names no device", why_never_fits(name, policy))))
        for name, count in devices_by_alias(offer, policy).items()
        if not count
    ]
