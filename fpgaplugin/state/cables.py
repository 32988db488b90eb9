"""Remembers the serial number of the card in each slot, by which its cable is found.

A card whose shell has been replaced over JTAG has none to tell, and may have other PCI functions.
"""

import logging
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

from fpgaplugin.cache import DeviceCache, Inventory
from fpgaplugin.state.records import Records, StateError, digest, text
from fpgaplugin.tasks import Nudge, background, in_thread

log = logging.getLogger(__name__)

_RETRY_INTERVAL = 10.0

#: By ``PciFunction.place``.
Serials = Mapping[str, str]


def learn(known: Serials, inventory: Inventory) -> Serials:
    """What cards say replaces what was known, of their slots and of their serial numbers."""
    told: dict[str, set[str]] = {}
    for card in inventory.values():
        if card.cable and card.serial:
            for function in filter(None, (card.pci, *(port.pci for port in card.ports))):
                told.setdefault(function.place, set()).add(card.serial)
    seen = set[str]().union(*told.values())
    kept = {place: its for place, its in known.items() if place not in told and its not in seen}
    # In a VM, one slot can hold several cards.
    return kept | {place: min(serials) for place, serials in told.items() if len(serials) == 1}


class CableKeeper:
    """``changed`` is called when :attr:`serials` has. With no folder they last as long as this."""

    def __init__(
        self, state_dir: Path | None, cache: DeviceCache, changed: Callable[[], None]
    ) -> None:
        self._records = Records(state_dir, "cables") if state_dir else None
        self._cache, self._changed = cache, changed
        self._unsaved = Nudge()
        self._stored: Serials = {}
        self.serials: Serials = {}
        self._unreadable: dict[str, str] = {}
        self._problem: str | None = None

    @property
    def problems(self) -> list[str]:
        return [*self._unreadable.values(), *filter(None, [self._problem])]

    async def load(self) -> None:
        """Call this before the cards are read, so that none is first offered without its cable."""
        if self._records is None:
            return
        try:
            loaded = await in_thread(self._records.load)
        except StateError as error:
            self._problem = str(error)
            return
        self._unreadable = loaded.unreadable
        pairs = ((text(r, "place"), text(r, "serial")) for r in loaded.records.values())
        self._stored = self.serials = {place: its for place, its in pairs if place and its}
        self._changed()

    async def run(self) -> None:
        for problem in self.problems:
            log.error("state folder: %s", problem)
        async with background() as tasks:
            if self._records:
                tasks.start("cables saved", self._keep_saving(self._records))
            async for snapshot in self._cache.snapshots():
                if (serials := learn(self.serials, snapshot.inventory)) != self.serials:
                    self.serials = serials
                    self._changed()
                    self._unsaved()

    async def _keep_saving(self, records: Records) -> None:
        while True:
            await self._unsaved.wait(_RETRY_INTERVAL if self._problem else None)
            serials = self.serials
            try:
                await in_thread(partial(_save, records, self._stored, serials))
            except StateError as error:
                if str(error) != self._problem:
                    log.error("state folder: %s", error)
                self._problem = str(error)
            else:
                self._stored, self._problem = serials, None
                for place in serials:
                    self._unreadable.pop(digest(place), None)


def _save(records: Records, before: Serials, after: Serials) -> None:
    for place in before.keys() - after.keys():
        records.delete(digest(place))
    for place, serial in after.items() - before.items():
        records.put(digest(place), {"place": place, "serial": serial})
