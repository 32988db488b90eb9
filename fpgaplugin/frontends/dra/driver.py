"""The DRA front end: its sockets, its slices and its claims, all following one cache."""

import os

from prometheus_client import CollectorRegistry

from fpgaplugin.cache.naming import CLAIMED
from fpgaplugin.config import Config, ConfigError
from fpgaplugin.frontends.dra.attributes import describe
from fpgaplugin.frontends.dra.counters import Counters
from fpgaplugin.frontends.dra.endpoint import Endpoint
from fpgaplugin.frontends.dra.prepared import PreparedClaims, driver_folder
from fpgaplugin.frontends.dra.preparer import Preparer
from fpgaplugin.frontends.dra.prompts import keep_prompting
from fpgaplugin.frontends.dra.service import Registration, Service
from fpgaplugin.frontends.dra.slices import Slices
from fpgaplugin.frontends.dra.specs import ClaimSpec
from fpgaplugin.frontends.dra.sweeper import Sweeper
from fpgaplugin.kube.api import ApiClient
from fpgaplugin.node.service import NodeService
from fpgaplugin.tasks import background
from fpgaplugin.wire.rpc import SOCKET_PATH_LIMIT

_RETRY_INTERVAL = 1.0
# PluginSocket binds a name of this length first.
_DRAFT_LENGTH = len(".fpga-") + 12


def require_settings(config: Config) -> None:
    if not config.node_name:
        raise ConfigError("api: dra needs node-name, or the variable NODE_NAME")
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
        self._service = Endpoint(socket, Service(self._preparer, node, counters).handler())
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
        snapshot = self._node.snapshot()
        inventory, policy = snapshot.inventory, self._cache.policy
        healthy = (device for device in snapshot.offer.devices() if device.healthy)
        devices = sorted(healthy, key=lambda device: device.key)
        self._slices.offer([describe(device, inventory[device.card], policy) for device in devices])
