"""The one call by which a front end gets a function onto a workload's ports.

Each card has one thread at a time, which keeps the card until it has finished, even if its caller
has given up. So a retry waits for it and then sees what it did. A thread whose caller has gone
begins no further programming.
"""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Sequence
from functools import partial
from typing import TypeVar

from prometheus_client import CollectorRegistry, Counter, Histogram

from fpgaplugin.bitstreams.errors import ProgrammingError
from fpgaplugin.bitstreams.history import History
from fpgaplugin.bitstreams.loader import (
    UNPROGRAMMABLE,
    Loader,
    is_programmable,
    read_port,
    through_driver,
)
from fpgaplugin.bitstreams.permissions import Permissions, barred_to
from fpgaplugin.bitstreams.store import Index, Store
from fpgaplugin.cache import Card, DeviceCache, Mode, Port
from fpgaplugin.config import Config
from fpgaplugin.drivers.operations import OpenEngine
from fpgaplugin.state.records import texts
from fpgaplugin.tasks import Latest, all_of, call_from_thread, in_thread
from fpgaplugin.text import parse_id, quoted

log = logging.getLogger(__name__)

T = TypeVar("T")
#: Raises unless these ports of this card are still the workload's, and nobody else's.
Confirm = Callable[[Card, Sequence[Port]], Awaitable[None]]


async def _in_thread(work: Callable[[], T], finished: Callable[[], None]) -> T:
    """``finished`` is called on the loop once the work is over, even if its caller has gone."""
    loop = asyncio.get_running_loop()

    def run() -> T:
        try:
            return work()
        finally:
            call_from_thread(loop, finished)

    return await in_thread(run)


class Programmer:
    """Needs ``bitstream-dir``. Without ``open_engine`` it uses the cards' real driver."""

    def __init__(
        self,
        *,
        config: Latest[Config],
        cache: DeviceCache,
        registry: CollectorRegistry,
        open_engine: OpenEngine | None = None,
    ) -> None:
        settings = config.value
        assert settings.bitstream_dir
        if settings.state_dir is None:
            log.warning("with no state-dir, a restart forgets which bitstreams were rejected")
        self._config = config
        self._cache = cache
        self._store = Store(settings.bitstream_dir)
        self._history = History(settings.state_dir, settings.sysfs_root)
        open_engine = open_engine or through_driver(settings.dev_root)
        self._loader = Loader(settings.discovery, open_engine, self._history, self._count)
        self._turns: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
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
        *,
        namespace: str,
        confirm: Confirm | None = None,
    ) -> None:
        """Return once every port has the function, or raise ProgrammingError.

        ``function`` is a name or an ID, straight from the workload. With None nothing is
        programmed, but what is loaded must be allowed in ``namespace``. ``ports`` are keys, as in
        ``Device.ports``, of any number of cards.

        Only the caller knows who holds what. ``confirm`` is awaited with the card locked, just
        before a port is changed, and what it raises passes through. The caller sets the deadline:
        cancelling is safe at any moment.
        """
        await all_of(
            self._on_card(card, partial(self._ensure, function, namespace, card, its), confirm)
            for card, its in self._by_card(ports)
        )

    async def are_one(self, functions: Collection[str], card: Card) -> bool:
        """Whether these names and IDs all mean one image on this card. Raises ProgrammingError."""
        interface_id = card.region.interface_id if card.region else None

        def images() -> set[str]:
            index = self._store.index()
            return {index.find(name, interface_id).contents.payload_sha256 for name in functions}

        await self._turns[card.id].acquire()
        return len(await _in_thread(images, self._turns[card.id].release)) == 1

    def _by_card(self, keys: Collection[str]) -> list[tuple[Card, list[Port]]]:
        cards = self._cache.snapshot.inventory.values()
        found = [(card, [port for port in card.ports if port.key in keys]) for card in cards]
        if gone := set(keys) - {port.key for _, ports in found for port in ports}:
            raise ProgrammingError(f"port {min(gone)} has gone; recreate the workload")
        return [(card, ports) for card, ports in found if ports]

    async def _on_card(
        self,
        card: Card,
        work: Callable[[Callable[[Sequence[Port]], None]], None],
        confirm: Confirm | None,
    ) -> None:
        loop, waiting = asyncio.get_running_loop(), True

        async def still_wanted(ports: Sequence[Port]) -> None:
            if waiting and confirm:
                await confirm(card, ports)
            if not waiting:
                raise ProgrammingError("nobody is waiting for it any more")

        def ask(ports: Sequence[Port]) -> None:
            asyncio.run_coroutine_threadsafe(still_wanted(ports), loop).result()

        def finished() -> None:
            self._turns[card.id].release()
            self._cache.refresh(card.id)

        await self._turns[card.id].acquire()
        try:
            await _in_thread(partial(work, ask), finished)
        finally:
            waiting = False

    def _ensure(
        self,
        function: str | None,
        namespace: str,
        card: Card,
        ports: Sequence[Port],
        confirm: Callable[[Sequence[Port]], None],
    ) -> None:
        config = self._config.value
        barred = barred_to(namespace, config.functions)
        index = self._store.index() if barred or function is not None else Index()
        permissions = Permissions(namespace, barred, index)
        if not is_programmable(card):
            now = [read_port(card, port) for port in ports]
            if not self._will_do(card, now, function, permissions):
                raise ProgrammingError(
                    f"{quoted(function or '')} cannot be loaded on {card.id}: {UNPROGRAMMABLE}"
                )
            return
        with self._loader.lock(card, ports) as locked:
            if not self._will_do(card, locked.ports, function, permissions):
                assert function is not None
                image = index.find(function, locked.region.interface_id)
                permissions.check_image(image)
                lacking = self._loader.lacking(locked, image, shared_id=index.shares_its_id(image))
                if lacking and all(port.place for port in ports):
                    raise ProgrammingError(
                        f"{quoted(function)} cannot be loaded through {ports[0].name}, which is "
                        f"only one function of {card.id}; use a region"
                    )
                if lacking:
                    self._loader.load(locked, image, lacking, partial(confirm, lacking))
            if config.mode is Mode.REGION_DEVEL:  # the workload can load what it likes, unseen
                for port in ports:
                    self._history.forget(read_port(card, port))

    def _will_do(
        self, card: Card, ports: Sequence[Port], asked: str | None, permissions: Permissions
    ) -> bool:
        """Whether no image is needed: nothing was asked for, or an ID that the ports all have."""
        function_id = asked and parse_id(asked)
        if asked is not None and not (
            function_id and all(port.function_id == function_id for port in ports)
        ):
            return False
        for port in ports if permissions.barred else ():
            if port.opaque and port.function_id is None and is_programmable(card):
                permissions.check_unknown(port, card.region.interface_id if card.region else None)
            permissions.check_loaded(port, texts(self._history.loaded_on(port), "keys"))
        return True

    def _count(self, seconds: float, succeeded: bool) -> None:
        self._programmings.labels("success" if succeeded else "failure").inc()
        self._seconds.observe(seconds)
