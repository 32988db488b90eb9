"""Follows the cordons in the state folder, and remembers there the cards that it sees."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from attrs import evolve

from fpgaplugin.cache import DeviceCache
from fpgaplugin.folderwatch import FolderWatch
from fpgaplugin.state.cards import CardState, CardStore, KnownCard, worth_remembering
from fpgaplugin.state.records import StateError
from fpgaplugin.tasks import Nudge, background, in_thread

log = logging.getLogger(__name__)

_RETRY_INTERVAL = 10.0
# While every card is withheld for it.
_DOUBT_INTERVAL = 1.0


def _is_news(card: KnownCard, known: KnownCard | None) -> bool:
    """A card that has failed may have lost some of its names, which must not be forgotten."""
    return known is None or not set(card.identity.names) <= set(known.identity.names)


class StateKeeper:
    """``changed`` is called with each new state. Trouble is logged once, and stops nothing."""

    def __init__(
        self, state_dir: Path, cache: DeviceCache, changed: Callable[[CardState], None]
    ) -> None:
        self._store = CardStore(state_dir)
        self._cache, self._changed = cache, changed
        self._wake = Nudge()
        self._turn = asyncio.Lock()
        self._stale = False
        self._unsaved: dict[str, KnownCard] = {}
        self._write_problem: str | None = None
        self._reported: set[str] = set()
        self._stored = self.state = CardState()

    @property
    def problems(self) -> list[str]:
        return [*self._stored.problems, *filter(None, [self._write_problem])]

    async def change(self, work: Callable[[CardStore], None] = lambda store: None) -> None:
        """Do this on a thread, and return once its result is in force. Raises StateError."""
        async with self._turn:
            try:
                await in_thread(partial(work, self._store))
            finally:
                self._stored = await in_thread(partial(self._store.load, self._stored))
                before, known = self.state, {**self._stored.known, **self._unsaved}
                self.state = evolve(self._stored, known=known)
                if self.state != before:
                    self._changed(self.state)

    async def run(self, *, remembering: bool) -> None:
        """Call :meth:`change` first, so that a cordoned card is not Healthy in the first list."""
        async with background() as tasks:
            for records in (self._store.cordons, self._store.cards):
                if remembering:
                    with suppress(OSError):  # the first write reports it
                        await in_thread(partial(records.folder.mkdir, parents=True, exist_ok=True))
                watch = FolderWatch(
                    records.folder, self._folder_changed, closes=bool, may_hang=True
                )
                tasks.start(f"{records.folder.name} watch", watch.run())
            if remembering:
                tasks.start("cards seen", self._notice_cards())
            while True:
                if self._stale or self._unsaved or self.problems:
                    self._stale = False
                    await self._catch_up()
                for problem in set(self.problems) - self._reported if remembering else ():
                    log.error("state folder: %s", problem)
                self._reported = set(self.problems)
                retry = _DOUBT_INTERVAL if self.state.doubt else _RETRY_INTERVAL
                await self._wake.wait(retry if self.problems else None)

    def _folder_changed(self, name: str | None) -> None:
        # Drafts are passed over, or each failed write would prompt the next.
        if name is None or name.endswith(".json"):
            self._stale = True
            self._wake()

    async def _notice_cards(self) -> None:
        seen: dict[str, object] = {}
        async for snapshot in self._cache.snapshots():
            fresh = {id_: c for id_, c in snapshot.inventory.items() if seen.get(id_) is not c}
            if not fresh and snapshot.inventory.keys() <= self.state.known.keys():
                continue
            seen = dict(snapshot.inventory)
            fresh |= {
                id_: c for id_, c in snapshot.inventory.items() if id_ not in self.state.known
            }
            for card in worth_remembering(fresh, snapshot.offer):
                if _is_news(card, self.state.known.get(card.id)):
                    self._unsaved[card.id] = card
                    self._wake()

    async def _catch_up(self) -> None:
        cards, state = [*self._unsaved.values()], self._stored
        present = {*self._cache.snapshot.inventory}

        def remember(store: CardStore) -> None:
            for card in cards:
                store.remember(card)
                # Its record under an earlier name has to stay while a cordon leans on it.
                for key, earlier in state.known.items():
                    renamed = key not in present and earlier.identity.meets(card.identity)
                    if renamed and key != card.id and key not in state.cordons:
                        store.forget(key)

        try:
            await self.change(remember)
        except StateError as error:
            self._write_problem = str(error)
        else:
            self._write_problem = None
            self._unsaved = {id_: c for id_, c in self._unsaved.items() if c not in cards}
