"""The one call by which the node gets a function onto a workload's ports.

A thread keeps its card's lock until it has finished, even if its caller has given up. So a retry
waits for it and then sees what it did. A thread whose caller has gone programs nothing further.
"""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Sequence

from prometheus_client import CollectorRegistry, Counter, Histogram

from fpgaplugin.bitstreams.history import History
from fpgaplugin.bitstreams.loader import Loader, programming_of
from fpgaplugin.bitstreams.order import Fulfilment, News, Order
from fpgaplugin.bitstreams.reference import Reference
from fpgaplugin.bitstreams.store import Store
from fpgaplugin.cache import Card, DeviceCache, Port
from fpgaplugin.config import Config
from fpgaplugin.drivers.errand import Errand
from fpgaplugin.drivers.operations import OperationError
from fpgaplugin.drivers.workshop import Workshop
from fpgaplugin.tasks import Latest, all_of, call_from_thread, in_thread
from fpgaplugin.tenant import Tenant

#: Raises unless these ports of this card are still the workload's, and nobody else's.
Confirm = Callable[[Card, Sequence[Port]], Awaitable[None]]


class Programmer:
    """Needs ``bitstream-dir``."""

    def __init__(
        self,
        config: Latest[Config],
        cache: DeviceCache,
        workshop: Workshop,
        registry: CollectorRegistry | None,
    ) -> None:
        settings = config.value
        assert settings.bitstream_dir
        self._config, self._cache = config, cache
        self.store = Store(settings.bitstream_dir)
        history = History(settings.state_dir, settings.sysfs_root)
        self.loader = Loader(settings.host, workshop, history, self._count)
        self._programmings = Counter(
            "fpgaplugin_programmings",
            "Times that a port was given an image.",
            ["result"],
            registry=registry,
        )
        for result in ("success", "failure"):
            self._programmings.labels(result)
        self._seconds = Histogram(
            "fpgaplugin_programming_duration_seconds",
            "Time for a card to take or reject an image.",
            buckets=(0.1, 0.25, 0.5, 1, 2.5, 5, 10, 20, 30, 60),
            registry=registry,
        )

    async def ensure(
        self,
        function: str | None,
        ports: Collection[str],
        tenant: Tenant,
        *,
        confirm: Confirm | None = None,
        refusal: str | None = None,
    ) -> News:
        """Return once every port has the function, or raise OperationError.

        ``function`` comes straight from the workload. With None, what is loaded must be allowed in
        its namespace. ``ports`` are keys, as in ``Device.ports``, of any number of cards. With a
        ``refusal`` nothing is loaded, and that is the error if something would have to be.

        Only the caller knows who holds what. ``confirm`` is awaited with the card locked, just
        before a port is changed, and what it raises passes through. The caller sets the deadline:
        cancelling is safe at any moment.
        """
        wanted = None if function is None else Reference.parse(function)
        each = await all_of(
            self._on_card(card, its, wanted, tenant, confirm, refusal)
            for card, its in self._by_card(ports)
        )
        return [item for news in each for item in news]

    async def are_one(self, functions: Collection[str], card: Card) -> bool:
        """Whether these all mean one build on this card. Raises OperationError."""

        def builds() -> set[str]:
            platform = programming_of(card).read_platform(self._cache.discovery, card)
            index = self.store.index()
            return {index.find(Reference.parse(name), platform).sha256 for name in functions}

        return len(await in_thread(builds)) == 1

    async def has_builds_for(self, card: Card) -> bool:
        """Whether the store has any build of this card's family. Raises OperationError."""

        def look() -> bool:
            family = programming_of(card).read_platform(self._cache.discovery, card).family
            return any(
                b.header.platform.family == family for b in self.store.index().builds.values()
            )

        return await in_thread(look)

    def _by_card(self, keys: Collection[str]) -> list[tuple[Card, list[Port]]]:
        cards = self._cache.snapshot.inventory.values()
        found = [(card, [port for port in card.ports if port.key in keys]) for card in cards]
        if gone := set(keys) - {port.key for _, ports in found for port in ports}:
            raise OperationError(f"port {min(gone)} has gone; recreate the workload")
        return [(card, ports) for card, ports in found if ports]

    async def _on_card(
        self,
        card: Card,
        ports: Sequence[Port],
        wanted: Reference | None,
        tenant: Tenant,
        confirm: Confirm | None,
        refusal: str | None,
    ) -> News:
        loop, errand = asyncio.get_running_loop(), Errand()

        async def ask(changing: Sequence[Port]) -> None:
            if confirm:
                await confirm(card, changing)

        def work() -> News:
            order = Order(
                tenant=tenant,
                wanted=wanted,
                card=card,
                ports=ports,
                refusal=refusal,
                confirm=errand.on_loop(ask),
                waiting=errand.waiting,
            )
            try:
                return Fulfilment(order, self._config.value, self.store, self.loader).carry_out()
            finally:
                call_from_thread(loop, self._cache.refresh, card.id)

        return await errand.run(work)

    def _count(self, seconds: float, succeeded: bool) -> None:
        self._programmings.labels("success" if succeeded else "failure").inc()
        self._seconds.observe(seconds)
