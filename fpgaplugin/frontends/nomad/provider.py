"""Runs the node from the agent's first question about devices."""

import asyncio
import logging
from collections.abc import AsyncIterator, Sequence

from fpgaplugin.cache import Device, DeviceCache, Snapshot
from fpgaplugin.config import ConfigError, Sources
from fpgaplugin.config.live import LiveConfig
from fpgaplugin.control.server import serving_commands
from fpgaplugin.drivers.operations import OperationError
from fpgaplugin.frontends.nomad import options, stats
from fpgaplugin.node.grant import AllocationError, Grant, container_path
from fpgaplugin.node.lease import Scheduler
from fpgaplugin.node.service import NodeService
from fpgaplugin.state.lock import keeping
from fpgaplugin.tasks import Latest
from fpgaplugin.text import quoted
from fpgaplugin.wire.nomad_device_pb2 import Report, Reservation
from fpgaplugin.workshops import workshop_for

log = logging.getLogger(__name__)

_FILE_RETRY = 1.0


class Provider:
    def __init__(self) -> None:
        self._sources = options.read(b"")
        self._wanted = asyncio.Event()
        self._latest: Latest[Snapshot | None] = Latest(None)
        self._node: NodeService | None = None
        self._obstacle = "config_file is bad"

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
        cards = (snapshot.inventory[card] for card in offered)
        return stats.report(snapshot, await self._node.sensors.read(cards) if self._node else {})

    async def reserve(self, device_ids: Sequence[str]) -> Reservation:
        """All of the devices are reserved, or AllocationError is raised and none is."""
        await self._snapshot()
        if self._node is None:
            raise AllocationError(f"cannot allocate: {self._obstacle}; see the agent's log")
        (grant,) = self._node.acquire([await _read_again(self._node.cache, device_ids)])
        if self._node.cleans:
            grant = await _cleaned(self._node, grant)
        await self._node.tenancy.save()  # nobody else knows of it, and the agent can wait
        for device in grant.devices:
            log.info("reserved %s of %s", device.id, device.resource)
        host = self._node.config.value.host_dev_root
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
        async with keeping(live.value.state_dir, self._stand_by):
            node = NodeService(live, serving=Scheduler.NOMAD, workshop=workshop_for)
            async with node.running(), serving_commands(node):
                self._node = node
                async for snapshot in node.snapshots():
                    self._latest.set(snapshot)

    def _stand_by(self) -> None:
        self._obstacle = "another fpgaplugin has the state folder"
        self._latest.set(Snapshot())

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


async def _cleaned(node: NodeService, grant: Grant) -> Grant:
    """Each reservation is a new tenant's, since the agent does not say whose it is."""
    try:
        await node.hand_over(node.leases_of(grant))
        (now,) = node.acquire([_find(node.snapshot(), [device.id for device in grant.devices])])
        await node.hand_over(node.leases_of(now), as_it_is=True)  # its nodes may be others
    except (AllocationError, OperationError) as error:
        node.tenancy.end(node.leases_of(grant))
        raise AllocationError(f"cannot allocate: {error}") from None
    return now


def _find(snapshot: Snapshot, device_ids: Sequence[str]) -> list[Device]:
    known = {device.id: device for device in snapshot.offer.devices()}
    if unknown := [device_id for device_id in device_ids if device_id not in known]:
        raise AllocationError(
            f"cannot allocate {quoted(unknown[0])}: this node has no such device, most likely "
            "because the card was removed; reschedule the job"
        )
    return [known[device_id] for device_id in device_ids]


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
