"""Keeps one resource served and registered, whatever the kubelet does.

- Serve first and register second: the kubelet calls back from inside Register.
- Register again whenever the stream that followed our registration ends. The kubelet never
  redials, and when an older instance leaves it hangs up on the newer one.
- Take the socket from an instance that has it when we start, but never take it back from one that
  is alive, or the two would fight.
- Stay, with an empty list, while a pod has the resource: the kubelet starts no container of a
  resource whose plugin has gone. An instance that has devices for it takes precedence.
"""

import logging
import time
from collections.abc import Callable, Mapping

from attrs import evolve

from fpgaplugin.cache import Device
from fpgaplugin.frontends.kubelet.allocator import Allocator
from fpgaplugin.frontends.kubelet.counters import Counters
from fpgaplugin.frontends.kubelet.registrar import Registrar, RegistrationError
from fpgaplugin.frontends.kubelet.service import Encoder, Listing, Service
from fpgaplugin.kube.plugin_sockets import socket_name
from fpgaplugin.tasks import Nudge
from fpgaplugin.wire.sockets import Fingerprint, PluginSocket

log = logging.getLogger(__name__)

_STREAM_DEADLINE = 10.0
# kubelet.sock appears a moment before it accepts, so the first retries are quick.
_FIRST_RETRY, _LAST_RETRY = 0.002, 5.0
# A kubelet that hangs up sooner than this is backed off from.
_STEADY_AFTER = 1.0
_RIVAL_CHECK_INTERVAL = 1.0
# The kubelet keeps the old stream open when a resource registers again, and to end one
# would have it withdraw the resource. So past this many, a SIGHUP no longer adds another.
_STREAM_LIMIT = 64


class PluginServer:
    def __init__(
        self,
        resource: str,
        registrar: Registrar,
        allocator: Allocator,
        counters: Counters,
        is_leased: Callable[[], bool],
    ) -> None:
        self._resource = resource
        self._encoder = Encoder()
        self._listing = Listing(self._encoder.encode({}), time.monotonic())
        self._allocator = allocator
        self._counters = counters
        self._registrar = registrar
        self._is_leased = is_leased
        self._socket = PluginSocket(registrar.folder / socket_name(registrar.folder, resource))
        self._wake = Nudge()
        self._service: Service | None = None
        self._has_served = False
        self._standing_by = False
        #: The number of the stream that our registration brought, or will bring, and its time.
        self._stream: int | None = None
        self._registered_at = 0.0
        self._registered_with: Fingerprint | None = None
        self._register_again = False
        self._retry = _FIRST_RETRY
        self._retry_at = 0.0
        self._problem: str | None = None

    @property
    def socket_name(self) -> str:
        return self._socket.path.name

    @property
    def ready(self) -> bool:
        """Whether the kubelet is following this resource, from us or from another instance."""
        return self._standing_by or self.is_followed

    @property
    def is_followed(self) -> bool:
        return bool(self._service and self._stream in self._service.streams)

    def update(self, devices: Mapping[str, Device], caused_at: float) -> None:
        """An empty list is sent like any other, and may then end :meth:`run`."""
        if not devices or not self._listing.devices.devices:
            self._wake()
        self._send(Listing(self._encoder.encode(devices), caused_at, self._listing.repeats))

    def repeat(self) -> None:
        self.check_leases()
        self._send(evolve(self._listing, repeats=self._listing.repeats + 1))

    def check_socket(self) -> None:
        self._wake()

    def check_leases(self) -> None:
        if not self._listing.devices.devices:
            self._wake()

    def register_again(self) -> None:
        if not (self.ready and self._service and len(self._service.streams) >= _STREAM_LIMIT):
            self._register_again = True
            self.check_kubelet()

    def check_kubelet(self) -> None:
        self._retry, self._retry_at = _FIRST_RETRY, 0.0
        self._wake()

    async def run(self) -> None:
        """Return once the resource has no devices and no pods, and the kubelet has been told."""
        try:
            # The outer loop is for a resource that comes back while its server is stopping.
            while self._is_needed():
                while self._is_needed():
                    await self._wake.wait(await self._tend())
                await self._stop()
        finally:
            if self._registrar.is_locked_out and self._socket.is_ours():
                self.update({}, time.monotonic())
            await self._stop()

    def _send(self, listing: Listing) -> None:
        self._listing = listing
        if self._service:
            self._service.update(listing)

    def _is_needed(self) -> bool:
        if self._listing.devices.devices:
            return True
        return self._is_leased() and not self._socket.has_live_rival()

    async def _tend(self) -> float | None:
        """Do whatever is needed now, and return when to look again."""
        if not self._socket.is_ours():
            if self._has_served and self._socket.has_live_rival():
                if not self._standing_by:
                    log.info("another instance serves %s; standing by", self._resource)
                self._standing_by = True
                return _RIVAL_CHECK_INTERVAL
            await self._stop()
        self._standing_by = False

        now = time.monotonic()
        again = self._register_again or self._registrar.kubelet not in (None, self._registered_with)
        if self._service and self._stream is not None and not again:
            if self._stream in self._service.streams:
                return None
            awaited = self._stream > self._service.streams_opened
            if awaited and now < self._registered_at + _STREAM_DEADLINE:
                return self._registered_at + _STREAM_DEADLINE - now
            self._stream = None
            if now > self._registered_at + _STEADY_AFTER:
                self._retry = _FIRST_RETRY
            self._back_off()
        if now >= self._retry_at:
            await self._attach()
        return max(0.0, self._retry_at - time.monotonic())

    async def _attach(self) -> None:
        self._register_again = False
        try:
            service = self._service or await self._start()
            await self._allocator.node.tenancy.hearing.catch_up()
            await self._register(service)
        except OSError as error:
            self._failed(f"cannot serve in {self._registrar.folder}: {error.strerror or error}")

    async def _start(self) -> Service:
        if self._socket.has_live_rival():
            self._registrar.use(self._socket.path)
        self._service = Service(
            self._resource, self._listing, self._allocator, self._counters, self._wake
        )
        await self._socket.serve(self._service.handler())
        self._has_served = True
        return self._service

    async def _register(self, service: Service) -> None:
        stream, self._registered_with = service.streams_opened + 1, self._registrar.kubelet
        if not service.streams:
            self._socket.remove_links()
        try:
            name = await self._registrar.register(self._resource, self._socket)
        except RegistrationError as error:
            self._counters.registrations.labels("failure").inc()
            if stream in service.streams:  # only the reply was lost
                self._stream, self._registered_at = stream, time.monotonic()
            elif not self.is_followed:
                self._failed(str(error))
        else:
            self._counters.registrations.labels("success").inc()
            self._stream, self._registered_at, self._problem = stream, time.monotonic(), None
            log.info("registered %s on %s", self._resource, name)

    def _failed(self, problem: str) -> None:
        # The quick first retries are routine, and a lasting problem is worth saying once.
        if problem != self._problem and self._retry > 0.1:
            self._problem = problem
            log.warning("%s is not registered yet: %s", self._resource, problem)
        self._stream = None
        self._back_off()

    def _back_off(self) -> None:
        self._retry_at = time.monotonic() + self._retry
        self._retry = min(self._retry * 2, _LAST_RETRY)

    async def _stop(self) -> None:
        if self._service:
            self._service.end_streams()
        await self._socket.stop()
        self._service = self._stream = None
