"""Wires the parts together. Any part that fails takes the whole daemon with it."""

import asyncio
import logging
import time
from contextlib import AsyncExitStack
from functools import partial
from http import HTTPStatus
from typing import Protocol

from prometheus_client import CollectorRegistry

from fpgaplugin import __version__, logs
from fpgaplugin.config import Api, Config, ConfigError, Publication
from fpgaplugin.config.live import LiveConfig
from fpgaplugin.control.server import serving_commands
from fpgaplugin.frontends.kubelet.allocator import Allocator
from fpgaplugin.frontends.kubelet.manager import Manager
from fpgaplugin.kube.api import ApiClient, has_access
from fpgaplugin.kube.node_mode import apply_node_mode, apply_node_mode_late, reads_node_mode
from fpgaplugin.kube.plugin_sockets import has_room
from fpgaplugin.kube.publisher import Publisher, require_node_name
from fpgaplugin.kube.witness import KubeletWitness
from fpgaplugin.metrics.counters import CacheCounters, new_registry
from fpgaplugin.metrics.http import Endpoint, Route
from fpgaplugin.metrics.usage import Ledger
from fpgaplugin.node.evidence import Evidence
from fpgaplugin.node.lease import Scheduler
from fpgaplugin.node.service import NodeService
from fpgaplugin.reporting.reporter import ROUTES, Reporter
from fpgaplugin.state.lock import keeping
from fpgaplugin.tasks import Background, background
from fpgaplugin.wire.rpc import SOCKET_PATH_LIMIT
from fpgaplugin.workshops import workshop_for

log = logging.getLogger(__name__)


class FrontEnd(Protocol):
    @property
    def ready(self) -> bool: ...

    def register_again(self) -> None: ...

    async def run(self) -> None: ...


def _wants_api(config: Config) -> bool:
    if config.api is Api.HOST:
        return False
    needs_it = config.publish or config.bitstream_dir or config.api is Api.DRA
    tells_pods = config.has_upkeep and has_access(config)
    return bool(
        needs_it
        or config.catalog_namespace
        or tells_pods
        or config.kubeconfig
        or reads_node_mode(config)
    )


def require_servable(config: Config) -> None:
    """Raises ConfigError for a config that the daemon could not start on."""
    if config.api is Api.HOST:
        if config.state_dir is None:
            raise ConfigError("api host needs state-dir, for its leases to outlast a restart")
        for key in ("publish", "catalog-namespace", "kubeconfig"):
            if getattr(config, key.replace("-", "_")):
                raise ConfigError(f"{key} is for Kubernetes, and api is host")
    elif not has_room(config.plugin_dir):
        raise ConfigError(
            f"plugin-dir: {config.plugin_dir} leaves no room for a socket, "
            f"whose path can be {SOCKET_PATH_LIMIT} bytes at most"
        )
    require_node_name(config)
    if config.has_upkeep and config.state_dir is None:
        raise ConfigError("clean and recover need state-dir, to know of each card after a restart")
    if config.has_upkeep and config.pod_resources is None and config.api is Api.DEVICE_PLUGIN:
        raise ConfigError("clean and recover need pod-resources-socket, to know who has each card")
    if config.api is Api.DRA:
        from fpgaplugin.frontends.dra.driver import require_settings

        require_settings(config)


def _prepared_claims(config: Config) -> list[Evidence]:
    if config.api is not Api.DRA:  # nothing would ever remove their records
        return []
    from fpgaplugin.frontends.dra.prepared import recorded_claims

    return [claim.as_evidence() for claim in recorded_claims(config.kubelet_dir)]


class Daemon:
    """Features are imported where they are on, since memory is paid for on every node."""

    def __init__(self, live: LiveConfig) -> None:
        self._live = live
        self._registry = new_registry()
        self._counters = CacheCounters(self._registry)
        self._ledger = Ledger(time.monotonic)
        self._api = ApiClient(live.value) if _wants_api(live.value) else None
        self._front_end: FrontEnd | None = None
        self._reporter: Reporter | None = None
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

            self._reach_tenants(node, tasks)
            self.node, self._front_end = node, self._make_front_end(node)
            tasks.start("front end", self._front_end.run())
            if config.api is Api.DRA:
                earlier = self._make_manager(node, CollectorRegistry())
                tasks.start("device plugin's pods", earlier.see_pods_out())
            tasks.start("diff counter", self._count_diffs(node))
            tasks.start("log settings", self._apply_log_settings())
            self._report(node, tasks)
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
        return NodeService(
            self._live,
            serving=Scheduler.HOST if self._live.value.api is Api.HOST else Scheduler.KUBELET,
            witness=KubeletWitness.of(self._live.value),
            observer=self._counters,
            workshop=workshop_for,
            registry=self._registry,
        )

    def _reach_tenants(self, node: NodeService, tasks: Background) -> None:
        config = self._live.value
        publishing = Publication.EVENTS in config.publish
        if self._api and (publishing or node.programmer or node.cleans):
            from fpgaplugin.kube.notices import Notices
            from fpgaplugin.kube.unheeded import Unheeded

            notices = Notices(self._api, config.node_name or "")
            node.tell = notices.post
            tasks.start("notices", notices.run())
            if publishing or (node.programmer and config.api is Api.DEVICE_PLUGIN):  # it reads pods
                tasks.start("annotations", Unheeded(self._api, node).run())

    def _report(self, node: NodeService, tasks: Background) -> None:
        config = self._live.value
        tasks.start("ledger", self._ledger.follow(node))
        self._reporter = Reporter(node, tasks)
        publisher = Publisher(node, self._api, self._registry)
        if config.catalog_namespace:
            from fpgaplugin.reporting.listing import Listing

            assert self._api
            listing = Listing(self._api, config, self._reporter.cataloguer)
            tasks.start("catalog's functions", listing.follow_store())
            publisher.add_catalog(listing)
        tasks.start("publisher", publisher.run())

    def _make_front_end(self, node: NodeService) -> FrontEnd:
        if self._live.value.api is Api.HOST:
            from fpgaplugin.frontends.host.reception import Reception

            return Reception(node)
        if self._live.value.api is Api.DRA:
            from fpgaplugin.frontends.dra.driver import Driver

            assert self._api
            return Driver(node, self._api, self._registry)
        return self._make_manager(node, self._registry)

    def _make_manager(self, node: NodeService, registry: CollectorRegistry) -> Manager:
        pre_start = None
        if node.programmer or node.cleans:
            from fpgaplugin.frontends.kubelet.prestart import PreStart

            pre_start = PreStart(node, self._api, registry)
        allocator = Allocator(node=node, pre_start=pre_start)
        return Manager(self._live.value.plugin_dir, allocator, registry)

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
            from fpgaplugin.metrics.scrape import scrape

            return HTTPStatus.OK, await scrape(self._registry, self._ledger, self.node)

        async def healthz() -> tuple[HTTPStatus, bytes]:
            # To answer at all is proof enough: the loop turns, and no core task has died.
            return HTTPStatus.OK, b"ok\n"

        async def readyz() -> tuple[HTTPStatus, bytes]:
            # One that stands by is ready, or a rolling update that waits for it would never end.
            if self._standing_by or (self._front_end and self._front_end.ready):
                return HTTPStatus.OK, b"ok\n"
            return HTTPStatus.SERVICE_UNAVAILABLE, b"the devices are not offered yet\n"

        async def report(route: str) -> tuple[HTTPStatus, bytes]:
            if self._reporter is None:
                return HTTPStatus.SERVICE_UNAVAILABLE, b"it is standing by for another instance\n"
            return HTTPStatus.OK, await self._reporter.answer(route)

        if address := self._live.value.metrics_address:
            routes: dict[str, Route] = {route: partial(report, route) for route in ROUTES}
            routes |= {"/metrics": metrics, "/healthz": healthz, "/readyz": readyz}
            await Endpoint(*address, routes).run()
