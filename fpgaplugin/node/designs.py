"""Names what each port has loaded, from our own records and from the store."""

import asyncio
import time
from collections.abc import Collection, Mapping
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from attrs import evolve

from fpgaplugin.bitstreams.history import History
from fpgaplugin.bitstreams.reference import Design
from fpgaplugin.cache import CardReadings
from fpgaplugin.config import Config
from fpgaplugin.drivers.operations import OperationError
from fpgaplugin.hardware import Card, Port
from fpgaplugin.tasks import on_a_thread

if TYPE_CHECKING:
    from fpgaplugin.bitstreams.store import Store

# For a function that was loaded by somebody else, so that not every scrape lists the store.
_NAMES_LAST = 30.0


def _names_in(store: "Store") -> dict[str, str]:
    """By function ID, where the store's builds agree on one."""
    names: dict[str, set[str]] = {}
    with suppress(OperationError):
        for build in store.index().builds.values():
            if not build.header.generic_id:
                names.setdefault(build.header.function_id, set()).add(build.name)
    return {function_id: min(its) for function_id, its in names.items() if len(its) == 1}


class Designs:
    """A folder that hangs costs one thread, and the names and hashes that it would have given."""

    def __init__(self, config: Config, store: "Store | None", patience: float) -> None:
        self._history, self._store = History(config.state_dir, config.sysfs_root), store
        self._patience = patience
        self._recalling: Future[dict[str, Design]] | None = None
        self._naming: Future[dict[str, str]] | None = None
        self._named: tuple[float, frozenset[str]] = 0.0, frozenset()

    async def of(
        self, cards: Collection[Card], taken: Mapping[str, CardReadings]
    ) -> Mapping[str, Design]:
        """By port key."""
        ports = [p for card in cards for p in _with_functions(card.ports, taken[card.id].functions)]
        recorded = await self._recorded(ports)
        unknown = frozenset(
            port.function_id for port in ports if port.function_id and port.key not in recorded
        )
        names = await self._names(unknown) if unknown else {}
        return recorded | {
            port.key: Design(function_id=port.function_id, name=names.get(port.function_id))
            for port in ports
            if port.function_id and port.key not in recorded
        }

    async def _recorded(self, ports: Collection[Port]) -> dict[str, Design]:
        def recall() -> dict[str, Design]:
            with suppress(OperationError):
                return {key: each.design for key, each in self._history.loadings(ports).items()}
            return {}

        if self._recalling and not await self._ends(self._recalling):
            return {}
        recalling = self._recalling = on_a_thread(recall)
        return recalling.result() if await self._ends(recalling) else {}

    async def _names(self, function_ids: frozenset[str]) -> Mapping[str, str]:
        if self._store is None:
            return {}
        at, asked_for = self._named
        is_stale = time.monotonic() > at + _NAMES_LAST or not function_ids <= asked_for
        if self._naming is None or (self._naming.done() and is_stale):
            self._naming = on_a_thread(partial(_names_in, self._store))
            self._named = time.monotonic(), function_ids
        return self._naming.result() if await self._ends(self._naming) else {}

    async def _ends(self, work: "Future[dict[str, Design]] | Future[dict[str, str]]") -> bool:
        if not work.done():
            await asyncio.wait([asyncio.wrap_future(work)], timeout=self._patience)
        return work.done()


def _with_functions(ports: Collection[Port], functions: Mapping[str, str]) -> list[Port]:
    """``functions`` are those that are read only on request."""
    return [evolve(p, function_id=functions[p.key]) if p.key in functions else p for p in ports]
