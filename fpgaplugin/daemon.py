"""Wires the parts together. Any part that fails takes the whole daemon with it."""

import asyncio
import logging
from contextlib import AsyncExitStack, closing
from http import HTTPStatus
from typing import TYPE_CHECKING, Protocol

from fpgaplugin import __version__, logs
from fpgaplugin.allocation.cdi import CdiSpecs
from fpgaplugin.allocation.holds import Holds
from fpgaplugin.cache import Sensors
from fpgaplugin.cache.journal import keep_journal
from fpgaplugin.config import Api, Config, ConfigError
from fpgaplugin.config.live import LiveConfig
from fpgaplugin.frontends.kubelet.allocator import Allocator
from fpgaplugin.frontends.kubelet.manager import Manager
from fpgaplugin.frontends.kubelet.sockets import has_room
from fpgaplugin.kube.api import ApiClient
from fpgaplugin.kube.node_mode import apply_node_mode, apply_node_mode_late, reads_node_mode
from fpgaplugin.kube.publisher import Publisher
from fpgaplugin.metrics.counters import CacheCounters, new_registry
from fpgaplugin.metrics.http import Endpoint
from fpgaplugin.metrics.scrape import Scraper
from fpgaplugin.state.keeper import StateKeeper
from fpgaplugin.tasks import Background, background
from fpgaplugin.wire.rpc import SOCKET_PATH_LIMIT

if TYPE_CHECKING:
    from fpgaplugin.bitstreams import Programmer

log = logging.getLogger(__name__)


class FrontEnd(Protocol):
    @property
    def ready(self) -> bool: ...

    def register_again(self) -> None: ...

    async def run(self) -> None: ...


def _wants_api(config: Config) -> bool:
    needs_it = config.publish or config.bitstream_dir or config.api is Api.DRA
    return bool(needs_it or config.kubeconfig or reads_node_mode(config))


class Daemon:
    def __init__(self, live: LiveConfig) -> None:
        config = live.value
        if not has_room(config.plugin_dir):
            raise ConfigError(
                f"plugin-dir: {config.plugin_dir} leaves no room for a socket, "
                f"whose path can be {SOCKET_PATH_LIMIT} bytes at most"
            )
        self._live = live
        self._registry = new_registry()
        self._counters = CacheCounters(self._registry)
        self._cache = config.new_cache(self._counters)
        self._holds = Holds(
            self._cache, config.pod_resources, config.state_dir, cdi=config.uses_cdi
        )
        self._keeper = StateKeeper(config.state_dir, self._cache) if config.state_dir else None
        self._api = ApiClient(config) if _wants_api(config) else None
        self._publisher = Publisher(live, self._api, self._cache, self._holds, self._registry)
        self._front_end: FrontEnd | None = None

    def refresh(self) -> None:
        """What SIGHUP does."""
        log.info("reloading the config, rescanning and registering again")
        self._live.reload()
        self._cache.rescan()
        if self._front_end:
            self._front_end.register_again()

    async def run(self) -> None:
        """Serve until cancelled."""
        async with AsyncExitStack() as stack:
            mode_is_known = True
            if self._api:
                await stack.enter_async_context(self._api)
                mode_is_known = await apply_node_mode(self._api, self._live)
                self._cache.set_policy(self._live.value.policy)
            config = self._live.value
            log.info("fpgaplugin %s: %s mode, %s naming", __version__, config.mode, config.naming)
            await stack.enter_async_context(self._cache)
            sensors = stack.enter_context(closing(Sensors()))
            tasks = await stack.enter_async_context(background())

            await self._holds.catch_up()
            self._front_end = self._make_front_end(tasks)
            # First, so that it is also the first to hear of each change.
            tasks.start("front end", self._front_end.run())
            tasks.start("holds", self._holds.run())
            tasks.start("journal", keep_journal(self._cache))
            tasks.start("diff counter", self._count_diffs())
            tasks.start("config file", self._live.run())
            tasks.start("config changes", self._apply_config())
            tasks.start("publisher", self._publisher.run())
            if self._api and not mode_is_known:
                tasks.start("node's mode", apply_node_mode_late(self._api, self._live))
            if self._keeper:
                tasks.start("state folder", self._keeper.run())
            if config.metrics_address:
                tasks.start("metrics", self._serve_metrics(*config.metrics_address, sensors))
            await asyncio.Future()

    def _make_front_end(self, tasks: Background) -> FrontEnd:
        # Features are imported where they are on, since memory is paid for on every node.
        config, cache, holds = self._live.value, self._cache, self._holds
        cdi, programmer, pre_start = None, self._make_programmer(), None
        if config.uses_cdi:
            cdi = CdiSpecs(cache, config.cdi_dir, config.host_dev_root)
            tasks.start("CDI specs", cdi.run())
        if config.api is Api.DRA:
            from fpgaplugin.frontends.dra.driver import Driver

            assert self._api
            assert cdi
            return Driver(
                config=config,
                api=self._api,
                cache=cache,
                holds=holds,
                cdi=cdi,
                programmer=programmer,
                registry=self._registry,
            )
        if programmer:
            from fpgaplugin.frontends.kubelet.prestart import PreStart

            assert self._api
            pre_start = PreStart(
                config=self._live,
                cache=cache,
                holds=holds,
                api=self._api,
                programmer=programmer,
                registry=self._registry,
            )
        allocator = Allocator(
            config=self._live, cache=cache, holds=holds, cdi=cdi, pre_start=pre_start
        )
        return Manager(config.plugin_dir, allocator, self._registry)

    def _make_programmer(self) -> "Programmer | None":
        if self._live.value.bitstream_dir is None:
            return None
        from fpgaplugin.bitstreams import Programmer
        from fpgaplugin.sim.programming import engine_for

        return Programmer(
            config=self._live,
            cache=self._cache,
            registry=self._registry,
            open_engine=engine_for(self._live.value),
        )

    async def _count_diffs(self) -> None:
        async for diff in self._cache.diffs():
            self._counters.diffed(diff)

    async def _apply_config(self) -> None:
        applied = self._live.value
        async for config in self._live.follow():
            if (config.log_level, config.log_format) != (applied.log_level, applied.log_format):
                logs.configure(config.log_level, config.log_format)
            self._cache.set_policy(config.policy)
            self._cache.set_discovery(config.discovery)
            applied = config

    async def _serve_metrics(self, host: str, port: int, sensors: Sensors) -> None:
        scraper = Scraper(
            registry=self._registry,
            cache=self._cache,
            sensors=sensors,
            holds=self._holds,
            keeper=self._keeper,
            config_is_current=lambda: self._live.is_current,
        )

        async def metrics() -> tuple[HTTPStatus, bytes]:
            return HTTPStatus.OK, await scraper.scrape()

        async def healthz() -> tuple[HTTPStatus, bytes]:
            # To answer at all is proof enough: the loop turns, and no core task has died.
            return HTTPStatus.OK, b"ok\n"

        async def readyz() -> tuple[HTTPStatus, bytes]:
            if self._front_end and self._front_end.ready:
                return HTTPStatus.OK, b"ok\n"
            return HTTPStatus.SERVICE_UNAVAILABLE, b"the devices are not offered yet\n"

        routes = {"/metrics": metrics, "/healthz": healthz, "/readyz": readyz}
        await Endpoint(host, port, routes).run()
