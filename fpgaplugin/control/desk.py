"""What a command can ask of the node."""

import os
from collections.abc import AsyncIterator, Collection, Mapping
from functools import partial
from typing import Any

from attrs import evolve

from fpgaplugin import __version__
from fpgaplugin.cache import Card, Inventory
from fpgaplugin.cache.offer import make_offer
from fpgaplugin.config import ConfigError
from fpgaplugin.config.cleaning import Level
from fpgaplugin.config.settings import fingerprint_of
from fpgaplugin.drivers import notice_stuck_ports
from fpgaplugin.drivers.operations import OperationError
from fpgaplugin.node.lease import Binding, Lease, Name, Scheduler
from fpgaplugin.node.service import NodeService
from fpgaplugin.node.status import Status
from fpgaplugin.state.cards import CardState, CardStore, Identity
from fpgaplugin.state.keeper import StateKeeper
from fpgaplugin.state.records import StateError

#: These change nothing, so the users of a host may ask them too.
LOOKING = ("hello", "status", "listing", "doctor", "watch")
_COMMANDS = (
    *LOOKING,
    "cordon",
    "uncordon",
    "forget",
    "obstacle",
    "release",
    "borrow",
    "clean",
    "recover",
)


class Refusal(Exception):
    """The command was understood, and cannot be carried out."""


def _lift(state: CardState, inventory: Inventory, card_id: str, store: CardStore) -> None:
    """Remove a card's cordons. One that also covers a card which was moved stays with that one."""
    keys, identity = state.cordons_on(card_id, inventory), state.identity_of(card_id, inventory)
    kept = set()
    for other in inventory.values():
        shared = [key for key in state.cordons_on(other.id, inventory) if key in keys]
        if shared and other.id != card_id and not Identity.of(other).meets(identity):
            store.cordon(other.id, state.cordons[shared[0]].reason, Identity.of(other))
            kept.add(other.id)
    for key in keys:
        if key not in kept:
            store.uncordon(key)


class Desk:
    """Attends to one client. Each public coroutine is a command, and returns plain values."""

    def __init__(self, node: NodeService) -> None:
        self._node = node
        self._borrowed: list[Lease] = []

    async def handle(self, command: str, arguments: Mapping[str, Any]) -> AsyncIterator[object]:
        if command == "watch":
            async for snapshot in self._node.snapshots():
                yield snapshot.offer
        elif command in _COMMANDS:
            yield await getattr(self, command)(**arguments)
        else:
            raise Refusal(f"the daemon, which is version {__version__}, cannot {command}")

    def close(self) -> None:
        """The client's process has ended, or has finished with the node."""
        if self._borrowed:
            self._node.tenancy.end(self._borrowed)

    async def hello(
        self, settings: Mapping[str, str], witness: bool = False, config: str | None = None
    ) -> list[str]:
        """Given the fingerprints of a command's settings, the keys of those that are not ours.

        With ``witness``, the command would ask the kubelet. ``config`` is a file that it refuses.
        """
        node = self._node
        ours = node.config.value, node.config.configured
        differing = [
            k for k, theirs in settings.items() if all(fingerprint_of(c, k) != theirs for c in ours)
        ]
        if witness and node.serving is Scheduler.KUBELET and node.tenancy.hearing.witness is None:
            differing.append("pod-resources-socket")
        if config and not (node.config.file and os.path.abspath(node.config.file) == config):
            differing.append("config")
        return differing

    async def status(self, readings: bool = True) -> Status:
        status = await self._look(readings=readings)
        if not status.unmatched_patterns:
            return status
        from fpgaplugin.diagnosis.unclaimed import find_candidates, idle_patterns

        found = await find_candidates(self._node.cache.discovery)
        return evolve(status, unmatched_patterns=tuple(idle_patterns(status, found)))

    async def listing(self) -> object:
        from fpgaplugin.control.listing import listing

        return listing(await self.status())

    async def doctor(self, surroundings: bool) -> object:
        from fpgaplugin.diagnosis.cards import examine_cards
        from fpgaplugin.diagnosis.surroundings import examine_surroundings

        status, config = await self._look(readings=True), self._node.config.value
        findings = await examine_cards(status, config)
        if programmer := self._node.programmer:
            from fpgaplugin.diagnosis.findings import NODE
            from fpgaplugin.diagnosis.functions import examine_functions

            findings += await examine_functions(status, config, programmer.store)
            findings.sort(key=lambda finding: (finding.subject == NODE, finding.subject))
        return findings + (await examine_surroundings(status, config) if surroundings else [])

    async def cordon(self, card: str, reason: str) -> str:
        """Return the card's ID, once no more of its devices can be granted."""
        keeper, status, card_id = await self._open(card)
        cordons = status.state.cordons
        identity = status.state.identity_of(card_id, status.inventory)
        earlier = cordons.get(card_id)

        def cordon(store: CardStore) -> None:
            # The record under this ID may be that of the card which used to be in this slot.
            if earlier and (serial := earlier.identity.serial) and serial != identity.serial:
                store.cordon(serial, earlier.reason, Identity((), serial))
            store.cordon(card_id, reason, identity)

        if reason or not any(each.identity.covers(identity) for each in cordons.values()):
            if not reason and earlier and earlier.identity.serial in (None, identity.serial):
                reason = earlier.reason
            try:
                await keeper.change(cordon)
            except StateError as error:
                raise Refusal(f"the cordon of {card_id} was NOT stored: {error}") from None
        return card_id

    async def uncordon(self, card: str) -> str:
        keeper, status, card_id = await self._open(card)
        if status.state.doubt:
            raise Refusal(f"cannot tell whether {card_id} is cordoned: {status.state.doubt}")
        was = status.state.cordons_on(card_id, status.inventory)
        await keeper.change(partial(_lift, status.state, status.inventory, card_id))
        parent = status.inventory[card_id].parent if card_id in status.inventory else None
        if parent and status.state.cordons_on(parent, status.inventory):
            return f"{card_id} stays out of service with its card, {parent}, which is cordoned"
        return f"{card_id} is uncordoned" if was else f"{card_id} was not cordoned"

    async def forget(self, card: str) -> str:
        keeper, status, card_id = await self._open(card)
        if card_id in status.inventory:
            raise Refusal(f"{card_id} is present; only a missing card can be forgotten")
        identity = status.state.identity_of(card_id, status.inventory)

        def forget(store: CardStore) -> None:
            for known in status.state.missing(status.inventory):
                if known.identity.meets(identity):
                    store.forget(known.id)
            _lift(status.state, status.inventory, card_id, store)

        await keeper.change(forget)
        return f"{card_id} is forgotten"

    async def obstacle(self, card: str) -> str:
        """Why a card is not drained yet; empty once it is. Raises Refusal if waiting is no use."""
        status = await self._look()
        card_id, hearing = status.find_card(card), self._node.tenancy.hearing
        if status.is_for_kubelet(self._node.config.value.api):
            if hearing.witness is None or not hearing.witness.is_expected:
                raise Refusal(f"cannot tell who holds {card_id}: {hearing.problem}")
            if not hearing.answering:
                return f"cannot tell who holds it: {hearing.problem}"
        if (found := status.inventory.get(card_id)) and found.is_unread:
            raise Refusal(
                f"cannot tell who holds {card_id}, since its ports cannot be listed ({found.fault})"
            )
        if self._node.lifecycle and self._node.lifecycle.is_at_work_on(card_id):
            return "it is being cleaned or recovered"
        leases = sorted(map(str, self._leases_on(status, card_id)))
        return f"held by {'; '.join(leases)}" if leases else ""

    async def release(self, card: str) -> list[str]:
        """End the leases on a card, and say what they were."""
        status, tenancy = await self._look(), self._node.tenancy
        card_id = status.find_card(card)
        leases = self._leases_on(status, card_id)
        for lease in leases:
            # It would only begin again, and in between another pod could get the card.
            if tenancy.leases.is_confirmed(lease) and (lease.ports or not lease.damaged):
                raise Refusal(f"{card_id} is still held by {lease}; end that first")
        tenancy.end(leases)
        if problem := await tenancy.save(leases):
            raise Refusal(f"the release of {card_id} will not outlast a restart: {problem}")
        ended = [f"{card_id} is released from {lease}" for lease in leases]
        return ended or [f"{card_id} has no lease"]

    async def borrow(self, port: str, keep: bool) -> bool:
        """Refuse if programming this port could harm a holder. With ``keep``, lease it."""
        from fpgaplugin.drivers.workshop import disturbed_ports

        tenancy = self._node.tenancy
        said = await tenancy.hearing.hear_out()
        await tenancy.end_departed()
        inventory = self._node.cache.snapshot.inventory
        found = [(card, p) for card in inventory.values() for p in card.ports if p.key == port]
        if not found:
            raise Refusal(f"port {port} has gone")
        card, its = found[0]
        # A machine with no kubelet has no pods, but one whose kubelet is silent may.
        if said.problem and tenancy.hearing.witness and tenancy.hearing.witness.is_expected:
            raise Refusal(f"cannot tell who holds {its.name}: {said.problem}")
        keys, own = disturbed_ports(inventory, card, [its]), {x.number for x in self._borrowed}
        for lease in tenancy.on_ports(keys):
            if lease.number not in own:
                direct = port in lease.ports or not lease.ports
                what = its.name if direct else f"a function of {card.id}"
                cure = f"run `fpgaplugin drain {card.id}` first"
                if lease.until:
                    cure += ", or `release` if you are sure that nothing uses it"
                raise Refusal(f"{what} is held by {lease}; {cure}")
        if keep and not self._borrowed:
            lease = Lease(
                name=Name("fpgaplugin", port),
                scheduler=Scheduler.COMMAND,
                ports=frozenset(keys),
                binding=Binding.CDI,
            )
            self._borrowed = tenancy.begin([lease])
        return keep

    async def clean(self, card: str, level: str) -> str:
        """Once begun, it is finished even if the client goes."""
        card_id, lifecycle = (await self._look()).find_card(card), await self._node.upkeep()
        await self._node.tenancy.hearing.hear_out()
        try:
            done = await lifecycle.clean(card_id, Level(level))
        except OperationError as error:
            raise Refusal(str(error)) from None
        return f"{card_id} is {Level(level).done}" + ("" if done == Level.RESET else f" ({done})")

    async def recover(self, card: str) -> str:
        card_id, lifecycle = (await self._look()).find_card(card), await self._node.upkeep()
        try:
            was_known = await lifecycle.retry(card_id)
        except OperationError as error:
            raise Refusal(str(error)) from None
        return f"{card_id} starts afresh" if was_known else f"nothing has been tried on {card_id}"

    async def _look(self, *, readings: bool = False) -> Status:
        node = self._node
        await node.cache.settle()
        await node.tenancy.hearing.ask(timeout=3)
        await node.tenancy.end_departed()
        status = await node.status(readings=readings)
        return status if node.serving else await self._with_stuck_ports(status)

    async def _with_stuck_ports(self, status: Status) -> Status:
        """A command has no time to find them as the daemon does, by waiting."""
        from fpgaplugin.diagnosis.patience import patiently

        inventory = dict(status.inventory)
        for card in status.inventory.values():
            if any(port.fault for port in card.ports):
                inventory[card.id] = await patiently(partial(notice_stuck_ports, card)) or card
        offer = make_offer(inventory, self._node.cache.policy, self._node.cache.restrictions)
        return evolve(status, inventory=inventory, offer=offer)

    async def _open(self, card: str) -> tuple[StateKeeper, Status, str]:
        keeper = self._node.cards
        if keeper is None:
            raise ConfigError("this needs --state-dir, set to the folder that the daemon uses")
        await self._node.cache.settle()
        await keeper.change()  # another process may just have written there
        status = await self._node.status()
        return keeper, status, status.find_card(card)

    def _leases_on(self, status: Status, card_id: str) -> Collection[Lease]:
        cards: list[Card] = [c for c in status.inventory.values() if card_id in (c.id, c.parent)]
        keys = {port.key for card in cards for port in card.ports}
        # A card that has left the bus has no ports, but its pods may still have them open.
        addresses = status.state.identity_of(card_id, status.inventory).addresses
        tenancy = self._node.tenancy
        keys.update(k for x in tenancy.leases for k in x.ports if k.startswith(addresses))
        return tenancy.on_ports(keys)
