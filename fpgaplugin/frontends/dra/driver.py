"""The DRA front end: its sockets, its slices and its claims, all following one cache."""

import os
from collections.abc import Iterator
from typing import TYPE_CHECKING

from prometheus_client import CollectorRegistry

from fpgaplugin.cache.naming import CLAIMED, claimed_name
from fpgaplugin.config import Config, ConfigError
from fpgaplugin.config.settings import Taints
from fpgaplugin.frontends.dra.attributes import describe
from fpgaplugin.frontends.dra.counters import Counters
from fpgaplugin.frontends.dra.endpoint import Endpoint
from fpgaplugin.frontends.dra.health import HealthStream
from fpgaplugin.frontends.dra.prepared import PreparedClaims, driver_folder
from fpgaplugin.frontends.dra.preparer import Preparer
from fpgaplugin.frontends.dra.prompts import keep_prompting
from fpgaplugin.frontends.dra.service import Registration, Service
from fpgaplugin.frontends.dra.slices import Slices
from fpgaplugin.frontends.dra.specs import ClaimSpec
from fpgaplugin.frontends.dra.sweeper import Sweeper
from fpgaplugin.frontends.dra.taints import tainted_devices, taints_for
from fpgaplugin.kube.api import ApiClient, Object
from fpgaplugin.node.service import NodeService
from fpgaplugin.tasks import background
from fpgaplugin.wire.rpc import SOCKET_PATH_LIMIT

if TYPE_CHECKING:
    from fpgaplugin.frontends.dra.claim_status import ClaimStatus

_RETRY_INTERVAL = 1.0
# PluginSocket binds a name of this length first.
_DRAFT_LENGTH = len(".fpga-") + 12


def require_settings(config: Config) -> None:
    if not config.node_name:
        raise ConfigError("api: dra needs node-name, or the variable NODE_NAME")
    if config.repair_namespaces and config.taints is Taints.NONE:
        raise ConfigError("repair-namespaces needs taints: no-schedule, or no claim finds the card")
    if config.pod_functions and not config.bitstream_dir:
        raise ConfigError("pod-functions needs bitstream-dir, from which to load them")
    folder = driver_folder(config.kubelet_dir)
    if len(os.fsencode(folder.absolute())) + 1 + _DRAFT_LENGTH > SOCKET_PATH_LIMIT:
        raise ConfigError(
            f"plugin-dir: {folder} leaves no room for a socket, "
            f"whose path can be {SOCKET_PATH_LIMIT} bytes at most"
        )


class Driver:
    def __init__(self, service: NodeService, api: ApiClient, registry: CollectorRegistry) -> None:
        config = service.config.value
        node, folder = config.node_name or "", driver_folder(config.kubelet_dir)
        self._node, self._cache = service, service.cache
        self._spec = ClaimSpec(config.cdi_dir, service.cache)
        counters = Counters(registry)
        self._slices = Slices(api, node, counters)
        store = PreparedClaims(folder, changed=self._sync)
        self._preparer = Preparer(service, api, self._spec, store)
        counters.prepared.set_function(lambda: len(self._preparer.claims))
        self._sweeper = Sweeper(self._preparer, service.tenancy.hearing)
        socket = folder / "dra.sock"
        self._status: ClaimStatus | None = None
        if config.claim_status:
            from fpgaplugin.frontends.dra import claim_status

            self._status = claim_status.ClaimStatus(service, api)
        ended = self._status.note if self._status else lambda *_: None
        self._health = HealthStream(service.cache, node, lambda: self._preparer.claims)
        self._service = Endpoint(
            socket,
            Service(self._preparer, node, counters, ended).handler(),
            *self._health.handlers(),
            hang_up=self._health.hang_up,
        )
        self._registration = Registration(socket, counters, accepted=self._slices.check)
        self._registrar = Endpoint(
            config.kubelet_dir / "plugins_registry" / f"{CLAIMED}.sock",
            self._registration.handler(),
        )

    @property
    def ready(self) -> bool:
        serving = self._service.serving.value and self._registrar.serving.value
        return serving and self._registration.registered and self._slices.published

    def register_again(self) -> None:
        self._registrar.renew()
        self._slices.check()

    async def run(self) -> None:
        async with background() as tasks:
            tasks.start("slices", self._publish())
            tasks.start("DRA socket", self._service.run())
            tasks.start("registration socket", self._register())
            tasks.start("claim spec", self._retry_spec())
            tasks.start("claim sweeper", self._sweeper.run())
            tasks.start("checkpoint prompts", keep_prompting(self._node))
            if self._status:
                tasks.start("claims' status", self._status.run())
            async for _ in self._node.snapshots():
                self._sync()

    async def _publish(self) -> None:
        """A card or a kubelet that is only slow to answer must not cost the node its slices."""
        await self._cache.settle()
        await self._node.tenancy.hearing.until_tried()
        self._sync()
        await self._slices.run()

    async def _register(self) -> None:
        """Serve first and register second: the kubelet dials the one as it finds the other."""
        async for serving in self._service.serving.follow():
            if serving:
                await self._registrar.run()

    async def _retry_spec(self) -> None:
        while True:
            await self._spec.failed.wait(_RETRY_INTERVAL if self._spec.problem else None)
            self._spec.sync(self._preparer.claims)

    def _sync(self) -> None:
        self._spec.sync(self._preparer.claims)
        self._slices.offer([*self._listed()])
        self._health.changed()
        if self._status:
            self._status.follow(self._preparer.claims)

    def _listed(self) -> Iterator[Object]:
        snapshot, policy = self._node.snapshot(), self._cache.policy
        setting = self._node.config.value.taints
        tainted = {} if setting is Taints.NONE else tainted_devices(snapshot, policy)
        for device in sorted(snapshot.offer.devices(), key=lambda device: device.key):
            card = snapshot.inventory[device.card]
            if device.fault is None:
                yield describe(device, card, policy)
            elif reason := tainted.get(claimed_name(device.key)):
                yield describe(device, card, policy) | {"taints": taints_for(reason, setting)}
