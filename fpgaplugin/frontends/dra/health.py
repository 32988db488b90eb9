"""The stream from which the kubelet puts a card's health into the status of the pod that has it.

It speaks of the hardware alone. A cordon or a lease keeps a card from the next pod, and takes
nothing from the one that has it.
"""

import time
from collections.abc import AsyncIterator, Callable, Collection

import grpc

from fpgaplugin.cache import Device, DeviceCache, Fault, Reason
from fpgaplugin.frontends.dra.prepared import PreparedClaim
from fpgaplugin.frontends.dra.specs import devices_by_name
from fpgaplugin.hardware import Kind
from fpgaplugin.node.cdi import is_fully_read
from fpgaplugin.tasks import Nudge
from fpgaplugin.text import printable
from fpgaplugin.wire import dra_health_pb2, dra_health_v1_pb2, rpc
from fpgaplugin.wire.dra_health_pb2 import Bulletin, Subscription

SERVICES = [
    version.DESCRIPTOR.services_by_name["DRAResourceHealth"]
    for version in (dra_health_v1_pb2, dra_health_pb2)
]
# The kubelet stops believing an entry after 30 s.
_REPEAT_AFTER = 10.0
_LONGEST_REASON = 1024
_GONE = Fault(Reason.MISSING, "it is not on this node now")
_UNREAD = Fault(Reason.UNVERIFIED, "a card has yet to answer, and it may be this one")


def ailment(device: Device | None, cache: DeviceCache) -> Fault | None:
    """What is wrong for the holder of a device from ``devices_by_name``, or of one not in it."""
    if device is None:
        return _GONE if is_fully_read(cache) else _UNREAD
    fault = device.fault
    if fault and fault.reason.kind is not Kind.WITHHELD and fault.reason is not Reason.PROGRAMMING:
        return fault
    return None


class HealthStream:
    def __init__(
        self, cache: DeviceCache, node: str, claims: Callable[[], Collection[PreparedClaim]]
    ) -> None:
        self._cache, self._node, self._claims = cache, node, claims
        self._listeners: set[Nudge] = set()

    def handlers(self) -> list[grpc.GenericRpcHandler]:
        return [rpc.handler(service, NodeWatchResources=self._watch) for service in SERVICES]

    def changed(self) -> None:
        for wake in self._listeners:
            wake()

    def hang_up(self) -> None:
        self.changed()
        self._listeners.clear()

    async def _watch(self, request: Subscription, _: rpc.Context) -> AsyncIterator[Bulletin]:
        wake = Nudge()
        self._listeners.add(wake)
        try:
            await self._cache.settle()
            while wake in self._listeners:
                yield Bulletin(entries=[self._entry(*each) for each in self._devices().items()])
                await wake.wait(_REPEAT_AFTER)
        finally:
            self._listeners.discard(wake)

    def _devices(self) -> dict[str, Device | None]:
        """A claim's device is among them even if its card has gone, or the mode has changed."""
        inventory, mode, claims = (
            self._cache.snapshot.inventory,
            self._cache.policy.mode,
            self._claims(),
        )
        named = {
            each: devices_by_name(inventory, each) for each in {mode, *(c.mode for c in claims)}
        }
        claimed = {
            each.device: named[claim.mode].get(each.device)
            for claim in claims
            for each in claim.assignments
        }
        return {**named[mode], **claimed}

    def _entry(self, name: str, device: Device | None) -> Bulletin.Entry:
        fault = ailment(device, self._cache)
        bad = Bulletin.UNKNOWN if fault is _UNREAD else Bulletin.UNHEALTHY
        return Bulletin.Entry(
            device=Bulletin.Device(pool=self._node, name=name),
            health=bad if fault else Bulletin.HEALTHY,
            unix_time=int(time.time()),
            why=printable(str(fault or ""))[:_LONGEST_REASON],
        )
