"""Sensor readings on request, so that a slow sensor holds up nobody for long."""

import asyncio
import logging
import time
from collections.abc import Iterable, Mapping
from functools import partial

from attrs import define, field, frozen

from fpgaplugin import drivers
from fpgaplugin.cache.readers import Read, Readers
from fpgaplugin.hardware import Activity, Card, Reading, Reason, SetAside

log = logging.getLogger(__name__)


@frozen
class CardReadings:
    readings: tuple[Reading, ...] = ()
    #: False if the card is dead, or some sensor did not answer in time.
    complete: bool = False
    #: What cannot be true or is excluded, and so is not among the readings or their limits.
    set_aside: tuple[SetAside, ...] = ()
    #: By port key, the loaded functions that are read only on request, as an Alveo's is.
    functions: Mapping[str, str] = field(factory=dict, hash=False)
    #: None if the card's driver cannot tell whether it is being used.
    activity: Activity | None = None


@define
class _Request:
    card_id: str
    done: asyncio.Future[bool]
    since: float = field(factory=time.monotonic)
    readings: list[Reading] = field(factory=list)
    set_aside: list[SetAside] = field(factory=list)
    functions: Mapping[str, str] = field(factory=dict)
    activity: Activity | None = None


def _gather(card: Card, into: _Request) -> None:
    into.functions = drivers.driver_of(card).loaded_functions(card)
    # One at a time, so that those before a sensor that blocks can still be reported.
    for reading in drivers.readings(card, into.set_aside.append):
        into.readings.append(reading)
    into.activity = drivers.driver_of(card).activity(card)


class Sensors:
    """Reads apart from the cache's own reads, and at most once at a time per card."""

    def __init__(self, patience: float = 0.5) -> None:
        self._patience = patience
        self._readers: Readers[None] = Readers(self._collect)
        self._by_card: dict[str, _Request] = {}
        self._by_read: dict[Read[None], _Request] = {}

    def close(self) -> None:
        self._readers.close()

    async def read(self, cards: Iterable[Card]) -> dict[str, CardReadings]:
        """Return, by card ID, whatever could be read within ``patience`` seconds."""
        results, requests, reads = {}, [], []
        for card in cards:
            results[card.id] = CardReadings()
            # A dead card's sensors all read their maximum, which is no measurement.
            if card.fault and card.fault.reason in (Reason.DEAD, Reason.HUNG):
                continue
            request = self._by_card.get(card.id)
            if request is None:
                request = _Request(card.id, asyncio.get_running_loop().create_future())
                reads.append(Read(partial(_gather, card, request)))
                self._by_card[card.id] = self._by_read[reads[-1]] = request
            if request.since > time.monotonic() - self._patience:
                requests.append(request)
        self._readers.submit(reads)
        if requests:
            await asyncio.wait([request.done for request in requests], timeout=self._patience)
        for request in requests:
            complete = request.done.done() and request.done.result()
            results[request.card_id] = CardReadings(
                tuple(request.readings),
                complete,
                tuple(request.set_aside),
                request.functions,
                request.activity,
            )
        return results

    def _collect(self) -> None:
        for read in self._readers.collect():
            request = self._by_read.pop(read)
            del self._by_card[request.card_id]
            request.done.set_result(read.error is None)
            if read.error:
                log.debug("cannot read the sensors of %s", request.card_id, exc_info=read.error)
