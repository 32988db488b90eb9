"""Logs what happens to each device, so that the log grows with changes and not with time."""

import logging

from fpgaplugin.cache.device_cache import DeviceCache
from fpgaplugin.cache.devices import Device
from fpgaplugin.cache.offer import unmatched_patterns
from fpgaplugin.hardware import Fault, Reason

log = logging.getLogger(__name__)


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


async def keep_journal(cache: DeviceCache) -> None:
    if not cache.snapshot.inventory:
        await cache.settle()
    if not cache.snapshot.inventory:
        log.info("no FPGA under %s yet", cache.discovery.sysfs_root)
    before: dict[tuple[str, str], Device] = {}
    unmatched: list[str] = []
    warned: set[tuple[str, Fault]] = set()
    async for snapshot in cache.snapshots():
        now = {(device.card, device.id): device for device in snapshot.offer.devices()}
        for card, device_id in sorted(before.keys() - now.keys()):
            if device_id != card or card not in snapshot.inventory:  # else its ports have arrived
                log.info("%s on %s is gone", device_id, card)
        for key, device in now.items():
            old = before.get(key)
            if old is device:
                continue
            if old is None or (old.resource, old.fault) != (device.resource, device.fault):
                _tell(device)
        before = now
        warnings = {(card.id, w) for card in snapshot.inventory.values() for w in card.warnings}
        for card, warning in sorted(warnings - warned, key=str):
            log.warning("%s: %s", card, warning.detail)
        warned = warnings
        known, unmatched = unmatched, unmatched_patterns(snapshot.inventory, cache.policy)
        for pattern in unmatched:
            if pattern not in known:
                log.warning("the pattern %r matches no device", pattern)
