"""Runs whatever publishing is turned on. Each kind has its own task, so none delays another."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, aclosing
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge

from fpgaplugin.config import Config, ConfigError, Publication
from fpgaplugin.kube.api import ApiClient
from fpgaplugin.kube.courier import Courier, Errand, Pace
from fpgaplugin.kube.retry import Backoff
from fpgaplugin.node.service import NodeService
from fpgaplugin.routes import CATALOG_RENEWAL
from fpgaplugin.tasks import background

PACES = {
    # Reading the Node again is the only request at rest. It restores keys that someone removed.
    "node": Pace(settle=1, spacing=30, repeat=1800),
    "events": Pace(settle=1, spacing=30),
    "catalog": Pace(settle=0.5, spacing=5, repeat=CATALOG_RENEWAL, backoff=Backoff(longest=60)),
    # A scheduler decides by what is free, so it hears sooner.
    "scheduler": Pace(settle=0.1, spacing=1, backoff=Backoff(longest=60)),
}


def require_node_name(config: Config) -> None:
    for key in ("publish", "topo-sched-endpoint", "catalog-namespace"):
        if getattr(config, key.replace("-", "_")) and not config.node_name:
            raise ConfigError(f"{key} needs this node's name: set node-name or NODE_NAME")


class Publisher:
    def __init__(
        self, node: NodeService, api: ApiClient | None, registry: CollectorRegistry
    ) -> None:
        self._node, self._api, self._config, self._cache = node, api, node.config, node.cache
        self._couriers: dict[str, Courier[Any]] = {}
        self._attempts = Counter(
            "fpgaplugin_publications",
            "Attempts to bring the Node, its events, its catalog or the scheduler up to date.",
            ["target", "result"],
            registry=registry,
        )
        self._failing = Gauge(
            "fpgaplugin_publication_failing",
            "1 if the latest attempt to bring this target up to date failed.",
            ["target"],
            registry=registry,
        )

    def add_catalog(self, errand: Errand[Any]) -> None:
        """Call it before :meth:`run`."""
        self._add("catalog", "publishing the catalog", errand)

    async def run(self) -> None:
        """Returns at once if nothing is to be published."""
        async with AsyncExitStack() as stack:
            self._add_for_api_server()
            if url := self._config.value.topo_sched_endpoint:
                from fpgaplugin.kube.scheduler import Scheduler  # loads httpx

                scheduler = Scheduler(url, self._node)
                await stack.enter_async_context(aclosing(scheduler))
                self._add("scheduler", "telling the scheduler", scheduler)
            if self._couriers:
                tasks = await stack.enter_async_context(background())
                for target, courier in self._couriers.items():
                    tasks.start(f"publish: {target}", courier.run())
                tasks.start("publish: follow config", self._follow(self._config.follow()))
                tasks.start(
                    "publish: follow holds", self._follow(self._node.tenancy.holds.follow())
                )
                await self._follow(self._cache.snapshots())

    def _add_for_api_server(self) -> None:
        api, node, publish = self._api, self._config.value.node_name, self._config.value.publish
        if not (api and node):
            return
        if Publication.LABELS in publish or Publication.TOPOLOGY in publish:
            from fpgaplugin.kube.node_metadata import NodeMetadata

            metadata = NodeMetadata(api, node, self._config, self._cache)
            self._add("node", "updating the Node", metadata)
        if Publication.EVENTS in publish:
            from fpgaplugin.kube.events import Events

            events = Events(api, node, self._node)
            self._add("events", "sending events", events)

    def _add(self, target: str, what: str, errand: Errand[Any]) -> None:
        failing = self._failing.labels(target)
        successes, failures = (self._attempts.labels(target, r) for r in ("success", "failure"))

        def attempted(succeeded: bool) -> None:
            (successes if succeeded else failures).inc()
            failing.set(not succeeded)

        self._couriers[target] = Courier(what, errand, PACES[target], attempted)

    async def _follow(self, changes: AsyncIterator[object]) -> None:
        async for _ in changes:
            for courier in self._couriers.values():
                courier.nudge()
