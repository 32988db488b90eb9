"""One look at the node, as the daemon would see it, for commands that run beside the daemon."""

import os
import time
from contextlib import closing
from functools import partial

from attrs import frozen

from fpgaplugin.allocation.hold_store import HoldStore
from fpgaplugin.allocation.ledger import Holder, Ledger
from fpgaplugin.allocation.pod_resources import PodResources, PodResourcesError
from fpgaplugin.cache import (
    CardReadings,
    Device,
    Discovery,
    Inventory,
    Offer,
    Policy,
    Quantity,
    Sensors,
    scan,
)
from fpgaplugin.cache.offer import Restrictions, make_offer, unmatched_patterns
from fpgaplugin.cache.policy import matches
from fpgaplugin.config import Api, Config, ConfigError
from fpgaplugin.diagnosis.patience import patiently
from fpgaplugin.drivers import candidates, notice_stuck_ports
from fpgaplugin.drivers.linux.sysfs import natural
from fpgaplugin.frontends.dra.prepared import recorded_devices
from fpgaplugin.state.cards import CardState, CardStore
from fpgaplugin.state.records import StateError
from fpgaplugin.text import quoted

_SEARCH_PATIENCE = 10.0


@frozen(kw_only=True)
class Survey:
    inventory: Inventory
    offer: Offer
    readings: dict[str, CardReadings]
    state: CardState
    ledger: Ledger
    holders_by_port: dict[str, set[Holder]]
    #: Why holders are not known, if they are not.
    pod_resources_problem: str | None

    def devices(self) -> list[Device]:
        return sorted(self.offer.devices(), key=lambda device: (device.card, natural(device.id)))

    def holders(self, device: Device) -> list[Holder]:
        by_port = self.holders_by_port
        return sorted({holder for port in device.ports for holder in by_port.get(port, ())})

    def temperature(self, device: Device) -> float | None:
        """The hottest sensor of the device's card."""
        readings = self.readings.get(device.card, CardReadings()).readings
        return max((r.value for r in readings if r.quantity is Quantity.TEMPERATURE), default=None)

    def find_card(self, name: str) -> str:
        """The ID of the card, present or not, that an address, device ID or serial names."""
        terms = {card: [card, card.partition(":")[2]] for card in self.state.cordons}
        for known in self.state.known.values():
            terms[known.id] = [known.id, known.id.partition(":")[2], known.serial or ""]
        for card in self.inventory.values():
            names = [
                card.id,
                *(part.name for part in card.parts),
                *(p.pci.address for p in card.ports if p.pci),
            ]
            terms[card.id] = [
                *names,
                *(name.partition(":")[2] for name in names),
                card.serial or "",
            ]
        found = [card for card in terms if matches(name.removeprefix("/dev/"), terms[card])]
        if len(found) == 1:
            return found[0]
        problem = "names more than one card" if found else "is not a card of this node"
        raise ConfigError(
            f"{quoted(name)} {problem}; choose from: {', '.join(found or terms) or 'none'}"
        )


def stored_ledger(config: Config) -> Ledger:
    """Starts from the daemon's holds, which know of pods that the kubelet does not mention."""
    try:
        holds = HoldStore(config.state_dir).load() if config.state_dir else set()
    except StateError:
        holds = set()
    ledger = Ledger(time.monotonic, cdi=config.uses_cdi, holds=holds)
    if config.api is Api.DRA:  # under the other API nothing would ever remove a record
        ledger.include_claims(partial(recorded_devices, config.kubelet_dir))
    return ledger


def require_sysfs(config: Config) -> None:
    if not os.path.isdir(config.sysfs_root):
        raise ConfigError(f"sysfs-root: {config.sysfs_root} is not a folder, or is out of reach")


async def find_candidates(discovery: Discovery) -> list[candidates.Candidate]:
    """The PCI functions that look like FPGAs. Only a tree that no kernel made can hang this."""
    found = await patiently(partial(candidates.search, discovery), _SEARCH_PATIENCE)
    if found is None:
        raise ConfigError("reading the IDs of the PCI functions does not return")
    return found


def idle_patterns(node: Survey, policy: Policy, found: list[candidates.Candidate]) -> list[str]:
    """The patterns that name neither a device nor a function that has yet to become one."""
    terms = [term for candidate in found for term in candidate.terms]
    return [p for p in unmatched_patterns(node.inventory, policy) if not matches(p, terms)]


async def _read_cards(config: Config) -> Inventory:
    inventory = dict((await scan(config.discovery, config.policy)).inventory)
    for card in [*inventory.values()]:
        if any(port.fault for port in card.ports):
            inventory[card.id] = await patiently(partial(notice_stuck_ports, card)) or card
    return inventory


async def survey(config: Config) -> Survey:
    require_sysfs(config)
    inventory = await _read_cards(config)
    state = CardStore(config.state_dir).load() if config.state_dir else CardState()
    ledger, problem = stored_ledger(config), None
    if config.pod_resources is None:
        problem = "pod-resources-socket is off"
    else:
        api = PodResources(config.pod_resources)
        try:
            ledger.answered(await api.ask())
        except PodResourcesError as error:
            problem = str(error)
        await api.close()
    ledger.pin(inventory)
    enforced = config.pod_resources is not None and os.path.exists(config.pod_resources)
    restrictions = Restrictions(
        holds=ledger.holds if enforced else frozenset(), cordons=state.cordons
    )
    with closing(Sensors(patience=2.0)) as sensors:
        readings = await sensors.read(inventory.values())
    return Survey(
        inventory=inventory,
        offer=make_offer(inventory, config.policy, restrictions),
        readings=readings,
        state=state,
        ledger=ledger,
        holders_by_port=ledger.holders_by_port(inventory),
        pod_resources_problem=problem,
    )
