"""Runs the cache from the agent's first question about devices, and keeps what was reserved."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Sequence

from fpgaplugin.allocation.grant import AllocationError, Grant, container_path, make_grant
from fpgaplugin.allocation.ledger import Ledger
from fpgaplugin.cache import Device, DeviceCache, Sensors, Snapshot
from fpgaplugin.cache.journal import keep_journal
from fpgaplugin.config import ConfigError, Sources
from fpgaplugin.config.live import LiveConfig
from fpgaplugin.frontends.nomad import options, stats
from fpgaplugin.frontends.nomad.groups import explained
from fpgaplugin.tasks import Latest, background
from fpgaplugin.text import quoted
from fpgaplugin.wire.nomad_device_pb2 import Report, Reservation

log = logging.getLogger(__name__)

_FILE_RETRY = 1.0


class Provider:
    def __init__(self, sensors: Sensors) -> None:
        self._sensors = sensors
        self._sources = options.read(b"")
        self._wanted = asyncio.Event()
        self._latest: Latest[Snapshot | None] = Latest(None)
        self._running: tuple[DeviceCache, LiveConfig] | None = None
        # Nobody ever tells it of a release. Nomad replays a grant's paths when a task restarts,
        # as the kubelet does without CDI.
        self._ledger = Ledger(time.monotonic, cdi=False)

    def configure(self, sources: Sources) -> None:
        if self._wanted.is_set() and sources != self._sources:
            raise ConfigError("the options cannot change while devices are on offer")
        self._sources = sources

    async def snapshots(self) -> AsyncIterator[Snapshot]:
        """Yield the first snapshot as soon as there is one, then each change."""
        self._wanted.set()
        async for snapshot in self._latest.follow():
            if snapshot is not None:
                yield snapshot

    async def report(self) -> Report:
        snapshot = await self._snapshot()
        resources = snapshot.offer.resources.values()
        offered = {device.card for resource in resources for device in resource.devices.values()}
        readings = await self._sensors.read(snapshot.inventory[card] for card in offered)
        return stats.report(snapshot, readings)

    async def reserve(self, device_ids: Sequence[str]) -> Reservation:
        """All of the devices are reserved, or AllocationError is raised and none is."""
        await self._snapshot()
        if self._running is None:
            raise AllocationError("cannot allocate: config_file is bad; see the agent's log")
        cache, live = self._running
        grant = make_grant(cache, await _read_again(cache, device_ids))
        for device in grant.devices:
            assert device.resource  # make_grant refuses a device that is not offered
            self._ledger.granted(device.resource, Grant((device,)))
            log.info("reserved %s of %s", device.id, device.resource)
        cache.set_holds(self._ledger.holds)
        host = live.value.host_dev_root
        nodes = (
            Reservation.Node(
                task_path=container_path(node), host_path=str(host / node), permissions="rw"
            )
            for node in grant.nodes
        )
        return Reservation(grant=Reservation.Grant(variables=grant.variables, nodes=nodes))

    async def run(self) -> None:
        await self._wanted.wait()
        live = await self._load()
        cache = live.value.new_cache()
        async with cache, background() as tasks:
            self._running = cache, live
            tasks.start("journal", keep_journal(cache, explained))
            tasks.start("config file", live.run())
            tasks.start("config changes", _apply(live, cache))
            async for snapshot in cache.snapshots():
                self._latest.set(snapshot)

    async def _snapshot(self) -> Snapshot:
        return await anext(self.snapshots())

    async def _load(self) -> LiveConfig:
        """Wait for the file to be good, offering nothing meanwhile."""
        complaint = None
        while True:
            try:
                return LiveConfig(self._sources)
            except ConfigError as error:
                if str(error) != complaint:
                    complaint = str(error)
                    log.error("offering no device until this is fixed: config_file: %s", error)
                    self._latest.set(Snapshot())
            await asyncio.sleep(_FILE_RETRY)


def _find(snapshot: Snapshot, device_ids: Sequence[str]) -> list[Device]:
    known = {device.id: device for device in snapshot.offer.devices()}
    if unknown := [device_id for device_id in device_ids if device_id not in known]:
        raise AllocationError(
            f"cannot allocate {quoted(unknown[0])}: this node has no such device, most likely "
            "because the card was removed; reschedule the job"
        )
    return [explained(known[device_id]) for device_id in device_ids]


async def _read_again(cache: DeviceCache, device_ids: Sequence[str]) -> list[Device]:
    """The last poll may be seconds old, and unlike the kubelet, the agent can wait for a card."""
    before = _find(cache.snapshot, device_ids)
    await cache.reread({device.card for device in before})
    after = _find(cache.snapshot, device_ids)
    for old, new in zip(before, after, strict=True):
        if new.healthy and (old.resource, old.function_id) != (new.resource, new.function_id):
            raise AllocationError(
                f"cannot allocate {new.id}: it has just been reprogrammed; reschedule the job"
            )
    return after


async def _apply(live: LiveConfig, cache: DeviceCache) -> None:
    async for config in live.follow():
        cache.set_policy(config.policy)
        cache.set_discovery(config.discovery)
