"""The offer: a pure function of the inventory, the policy and what is spoken for."""

from collections import Counter
from collections.abc import Iterator, Mapping
from functools import lru_cache

from attrs import evolve, field, frozen

from fpgaplugin.cache.devices import Device
from fpgaplugin.cache.naming import CLAIMED, claimed_name
from fpgaplugin.cache.policy import Policy, matches
from fpgaplugin.cache.selection import answers_to, devices_of, selection_terms
from fpgaplugin.hardware import Card, Fault, Reason

#: Every card found, offered or not, by its ID.
Inventory = Mapping[str, Card]

# One card changes at a time, so the others' devices need not be worked out again. They also stay
# the same objects, which makes comparing two offers cheap.
_devices_of = lru_cache(maxsize=512)(devices_of)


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
    named = {}
    for card in inventory.values():
        everything = frozenset(port.key for port in card.ports)
        named[card.id] = named[claimed_name(card.id)] = everything
        if card.region:
            named[card.region.name] = everything
        for port in card.ports:
            keys = everything if card.whole else frozenset({port.key})
            named[port.name] = named[claimed_name(port.key)] = keys
    return named


class _Claims:
    """Rule: one port, one holder."""

    def __init__(self, inventory: Inventory, holds: frozenset[Hold]) -> None:
        self._by_port: dict[str, list[Hold]] = {}
        self._by_node: dict[str, list[Hold]] = {}
        self._by_slot: dict[str, list[Hold]] = {}
        self._inventory = inventory
        named = ports_by_name(inventory) if holds else {}
        present = frozenset[str]().union(*named.values())
        for hold in sorted(holds, key=lambda hold: (hold.resource, hold.device_id)):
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
        nodes = [node.name for node in device.nodes if not node.shared]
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
    for card in after.values():
        for port in card.ports:
            if port.fault and port.fault.reason is Reason.PROGRAMMING:
                known = {p.key for p in before[card.id].ports} if card.id in before else ()
                if port.key in unproven or port.key not in known:
                    found[port.key] = port.fault
    return found


def make_offer(inventory: Inventory, policy: Policy, restrictions: Restrictions) -> Offer:
    claims = _Claims(inventory, restrictions.holds)
    found = [(card, d) for card in inventory.values() for d in _devices_of(card, policy)]
    namesakes = Counter(device.id for _, device in found)
    resources: dict[str, dict[str, Device]] = {}
    withheld = []
    for card, device in found:
        fault = device.fault
        if fault is None and restrictions.unproven:  # the region modes overlook other programming
            fault = next(filter(None, map(restrictions.unproven.get, device.ports)), None)
        if fault is None and namesakes[device.id] > 1:
            fault = Fault(Reason.CONFLICT, f"more than one card claims the name {device.id}")
        if fault is None and restrictions.holds:
            fault = claims.objection_to(device, policy)
        if fault is None and card.serial_unread and restrictions.cordons:
            fault = _perhaps_cordoned(inventory, restrictions.cordons)
        fault = fault or restrictions.embargo
        # A cordon outranks any fault, since a card being worked on should page nobody.
        if cordon := restrictions.cordons and cordon_on(card, restrictions.cordons):
            device = evolve(device, fault=cordon, masked=fault)
        elif fault is not device.fault:
            device = evolve(device, fault=fault)
        if device.resource is None:
            withheld.append(device)
        else:
            resources.setdefault(device.resource, {})[device.id] = device
    return Offer({name: Resource(name, of) for name, of in resources.items()}, tuple(withheld))


def unmatched_patterns(inventory: Inventory, policy: Policy) -> list[str]:
    """The patterns, an alias's too, that pick no device. They are most likely typos."""
    pools = (pattern for alias in policy.aliases for pattern in alias.match)
    patterns = [*dict.fromkeys([*policy.match, *policy.ignore, *pools])]
    if not patterns:
        return []
    terms = [
        term
        for card in inventory.values()
        for device in _devices_of(card, policy)
        for term in selection_terms(card, device)
    ]
    return [pattern for pattern in patterns if not matches(pattern, terms)]
