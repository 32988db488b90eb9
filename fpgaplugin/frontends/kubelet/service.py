"""The DevicePlugin gRPC service of one resource."""

import logging
import time
from collections.abc import AsyncIterator, Callable, Mapping

import grpc
from attrs import frozen

from fpgaplugin.cache import Device
from fpgaplugin.frontends.kubelet.allocator import Allocator
from fpgaplugin.frontends.kubelet.counters import Counters
from fpgaplugin.node.grant import AllocationError
from fpgaplugin.tasks import Latest
from fpgaplugin.wire import device_plugin_pb2 as api
from fpgaplugin.wire import rpc

log = logging.getLogger(__name__)

SERVICE = api.DESCRIPTOR.services_by_name["DevicePlugin"]


@frozen
class Listing:
    """What the kubelet is to be told of a resource."""

    devices: api.DeviceList
    #: By ``time.monotonic``.
    caused_at: float
    #: Raised to have the same list sent again.
    repeats: int = 0


def _encode(device: Device) -> bytes:
    listed = api.DeviceList.Device(
        id=device.id, health="Healthy" if device.healthy else "Unhealthy"
    )
    if device.pci and device.pci.numa_node is not None:
        listed.affinity.nodes.add(id=device.pci.numa_node)
    return api.DeviceList(devices=[listed]).SerializeToString()


class Encoder:
    """Makes the lists of one resource.

    Encoded messages can be joined as bytes, which is far quicker than building a long list anew.
    """

    def __init__(self) -> None:
        self._devices: Mapping[str, Device] = {}
        self._encoded: dict[str, bytes] = {}

    def encode(self, devices: Mapping[str, Device]) -> api.DeviceList:
        before, self._devices = self._devices, devices
        changed = {id_: _encode(d) for id_, d in devices.items() if d is not before.get(id_)}
        self._encoded |= changed
        if len(self._encoded) > len(devices):
            for id_ in before.keys() - devices.keys():
                del self._encoded[id_]
        return api.DeviceList.FromString(b"".join(map(self._encoded.__getitem__, sorted(devices))))


class Service:
    """Lives as long as one gRPC server. ``on_stream`` is called when a stream opens or ends."""

    def __init__(
        self,
        resource: str,
        listing: Listing,
        allocator: Allocator,
        counters: Counters,
        on_stream: Callable[[], None],
    ) -> None:
        self._resource = resource
        self._allocator = allocator
        self._counters = counters
        self._on_stream = on_stream
        self._listing = Latest(listing)
        self._closing = False
        #: Streams are numbered from 1 as they open. These are open now.
        self.streams: set[int] = set()
        self.streams_opened = 0

    def handler(self) -> grpc.GenericRpcHandler:
        return rpc.handler(
            SERVICE,
            GetDevicePluginOptions=self._options,
            ListAndWatch=self._list_and_watch,
            GetPreferredAllocation=self._prefer,
            Allocate=self._allocate,
            PreStartContainer=self._pre_start,
        )

    def update(self, listing: Listing) -> None:
        self._listing.set(listing)

    def end_streams(self) -> None:
        """Have each stream send the latest list, if it has not yet, and return."""
        self._closing = True
        self._listing.set(self._listing.value)

    async def _options(self, request: api.Nothing, context: rpc.Context) -> api.Options:
        return self._allocator.options

    async def _list_and_watch(
        self, request: api.Nothing, context: rpc.Context
    ) -> AsyncIterator[api.DeviceList]:
        self.streams_opened = number = self.streams_opened + 1
        self.streams.add(number)
        self._on_stream()
        # gRPC abandons this generator at a `yield` if the peer goes, so `finally` would run late.
        context.add_done_callback(lambda _: self._stream_ended(number))  # type: ignore[arg-type]
        sent: Listing | None = None
        async for listing in self._listing.follow():
            changed = sent is None or listing.devices != sent.devices
            if sent and changed:
                self._counters.latency.observe(time.monotonic() - listing.caused_at)
            if changed or (sent and listing.repeats != sent.repeats):
                sent = listing
                yield listing.devices
            if self._closing and listing is self._listing.value:
                return

    def _stream_ended(self, number: int) -> None:
        self.streams.discard(number)
        self._on_stream()

    async def _prefer(
        self, request: api.PreferenceQuestions, context: rpc.Context
    ) -> api.Preferences:
        answers = [self._allocator.prefer(self._resource, q) for q in request.containers]
        return api.Preferences(containers=answers)

    async def _allocate(self, request: api.Demands, context: rpc.Context) -> api.Grants:
        try:
            grants = self._allocator.allocate(self._resource, request)
        except AllocationError as error:
            self._counters.allocations.labels("failure").inc()
            log.warning("%s", error)
            await context.abort(grpc.StatusCode.FAILED_PRECONDITION, str(error))
        self._counters.allocations.labels("success").inc()
        return grants

    async def _pre_start(self, request: api.DeviceIds, context: rpc.Context) -> api.Nothing:
        try:
            if self._allocator.pre_start:
                await self._allocator.pre_start(self._resource, list(request.ids))
        except AllocationError as error:
            log.warning("%s", error)
            await context.abort(grpc.StatusCode.FAILED_PRECONDITION, str(error))
        return api.Nothing()
