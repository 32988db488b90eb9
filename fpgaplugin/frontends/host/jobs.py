"""The daemon's side of Slurm, which chooses the devices itself and knows them only by their files.

A job's cgroup may let it open those and no others. So a job gets whichever card has them now.
"""

import asyncio
import time
from collections.abc import Sequence

from attrs import frozen

from fpgaplugin.cache import Device, Reason
from fpgaplugin.drivers.linux.sysfs import natural
from fpgaplugin.frontends.host.lending import CLEANING_PATIENCE, Borrower, why_not_free
from fpgaplugin.frontends.host.requests import NAME, Gres, Stock, gres_type, slurm_name
from fpgaplugin.hardware import Kind
from fpgaplugin.node import owners
from fpgaplugin.node.grant import AllocationError
from fpgaplugin.node.lease import Holder
from fpgaplugin.node.service import NodeService

_LOOK_INTERVAL = 0.2
_STALE = "if that is for good, write gres.conf again and restart slurmd"


@frozen
class Jobs:
    _node: NodeService

    def stock(self) -> Stock:
        """A card that is unwell or held counts too, as it is expected back."""
        devices = sorted(self._node.snapshot().offer.devices(), key=lambda d: natural(d.key))
        offered = [device for device in devices if device.resource and self._files(device)]
        offered.sort(key=lambda device: gres_type(device.resource or ""))
        facts = {fact for device in offered for fact in (device.vendor, device.model) if fact}
        return Stock(
            gres=tuple(Gres(gres_type(d.resource or ""), self._files(d)) for d in offered),
            keys=tuple(device.key for device in offered),
            features=(NAME, *sorted({f"{NAME}_{slurm_name(fact)}" for fact in facts})),
            left_out=tuple(f"{d.id} is left out: {d.fault}" for d in devices if d not in offered),
        )

    def running(self) -> list[int]:
        leases = self._node.tenancy.leases
        return sorted({int(x.owner.job) for x in leases if x.owner and x.owner.job})

    async def begin(self, job: int, holder: Holder, gres: Sequence[Gres]) -> dict[str, str]:
        await self.end(job)  # it may have been requeued
        await self._node.tenancy.end_departed()
        deadline = time.monotonic() + CLEANING_PATIENCE
        while self._are_being_cleaned(gres) and time.monotonic() < deadline:  # noqa: ASYNC110
            await asyncio.sleep(_LOOK_INTERVAL)
        owner = owners.of_job(str(job))
        devices = [*map(self._find, gres)]
        variables = await Borrower(self._node, holder, owner).take(devices, by_name=True)
        now = {d.key: d for d in self._node.snapshot().offer.devices()}
        for device in devices:
            if now[device.key].nodes != device.nodes:
                await self.end(job)
                raise AllocationError(f"{device.id} was renumbered as it was cleaned; {_STALE}")
        return variables

    async def end(self, job: int) -> bool:
        """Return whether it had a lease."""
        tenancy = self._node.tenancy
        leases = [lease for lease in tenancy.leases if lease.owner == owners.of_job(str(job))]
        tenancy.end(leases)
        await tenancy.save()
        return bool(leases)

    async def obstacles(self, gres: Sequence[Gres]) -> list[str]:
        """Why Slurm must not start a job here, since it might give it any of these."""
        await self._node.tenancy.end_departed()
        return [*filter(None, map(self._obstacle, gres))]

    def _obstacle(self, gres: Gres) -> str | None:
        try:
            device = self._find(gres)
        except AllocationError as error:
            return None if self._is_being_reset_by_its_job(gres) else str(error)
        leases = self._node.tenancy.on_ports(device.ports)
        if leases and all(lease.owner and lease.owner.job for lease in leases):
            # A job may reset and program its own card.
            is_ill = device.fault and device.fault.reason.kind is not Kind.BUSY
            return f"{device.id} is {device.fault}" if is_ill else None
        return None if self._are_being_cleaned([gres]) else why_not_free(self._node, device)

    def _is_being_reset_by_its_job(self, gres: Gres) -> bool:
        """Such a card has no files for a while, and only the job's lease says which it had."""
        root = self._node.config.value.host_dev_root
        return any(
            set(gres.files) <= {str(root / name) for name in lease.nodes}
            for device in self._node.snapshot().offer.devices()
            if device.fault and device.fault.reason is Reason.RESETTING
            for lease in self._node.tenancy.on_ports(device.ports)
            if lease.owner and lease.owner.job
        )

    def _are_being_cleaned(self, gres: Sequence[Gres]) -> bool:
        faults = (device.fault for each in gres for device in self._with_files(each))
        return any(fault and fault.reason is Reason.CLEANING for fault in faults)

    def _files(self, device: Device) -> tuple[str, ...]:
        root = self._node.config.value.host_dev_root
        return tuple(str(root / name) for name in device.own_nodes)

    def _with_files(self, gres: Gres) -> list[Device]:
        devices = self._node.snapshot().offer.devices()
        return [device for device in devices if set(self._files(device)) == set(gres.files)]

    def _find(self, gres: Gres) -> Device:
        files = ",".join(gres.files)
        if not (found := self._with_files(gres)):
            # A card that is being reset, or is dead, may have no nodes by which to know it.
            for device in self._node.snapshot().offer.devices():
                if not self._files(device) and device.fault and device.fault.reason.is_problem:
                    raise AllocationError(f"{files} is no device; {device.id} is {device.fault}")
            raise AllocationError(f"{files} is no device: it has gone or was renumbered; {_STALE}")
        device = found[0]
        if device.resource is None:
            raise AllocationError(f"{device.id} is {device.fault}")
        if gres.type not in ("", now := gres_type(device.resource)):
            raise AllocationError(f"{files} is now of type {now}, not {gres.type}; {_STALE}")
        return device
