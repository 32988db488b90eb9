"""The DRA front end: its sockets, its slices and its claims, all following one cache."""

import os
from collections.abc import Iterator

from prometheus_client import CollectorRegistry

from fpgaplugin.allocation.cdi import CdiSpecs
from fpgaplugin.allocation.holds import Holds
from fpgaplugin.bitstreams import Programmer
from fpgaplugin.cache import Device, DeviceCache
from fpgaplugin.cache.naming import CLAIMED, claimed_name
from fpgaplugin.cache.offer import ports_by_name
from fpgaplugin.config import Config, ConfigError
from fpgaplugin.frontends.dra.attributes import describe
from fpgaplugin.frontends.dra.counters import Counters
from fpgaplugin.frontends.dra.endpoint import Endpoint
from fpgaplugin.frontends.dra.functions import Functions
from fpgaplugin.frontends.dra.prepared import PreparedClaims, devices_in_use, driver_folder
from fpgaplugin.frontends.dra.preparer import Preparer
from fpgaplugin.frontends.dra.service import Registration, Service
from fpgaplugin.frontends.dra.slices import Slices
from fpgaplugin.frontends.dra.specs import ClaimSpec
from fpgaplugin.frontends.dra.sweeper import Sweeper
from fpgaplugin.kube.api import ApiClient
from fpgaplugin.tasks import background
from fpgaplugin.wire.rpc import SOCKET_PATH_LIMIT

_RETRY_INTERVAL = 1.0
# PluginSocket binds a name of this length first.
_DRAFT_LENGTH = len(".fpga-") + 12


class Driver:
    def __init__(
        self,
        *,
        config: Config,
        api: ApiClient,
        cache: DeviceCache,
        holds: Holds,
        cdi: CdiSpecs,
        programmer: Programmer | None,
        registry: CollectorRegistry,
    ) -> None:
        """Raises ConfigError."""
        if not (node := config.node_name):
            raise ConfigError("api: dra needs node-name, or the variable NODE_NAME")
        folder = driver_folder(config.kubelet_dir)
        if len(os.fsencode(folder.absolute())) + 1 + _DRAFT_LENGTH > SOCKET_PATH_LIMIT:
            raise ConfigError(
                f"plugin-dir: {folder} leaves no room for a socket, "
                f"whose path can be {SOCKET_PATH_LIMIT} bytes at most"
            )
        self._cache = cache
        self._cdi = cdi
        self._spec = ClaimSpec(config.cdi_dir)
        counters = Counters(registry)
        self._slices = Slices(api, node, counters)
        self._preparer = Preparer(
            node=node,
            api=api,
            cache=cache,
            holds=holds,
            cdi=cdi,
            spec=self._spec,
            store=PreparedClaims(folder, changed=self._sync),
            functions=Functions(cache, programmer),
        )
        holds.ledger.include_claims(lambda: devices_in_use(self._preparer.claims))
        counters.prepared.set_function(lambda: len(self._preparer.claims))
        self._sweeper = Sweeper(self._preparer, api, config.pod_resources)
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
        self._sync()
        async with background() as tasks:
            tasks.start("slices", self._slices.run())
            tasks.start("DRA socket", self._service.run())
            tasks.start("registration socket", self._register())
            tasks.start("claim spec", self._retry_spec())
            tasks.start("claim sweeper", self._sweeper.run())
            async for _ in self._cache.snapshots():
                self._sync()

    async def _register(self) -> None:
        """Serve first and register second: the kubelet dials the one as it finds the other."""
        async for serving in self._service.serving.follow():
            if serving:
                await self._registrar.run()

    async def _retry_spec(self) -> None:
        while True:
            await self._spec.failed.wait(_RETRY_INTERVAL if self._spec.problem else None)
            self._spec.sync(self._preparer.claims, self._cache.snapshot.inventory)

    def _sync(self) -> None:
        self._cdi.sync()  # first, since a spec that cannot be written withdraws every device
        inventory, policy = self._cache.snapshot.inventory, self._cache.policy
        self._spec.sync(self._preparer.claims, inventory)
        devices = sorted(self._offered(), key=lambda device: device.key)
        self._slices.offer([describe(device, inventory[device.card], policy) for device in devices])

    def _offered(self) -> Iterator[Device]:
        """The scheduler counts by name, so a port that a claim has under another is left out.

        The holds say the same, but only where there is a pod-resources API.
        """
        snapshot = self._cache.snapshot
        named = ports_by_name(snapshot.inventory) if self._preparer.claims else {}
        taken = {
            port: name
            for claim in self._preparer.claims
            for name in claim.exclusive
            for port in named.get(name, ())
        }
        for device in snapshot.offer.devices():
            name = claimed_name(device.key)
            if device.healthy and all(taken.get(port, name) == name for port in device.ports):
                yield device
