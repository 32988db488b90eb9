"""Logs what happens to each device, so that the log grows with changes and not with time."""

import asyncio
import logging
from collections.abc import AsyncIterator
from itertools import filterfalse

from fpgaplugin.cache.device_cache import DeviceCache
from fpgaplugin.cache.devices import Device
from fpgaplugin.cache.offer import unmatched_aliases, unmatched_patterns
from fpgaplugin.hardware import Fault, Reason

log = logging.getLogger(__name__)

# The turns of the loop that a front end needs to send a change on. Writing it down can wait.
_HEAD_START = 2


async def device_changes(
    cache: DeviceCache,
) -> AsyncIterator[tuple[list[Device], list[tuple[Device | None, Device]]]]:
    """At each snapshot: the devices that have gone, and old and new of each that may differ."""
    before: dict[tuple[str, str], Device] = {}
    async for snapshot in cache.snapshots():
        for _ in range(_HEAD_START):
            await asyncio.sleep(0)
        now = {(device.card, device.id): device for device in snapshot.offer.devices()}
        gone = [before[key] for key in sorted(before.keys() - now.keys())]
        yield gone, [(old, new) for key, new in now.items() if (old := before.get(key)) is not new]
        before = now


def _tell(device: Device) -> None:
    name = device.id if device.id == device.card else f"{device.id} on {device.card}"
    reason = device.fault.reason if device.fault else None
    # Every card is incomplete for a moment as it arrives.
    alarming = reason and reason.is_problem and reason is not Reason.INCOMPLETE
    level = logging.WARNING if alarming else logging.INFO
    if device.fault is None:
        log.info("%s is Healthy in %s", name, device.resource)
    elif device.resource:
        log.log(level, "%s is Unhealthy in %s (%s)", name, device.resource, device.fault)
    else:
        log.log(level, "%s is not offered (%s)", name, device.fault)


class Typos:
    """Warns once of each pattern and alias that picks nothing."""

    def __init__(self, cache: DeviceCache) -> None:
        self._cache = cache
        self._patterns: set[str] = set()
        self._aliases: list[str] = []

    def tell(self) -> None:
        snapshot, policy = self._cache.snapshot, self._cache.policy
        patterns = unmatched_patterns(snapshot.inventory, policy)
        aliases = unmatched_aliases(snapshot.offer, policy)
        for pattern in filterfalse(self._patterns.__contains__, patterns):
            log.warning("the pattern %r matches no device", pattern)
        for complaint in filterfalse(self._aliases.__contains__, aliases):
            log.warning("%s", complaint)
        self._patterns, self._aliases = set(patterns), aliases


async def keep_journal(cache: DeviceCache, typos: Typos) -> None:
    if not cache.snapshot.inventory:
        await cache.settle()
    if not cache.snapshot.inventory:
        log.info("no FPGA under %s yet", cache.discovery.sysfs_root)
    warned: set[tuple[str, Fault]] = set()
    async for gone, changed in device_changes(cache):
        inventory = cache.snapshot.inventory
        for device in gone:
            if device.id != device.card or device.card not in inventory:  # else its ports have come
                log.info("%s on %s is gone", device.id, device.card)
        for old, device in changed:
            if old is None or (old.resource, old.fault) != (device.resource, device.fault):
                _tell(device)
        remarkable = (card for card in inventory.values() if card.remarks)
        warnings = {(card.id, warning) for card in remarkable for warning in card.warnings}
        for card, warning in sorted(warnings - warned, key=str):
            log.warning("%s: %s", card, warning.detail)
        warned = warnings
        typos.tell()
