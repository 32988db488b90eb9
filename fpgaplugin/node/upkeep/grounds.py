"""The node as upkeep sees it: who is on a card, how the card is, and how to work on it."""

import asyncio
import time
from collections.abc import Callable, Collection, Iterator

from attrs import frozen

from fpgaplugin.bitstreams.history import History
from fpgaplugin.bitstreams.programmer import Programmer
from fpgaplugin.cache import Card, DeviceCache, Fault, Reason
from fpgaplugin.cache.offer import cordon_on
from fpgaplugin.config import Api, Config
from fpgaplugin.config.cleaning import CleaningRule
from fpgaplugin.drivers.operations import OperationError
from fpgaplugin.drivers.workshop import Workshop
from fpgaplugin.hardware import Kind
from fpgaplugin.node.lease import Lease, Scheduler
from fpgaplugin.node.tenancy import Tenancy
from fpgaplugin.node.upkeep.tools import Tools
from fpgaplugin.tasks import Latest

#: In seconds, for a card to be well after a step, beyond the hold-down.
WELL_WITHIN = 30.0
#: For a failure to pass. A card can read as failed for a moment on its way out of a reset.
FAILED_FOR = 3.0
_LOOK_INTERVAL = 0.05


def slot_of(name: str) -> str:
    """Of a PCI address, or of a port's key."""
    return name.rpartition(".")[0] or name


def faults_of(card: Card, keys: Collection[str] | None = None) -> Iterator[Fault]:
    """What is wrong with the hardware: with all of it, or with what these ports need."""
    parts = [port for port in card.ports if keys is None or port.key in keys]
    region = card.region.fault if card.region and keys is None else None
    yield from filter(None, (card.fault, region, *(port.fault for port in parts)))


@frozen(kw_only=True)
class Grounds:
    config: Latest[Config]
    cache: DeviceCache
    tenancy: Tenancy
    serving: Scheduler | None
    workshop: Workshop
    programmer: Programmer | None
    #: Why any card may be cordoned, if that is so.
    cordon_doubt: Callable[[], str | None]

    def tools(self, rule: CleaningRule) -> Tools:
        config = self.config.value
        history = History(config.state_dir, config.sysfs_root)
        return Tools(rule=rule, host=config.host, workshop=self.workshop, history=history)

    def family(self, card: Card) -> list[Card]:
        """It and the cards that are other functions of the same FPGA."""
        slots, roots = set(map(slot_of, card.addresses)), {card.id, card.parent} - {None}
        return [
            other
            for other in self.cache.snapshot.inventory.values()
            if not roots.isdisjoint((other.id, other.parent))
            or not slots.isdisjoint(map(slot_of, other.addresses))
        ]

    def reach(self, card: Card) -> frozenset[str]:
        """The keys of all ports that go down with it, among them leased ones that have gone."""
        cards = card, *self.family(card)
        slots = {slot_of(address) for each in cards for address in each.addresses}
        leased = (key for lease in self.tenancy.leases for key in lease.ports)
        own = (port.key for each in cards for port in each.ports)
        return frozenset((*own, *(key for key in leased if slot_of(key) in slots)))

    def leases_on(self, keys: Collection[str]) -> list[Lease]:
        """Those with admin access are left out: they have accepted what is done to the card."""
        leases = self.tenancy.on_ports(keys)
        return [x for x in leases if not (x.watching or self.tenancy.leases.is_over(x))]

    def doubt(self) -> str | None:
        """Why the leases may not be all that there are."""
        hearing = self.tenancy.hearing
        is_needed = self.serving is Scheduler.KUBELET and self.config.value.api is Api.DEVICE_PLUGIN
        is_there = hearing.witness is not None and hearing.witness.is_expected
        if (is_needed or is_there) and not hearing.answering:
            return f"it is not known who holds it ({hearing.problem})"
        return None

    def set_aside(self, card: Card, keys: Collection[str]) -> str | None:
        """Why an operator may have other plans for these ports."""
        if self.cordon_doubt():
            return "it may be cordoned"
        if cordon := cordon_on(card, self.cache.restrictions.cordons):
            return f"it is {cordon}"
        for device in self.cache.snapshot.offer.devices():
            is_meant = device.card == card.id if not device.ports else set(device.ports) & set(keys)
            if is_meant and device.fault and device.fault.reason.is_by_operator:
                return f"{device.id} is {device.fault}"
        return None

    def trouble(self, card_id: str, keys: Collection[str]) -> Fault | None:
        """What keeps these ports from being used, by the last read of their card."""
        card = self.cache.snapshot.inventory.get(card_id)
        ports = [port for port in card.ports if port.key in keys] if card else []
        if card is None or len(ports) < len(keys):
            gone = Fault(Reason.MISSING, "it is not on the bus, or not all of it")
            return card.fault or gone if card else gone
        absent = (node.name for port in ports for node in port.nodes if not node.present)
        lacks = (Fault(Reason.NO_NODE, f"/dev/{name} does not exist") for name in absent)
        return next(faults_of(card, keys), None) or next(lacks, None)

    async def until_well(self, card_id: str, keys: Collection[str]) -> Card:
        deadline = time.monotonic() + WELL_WITHIN + self.config.value.hold_down
        await self.cache.reread([card_id])
        not_failed_at = time.monotonic()
        while trouble := self.trouble(card_id, keys):
            if trouble.reason.kind is not Kind.FAILED or trouble.reason is Reason.MISSING:
                not_failed_at = time.monotonic()
            if time.monotonic() > min(deadline, not_failed_at + FAILED_FOR):
                raise OperationError(f"afterwards it was not well ({trouble})")
            await asyncio.sleep(_LOOK_INTERVAL)
        return self.cache.snapshot.inventory[card_id]
