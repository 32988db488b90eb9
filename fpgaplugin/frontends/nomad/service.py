"""The gRPC services that the agent calls."""

import asyncio
import logging
import re
import time
from collections.abc import AsyncIterator, Callable

import grpc

from fpgaplugin import __version__
from fpgaplugin.config import ConfigError, Sources
from fpgaplugin.frontends.nomad import groups, options
from fpgaplugin.frontends.nomad.provider import Provider
from fpgaplugin.node.grant import AllocationError
from fpgaplugin.text import printable
from fpgaplugin.wire import nomad_base_pb2 as base
from fpgaplugin.wire import nomad_control_pb2 as control
from fpgaplugin.wire import nomad_device_pb2 as api
from fpgaplugin.wire import rpc

log = logging.getLogger(__name__)

BASE = base.DESCRIPTOR.services_by_name["BasePlugin"]
CONTROL = control.DESCRIPTOR.services_by_name["GRPCController"]
DEVICES = api.DESCRIPTOR.services_by_name["DevicePlugin"]

_DEFAULT_STATS_INTERVAL = 1.0


def semantic(version: str) -> str:
    """A version such as Python's 0.1.0.dev0 would keep the agent from starting."""
    return re.sub(r"^([0-9]+(?:\.[0-9]+)*)\.?(?=[a-z])", r"\1-", version)


def _check_file(sources: Sources) -> None:
    try:
        sources.load()
    except ConfigError as error:
        raise ConfigError(f"config_file: {error}") from None


class Service:
    def __init__(self, provider: Provider, stop: Callable[[], None]) -> None:
        self._provider = provider
        self._stop = stop

    def handlers(self) -> list[grpc.GenericRpcHandler]:
        return [
            rpc.handler(
                BASE, PluginInfo=self._info, ConfigSchema=self._schema, SetConfig=self._set_config
            ),
            rpc.handler(
                DEVICES, Fingerprint=self._fingerprint, Reserve=self._reserve, Stats=self._stats
            ),
            rpc.handler(CONTROL, Shutdown=self._shutdown),
        ]

    async def _info(self, request: base.Nothing, context: rpc.Context) -> base.Identity:
        return base.Identity(
            kind=base.Identity.DEVICE,
            api_versions=["v0.1.0"],
            version=semantic(__version__),
            name="fpga",
        )

    async def _schema(self, request: base.Nothing, context: rpc.Context) -> base.Schema:
        return options.schema()

    async def _set_config(self, request: base.Configuration, context: rpc.Context) -> base.Nothing:
        try:
            sources = options.read(request.options)
            # A bad file stops an agent that is starting. One that is running would answer a
            # refusal by giving up on us, and go on scheduling onto the devices it last heard of.
            if not request.HasField("client"):
                _check_file(sources)
            self._provider.configure(sources)
        except ConfigError as error:
            await context.abort(grpc.StatusCode.INVALID_ARGUMENT, printable(str(error)))
        return base.Nothing()

    async def _fingerprint(
        self, request: api.Nothing, context: rpc.Context
    ) -> AsyncIterator[api.Groups]:
        """Never ends or fails, or the agent would drop the plugin until it restarts."""
        sent = None
        async for snapshot in self._provider.snapshots():
            try:
                current = groups.fingerprint(snapshot.offer)
            except Exception:
                log.exception("offering no device, because they cannot be described")
                current = api.Groups()
            if current != sent:
                sent = current
                yield current

    async def _reserve(self, request: api.DeviceIds, context: rpc.Context) -> api.Reservation:
        try:
            return await self._provider.reserve(request.ids)
        except AllocationError as error:
            log.warning("%s", error)
            await context.abort(grpc.StatusCode.FAILED_PRECONDITION, printable(str(error)))

    async def _stats(self, request: api.Pace, context: rpc.Context) -> AsyncIterator[api.Report]:
        asked = request.interval.ToNanoseconds() / 1e9
        interval = asked if asked > 0 else _DEFAULT_STATS_INTERVAL
        while True:
            due = time.monotonic() + interval
            yield await self._provider.report()
            await asyncio.sleep(due - time.monotonic())

    async def _shutdown(self, request: control.Nothing, context: rpc.Context) -> control.Nothing:
        self._stop()
        return control.Nothing()
