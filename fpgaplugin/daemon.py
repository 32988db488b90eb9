"""Wires the parts together. Any part that fails takes the whole daemon with it."""

import asyncio
import logging
from contextlib import AsyncExitStack
from http import HTTPStatus
from typing import TYPE_CHECKING, Protocol

from fpgaplugin import __version__, logs
from fpgaplugin.config import Api, Config, ConfigError
from fpgaplugin.config.live import LiveConfig
from fpgaplugin.control.server import serving_commands
from fpgaplugin.frontends.kubelet.allocator import Allocator
from fpgaplugin.frontends.kubelet.manager import Manager
from fpgaplugin.kube.api import ApiClient
from fpgaplugin.kube.node_mode import apply_node_mode, apply_node_mode_late, reads_node_mode
from fpgaplugin.kube.plugin_sockets import has_room
from fpgaplugin.kube.publisher import Publisher, require_node_name
from fpgaplugin.kube.witness import KubeletWitness
from fpgaplugin.metrics.counters import CacheCounters, new_registry
from fpgaplugin.metrics.http import Endpoint
from fpgaplugin.metrics.scrape import scrape
from fpgaplugin.node.evidence import Evidence
from fpgaplugin.node.lease import Scheduler
from fpgaplugin.node.service import NodeService
from fpgaplugin.state.lock import keeping
from fpgaplugin.tasks import Background, background
from fpgaplugin.wire.rpc import SOCKET_PATH_LIMIT

if TYPE_CHECKING:
    from fpgaplugin.bitstreams import OpenEngine

log = logging.getLogger(__name__)


class FrontEnd(Protocol):
    @property
    def ready(self) -> bool: ...

    def register_again(self) -> None: ...

    async def run(self) -> None: ...


def _wants_api(config: Config) -> bool:
    needs_it = config.publish or config.bitstream_dir or config.api is Api.DRA
    return bool(needs_it or config.kubeconfig or reads_node_mode(config))


def _require_settings(config: Config) -> None:
    if not has_room(config.plugin_dir):
        raise ConfigError(
            f"plugin-dir: {config.plugin_dir} leaves no room for a socket, "
            f"whose path can be {SOCKET_PATH_LIMIT} bytes at most"
        )
    require_node_name(config)
    if config.api is Api.DRA:
        from fpgaplugin.frontends.dra.driver import require_settings

        require_settings(config)


def _prepared_claims(config: Config) -> list[Evidence]:
    if config.api is not Api.DRA:  # nothing would ever remove their records
        return []
    from fpgaplugin.frontends.dra.prepared import recorded_claims

    return [claim.as_evidence() for claim in recorded_claims(config.kubelet_dir)]


class Daemon:
    """Features are imported where they are on, since memory is paid for on every node.

    ``open_engine`` programs the cards, in place of their own drivers.
    """

    def __init__(self, live: LiveConfig, open_engine: "OpenEngine | None" = None) -> None:
        _require_settings(live.value)
        self._live, self._open_engine = live, open_engine
        self._registry = new_registry()
        self._counters = CacheCounters(self._registry)
        self._api = ApiClient(live.value) if _wants_api(live.value) else None
        self._front_end: FrontEnd | None = None
        self._standing_by = False
        #: None until it is running.
        self.node: NodeService | None = None

    def refresh(self) -> None:
        """What SIGHUP does."""
        log.info("reloading the config, rescanning and registering again")
        self._live.reload()
        if self.node and self._front_end:
            self.node.cache.rescan()
            self._front_end.register_again()

    async def run(self) -> None:
        """Serve until cancelled."""
        async with AsyncExitStack() as stack:
            http = await stack.enter_async_context(background())
            await stack.enter_async_context(
                keeping(self._live.value.state_dir, lambda: self._stand_by(http))
            )
            mode_is_known = True
            if self._api:
                await stack.enter_async_context(self._api)
                mode_is_known = await apply_node_mode(self._api, self._live)
            config = self._live.value
            log.info("fpgaplugin %s: %s mode, %s naming", __version__, config.mode, config.naming)
            node = self._make_node()
            await stack.enter_async_context(node.running(_prepared_claims(config)))
            await stack.enter_async_context(serving_commands(node))
            tasks = await stack.enter_async_context(background())

            self.node, self._front_end = node, self._make_front_end(node)
            tasks.start("front end", self._front_end.run())
            tasks.start("diff counter", self._count_diffs(node))
            tasks.start("log settings", self._apply_log_settings())
            tasks.start("publisher", Publisher(node, self._api, self._registry).run())
            if self._api and not mode_is_known:
                tasks.start("node's mode", apply_node_mode_late(self._api, self._live))
            if not self._standing_by:
                http.start("metrics", self._serve_metrics())
            self._standing_by = False
            await asyncio.Future()

    def _stand_by(self, http: Background) -> None:
        self._standing_by = True
        http.start("metrics", self._serve_metrics())

    def _make_node(self) -> NodeService:
        config, witness = self._live.value, KubeletWitness.of(self._live.value)
        node = NodeService(
            self._live, serving=Scheduler.KUBELET, witness=witness, observer=self._counters
        )
        if config.bitstream_dir:
            from fpgaplugin.bitstreams import Programmer

            node.programmer = Programmer(
                config=self._live,
                cache=node.cache,
                registry=self._registry,
                open_engine=self._open_engine,
            )
        return node

    def _make_front_end(self, node: NodeService) -> FrontEnd:
        config, pre_start = self._live.value, None
        if config.api is Api.DRA:
            from fpgaplugin.frontends.dra.driver import Driver

            assert self._api
            return Driver(node, self._api, self._registry)
        if node.programmer:
            from fpgaplugin.frontends.kubelet.prestart import PreStart

            assert self._api
            pre_start = PreStart(node, self._api, self._registry)
        return Manager(config.plugin_dir, Allocator(node=node, pre_start=pre_start), self._registry)

    async def _count_diffs(self, node: NodeService) -> None:
        async for diff in node.cache.diffs():
            self._counters.diffed(diff)

    async def _apply_log_settings(self) -> None:
        applied = self._live.value
        async for config in self._live.follow():
            if (config.log_level, config.log_format) != (applied.log_level, applied.log_format):
                logs.configure(config.log_level, config.log_format)
            applied = config

    async def _serve_metrics(self) -> None:
        async def metrics() -> tuple[HTTPStatus, bytes]:
            return HTTPStatus.OK, await scrape(self._registry, self.node)

        async def healthz() -> tuple[HTTPStatus, bytes]:
            # To answer at all is proof enough: the loop turns, and no core task has died.
            return HTTPStatus.OK, b"ok\n"

        async def readyz() -> tuple[HTTPStatus, bytes]:
            # One that stands by is ready, or a rolling update that waits for it would never end.
            if self._standing_by or (self._front_end and self._front_end.ready):
                return HTTPStatus.OK, b"ok\n"
            return HTTPStatus.SERVICE_UNAVAILABLE, b"the devices are not offered yet\n"

        if address := self._live.value.metrics_address:
            routes = {"/metrics": metrics, "/healthz": healthz, "/readyz": readyz}
            await Endpoint(*address, routes).run()
