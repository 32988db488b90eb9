"""The daemon's side of the state folder: it obeys cordons and remembers cards."""

import asyncio
import logging
from contextlib import suppress
from pathlib import Path

from attrs import evolve

from fpgaplugin.cache import DeviceCache
from fpgaplugin.folderwatch import FolderWatch
from fpgaplugin.state.cards import CardStore, KnownCard, worth_remembering
from fpgaplugin.state.records import StateError
from fpgaplugin.tasks import Nudge, background

log = logging.getLogger(__name__)

_RETRY_INTERVAL = 10.0


class StateKeeper:
    """Trouble with the folder is logged, once, and never stops the daemon."""

    def __init__(self, state_dir: Path, cache: DeviceCache) -> None:
        self._store = CardStore(state_dir)
        self._cache = cache
        self._wake = Nudge()
        self._stale = False
        self._unsaved: dict[str, KnownCard] = {}
        self._write_problem: str | None = None
        self._reported: set[str] = set()
        # At once, so that a cordoned card is not Healthy even in the first list.
        self._stored = self.state = self._store.load()
        self._apply()

    @property
    def problems(self) -> list[str]:
        return [*self._stored.problems, *filter(None, [self._write_problem])]

    async def run(self) -> None:
        async with background() as tasks:
            for records in (self._store.cordons, self._store.cards):
                with suppress(OSError):  # the first write reports it
                    records.folder.mkdir(parents=True, exist_ok=True)
                watch = FolderWatch(records.folder, self._folder_changed, closes=bool)
                tasks.start(f"{records.folder.name} watch", watch.run())
            tasks.start("cards seen", self._notice_cards())
            while True:
                if self._unsaved:
                    await self._save()
                if self._stale:
                    self._stale = False
                    self._stored = await asyncio.to_thread(self._store.load, self._stored)
                self._apply()
                if self.problems:
                    self._stale = True
                await self._wake.wait(_RETRY_INTERVAL if self.problems else None)

    def _folder_changed(self, name: str | None) -> None:
        # Drafts are passed over, or each failed write would prompt the next.
        if name is None or name.endswith(".json"):
            self._stale = True
            self._wake()

    async def _notice_cards(self) -> None:
        async for snapshot in self._cache.snapshots():
            if snapshot.inventory.keys() - self.state.known.keys():
                for card in worth_remembering(snapshot.inventory, snapshot.offer):
                    if card.id not in self.state.known:
                        self._unsaved[card.id] = card
                        self._wake()

    async def _save(self) -> None:
        self._stale = True
        for card in [*self._unsaved.values()]:
            try:
                await asyncio.to_thread(self._store.remember, card)
            except StateError as error:
                self._write_problem = str(error)
                return
            self._unsaved.pop(card.id, None)
        self._write_problem = None

    def _apply(self) -> None:
        self.state = evolve(self._stored, known=self._unsaved | self._stored.known)
        self._cache.set_cordons(self.state.cordons)
        for problem in set(self.problems) - self._reported:
            log.error("state folder: %s", problem)
        self._reported = set(self.problems)
