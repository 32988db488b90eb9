"""What has lately happened to each card. It is kept in memory, and the log has the rest."""

import time
from collections import deque

from fpgaplugin.cache.journal import device_changes
from fpgaplugin.node.service import NodeService

_LENGTH = 30
# Virtual functions come and go, under ever new addresses.
_CARD_LIMIT = 1024


class History:
    def __init__(self, node: NodeService) -> None:
        self._node = node
        #: Each happening is its time and a sentence.
        self.by_card: dict[str, deque[tuple[float, str]]] = {}

    async def follow_health(self) -> None:
        async for gone, changed in device_changes(self._node.cache):
            for device in gone:
                self._note(device.card, f"{device.id} is gone")
            for old, device in changed:
                if old is None or (old.fault, old.masked) != (device.fault, device.masked):
                    faults = "; ".join(str(f) for f in (device.fault, device.masked) if f)
                    health = f"cannot be used ({faults})" if faults else "is healthy"
                    self._note(device.card, f"{device.id} {health}")

    async def follow_holders(self) -> None:
        before: dict[tuple[int, str], list[str]] = {}
        async for leases in self._node.tenancy.current.follow():
            named = {(x.number, "/".join(h.pod_name)): x for x in leases for h in x.holders}
            for key in sorted(before.keys() - named.keys()):
                for card in before.pop(key):
                    self._note(card, f"released by {key[1]}")
            for key in sorted(named.keys() - before.keys()):
                cards, ports = self._node.cache.snapshot.inventory.values(), named[key].ports
                before[key] = [c.id for c in cards if any(port.key in ports for port in c.ports)]
                for card in before[key]:
                    self._note(card, f"held by {key[1]}")

    def _note(self, card: str, text: str) -> None:
        happenings = self.by_card.pop(card, None) or deque(maxlen=_LENGTH)
        happenings.append((time.time(), text))
        self.by_card[card] = happenings
        if len(self.by_card) > _CARD_LIMIT:
            del self.by_card[next(iter(self.by_card))]
