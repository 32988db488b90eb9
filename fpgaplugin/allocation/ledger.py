"""Who holds what: the kubelet's answers plus our own grants and prepared claims.

The kubelet answers empty for a moment after it restarts, drops a force-deleted pod that still runs,
and omits init containers. So a hold ends only after ten seconds of good answers without it, and an
error frees nothing.
"""

from collections.abc import Callable, Iterable, Iterator

from attrs import define, evolve, frozen

from fpgaplugin.allocation.grant import Grant
from fpgaplugin.cache import Hold, Inventory
from fpgaplugin.cache.naming import CLAIMED
from fpgaplugin.cache.offer import ports_by_name

RELEASE_AFTER = 10.0


@frozen(order=True)
class Holder:
    namespace: str
    pod: str
    container: str

    def __str__(self) -> str:
        return f"{self.namespace}/{self.pod}/{self.container}"


#: The containers that have each (resource, device ID).
Answer = dict[tuple[str, str], set[Holder]]


@define
class Entry:
    hold: Hold
    #: Empty until the kubelet has named them.
    holders: frozenset[Holder] = frozenset()
    absent_since: float | None = None

    @property
    def who(self) -> str:
        return ", ".join(map(str, sorted(self.holders))) or "a pod that the kubelet does not name"


class Ledger:
    """With ``cdi``, grants follow their ports; without, the kubelet replays their nodes' paths."""

    def __init__(
        self, clock: Callable[[], float], *, cdi: bool, holds: Iterable[Hold] = ()
    ) -> None:
        self._clock = clock
        self._cdi = cdi
        self._entries = {(hold.resource, hold.device_id): Entry(hold) for hold in holds}
        self._claimed: Callable[[], Iterable[str]] = tuple

    def include_claims(self, devices: Callable[[], Iterable[str]]) -> None:
        """Hold the devices of prepared claims, by name, whether or not the kubelet names them."""
        self._claimed = devices
        for name in devices():
            self._entries.setdefault((CLAIMED, name), Entry(Hold(resource=CLAIMED, device_id=name)))

    @property
    def holds(self) -> frozenset[Hold]:
        """Other plugins' devices are among them, as any could prove to be a card that is late."""
        return frozenset(entry.hold for entry in self._entries.values())

    @property
    def releasing(self) -> bool:
        """Whether a hold on one of our devices has yet to be confirmed or to run out."""
        claimed = self._claims()
        return any(
            entry.hold.ports and (entry.absent_since is not None or not entry.holders)
            for key, entry in self._entries.items()
            if key not in claimed
        )

    def granted(self, resource: str, grant: Grant) -> None:
        for device in grant.devices:
            nodes = () if self._cdi else (node.name for node in device.nodes if not node.shared)
            hold = Hold(
                resource=resource,
                device_id=device.id,
                ports=frozenset(device.ports),
                nodes=frozenset(nodes),
            )
            self._entries[resource, device.id] = Entry(hold)

    def answered(self, answer: Answer) -> None:
        now, answer = self._clock(), self._claims() | answer
        for key, holders in answer.items():
            known = self._entries.get(key)
            hold = known.hold if known else Hold(resource=key[0], device_id=key[1])
            self._entries[key] = Entry(hold, frozenset(holders))
        for key in self._entries.keys() - answer.keys():
            entry = self._entries[key]
            if entry.absent_since is None:
                entry.absent_since = now
            elif now - entry.absent_since >= RELEASE_AFTER:
                del self._entries[key]

    def failed(self) -> None:
        for entry in self._entries.values():
            entry.absent_since = None

    def pin(self, inventory: Inventory) -> None:
        """Tie each hold that we did not grant to the ports that its ID names on first sight."""
        loose = [entry for entry in self._entries.values() if not entry.hold.ports]
        named = ports_by_name(inventory) if loose else {}
        for entry in loose:
            if keys := named.get(entry.hold.device_id):
                ports = [p for card in inventory.values() for p in card.ports if p.key in keys]
                if any(port.fault and port.index is None for port in ports):
                    continue  # its key is a stand-in until it can tell its number
                nodes = {node.name for port in ports for node in port.nodes if not node.shared}
                entry.hold = evolve(
                    entry.hold, ports=keys, nodes=frozenset(() if self._cdi else nodes)
                )

    def on_ports(self, inventory: Inventory, keys: Iterable[str]) -> Iterator[Entry]:
        """The holds whose containers may have one of these ports open, or get it on a restart."""
        wanted, named = set(keys), ports_by_name(inventory)
        ports = (p for card in inventory.values() for p in card.ports if p.key in wanted)
        nodes = {node.name for port in ports for node in port.nodes}
        for entry in self._entries.values():
            hold = entry.hold
            if wanted & (hold.ports | named.get(hold.device_id, frozenset())) or nodes & hold.nodes:
                yield entry

    def disturbed(self, inventory: Inventory, keys: set[str]) -> Iterator[Entry]:
        """The holds that programming these ports would harm."""
        for entry in self.on_ports(inventory, keys):
            hold = entry.hold
            # A CDI grant stays with its ports when its ID passes to another card.
            if hold.nodes or not hold.ports or hold.ports & keys:
                yield entry

    def holders_by_port(self, inventory: Inventory) -> dict[str, set[Holder]]:
        """The containers that have each port, by its key."""
        named = ports_by_name(inventory) if self._entries else {}
        found: dict[str, set[Holder]] = {}
        for entry in self._entries.values():
            hold = entry.hold
            follows = hold.ports and not hold.nodes
            for key in hold.ports if follows else named.get(hold.device_id, ()):
                found.setdefault(key, set()).update(entry.holders)
        return found

    def _claims(self) -> Answer:
        return {(CLAIMED, name): set() for name in self._claimed()}
