"""Prepares and unprepares claims. Either may be asked twice, or again after our restart.

A claim is recorded only once it is ready, and before the kubelet is told, so a kill at any point
leaves either nothing, or a record from which the same answer comes again.
"""

import asyncio
import logging
from collections import deque
from collections.abc import Collection, Iterable
from functools import partial
from http import HTTPStatus
from weakref import WeakValueDictionary

from attrs import evolve

from fpgaplugin.boot import this_boot
from fpgaplugin.cache import Device
from fpgaplugin.cache.naming import CLAIMED, claimed_name
from fpgaplugin.drivers.operations import OperationError
from fpgaplugin.frontends.dra.attributes import loaded_function
from fpgaplugin.frontends.dra.claims import (
    Assignment,
    assignments,
    is_allocated,
    is_for_extended_resources,
    reserved_for,
)
from fpgaplugin.frontends.dra.functions import load_function
from fpgaplugin.frontends.dra.prepared import PreparedClaim, PreparedClaims
from fpgaplugin.frontends.dra.repair import may_repair, to_acquire, with_repairs
from fpgaplugin.frontends.dra.specs import ClaimSpec, devices_by_name, grant_for
from fpgaplugin.kube.answers import reading
from fpgaplugin.kube.api import TIMEOUT, ApiClient, ApiError
from fpgaplugin.kube.kinds import CLAIM
from fpgaplugin.node.evidence import Unprepared
from fpgaplugin.node.grant import AllocationError, Grant
from fpgaplugin.node.lease import Lease
from fpgaplugin.node.service import NodeService
from fpgaplugin.tasks import all_of
from fpgaplugin.text import quoted

log = logging.getLogger(__name__)

# An unprepare must not wait out an outage of the API server.
_BRIEFLY = 2.0


class Preparer:
    def __init__(
        self, node: NodeService, api: ApiClient, spec: ClaimSpec, store: PreparedClaims
    ) -> None:
        self._node, self._api, self._spec, self._store = node, api, spec, store
        self._cache = node.cache
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        # The kubelet reports a claim for a moment longer, and it must not be recovered then.
        self._just_unprepared: deque[str] = deque(maxlen=256)

    @property
    def claims(self) -> Collection[PreparedClaim]:
        return self._store.by_uid.values()

    async def prepare(self, namespace: str, name: str, uid: str) -> PreparedClaim:
        async with self._locks.setdefault(uid, asyncio.Lock()):
            known = self._store.by_uid.get(uid)
            try:
                claim = await self._read(namespace, name)
            except ApiError:
                if known is None:
                    raise
                claim = known
            if claim.uid != uid:
                raise AllocationError("it was deleted, and another of its name has taken its place")
            if known and _asked(known) == _asked(claim):
                claim = evolve(known, pods=claim.pods)
                self._node.observe(claim.as_evidence())
                return await self._make_ready(claim)
            # A device plugin's pods, from before a change of API, are known only to the kubelet.
            await self._node.tenancy.hearing.hear_out(timeout=5)
            claim = with_repairs(self._node, claim)
            devices = [
                to_acquire(self._node, claim, each, self._on_offer(each.device))
                for each in claim.assignments
            ]
            self._node.acquire_for_claim(claim.as_evidence(), devices)
            return await self._make_ready(claim)

    async def recover(self, namespace: str, name: str) -> None:
        """Record a claim again that the kubelet says is prepared."""
        claim = await self._read(namespace, name)
        async with self._locks.setdefault(claim.uid, asyncio.Lock()):
            if claim.uid not in (*self._store.by_uid, *self._just_unprepared):
                self._node.observe(claim.as_evidence())
                if may_repair(self._node, claim):
                    claim = with_repairs(self._node, claim)
                await self._make_ready(claim, running=True)

    async def unprepare(self, uid: str) -> None:
        async with self._locks.setdefault(uid, asyncio.Lock()):
            self._just_unprepared.append(uid)
            if claim := self._store.by_uid.get(uid):
                # In the ordinary way the claim stays allocated until this call has returned. If it
                # has gone, its pod was force-deleted, and the kubelet may not have waited for it.
                orderly = claim.boot != this_boot() or await self.stands(claim, _BRIEFLY) is True
                await self._node.tenancy.save()  # for its lease to outlast the record
                try:
                    await self._store.remove(uid)
                finally:
                    if uid not in self._store.by_uid:
                        self._node.observe(Unprepared(uid=uid, orderly=orderly))
                log.info("unprepared the claim %s", claim)

    async def stands(self, claim: PreparedClaim, timeout: float = TIMEOUT) -> bool | None:
        """Whether the API server has the claim, allocated. None if it does not say."""
        try:
            found = await self._api.get(CLAIM, claim.name, claim.namespace, timeout=timeout)
            with reading(CLAIM):
                return found["metadata"]["uid"] == claim.uid and is_allocated(found)
        except ApiError as error:
            return False if error.status == HTTPStatus.NOT_FOUND else None

    def cdi_devices(self, claim: PreparedClaim, assignment: Assignment) -> list[str]:
        """The CDI devices that have the nodes of one of a claim's devices."""
        assert self._node.cdi
        return self._node.cdi.names_for(self._grant(claim, [assignment]))

    async def _read(self, namespace: str, name: str) -> PreparedClaim:
        found = await self._api.get(CLAIM, name, namespace)
        node_name = self._node.config.value.node_name or ""
        with reading(CLAIM):
            uid, ours = found["metadata"]["uid"], assignments(found, node_name)
            pods, extended = reserved_for(found, namespace), is_for_extended_resources(found)
        if not ours:
            raise AllocationError(f"it has no device of {CLAIMED}")
        claim = PreparedClaim(
            uid=uid,
            namespace=namespace,
            name=name,
            mode=self._cache.policy.mode,
            assignments=tuple(ours),
            boot=this_boot(),
            pods=pods,
        )
        if not (extended and self._node.config.value.pod_functions):
            return claim
        if known := self._store.by_uid.get(uid):  # an annotation can change under a running pod
            return evolve(known, pods=pods)
        from fpgaplugin.frontends.dra.extended import as_its_pod_asks

        return await as_its_pod_asks(claim, self._api, self._cache.snapshot.inventory)

    def _on_offer(self, name: str) -> Device:
        for device in self._node.snapshot().offer.devices():
            if claimed_name(device.key) == name:
                return device
        raise AllocationError(
            f"{quoted(name)} is not offered, most likely because the card was removed or the mode "
            "changed; recreate the pod so that it is scheduled against the current devices"
        )

    def _grant(self, claim: PreparedClaim, some: Iterable[Assignment]) -> Grant:
        inventory = self._cache.snapshot.inventory
        return grant_for([*some], devices_by_name(inventory, claim.mode), inventory)

    async def _make_ready(self, claim: PreparedClaim, *, running: bool = False) -> PreparedClaim:
        """For a claim that has its lease. With ``running`` pods, nothing is programmed."""
        try:
            await self._hand_over(claim, running)
            loaded = await all_of(self._loaded(claim, each, running) for each in claim.assignments)
            claim = evolve(claim, assignments=tuple(loaded), boot=this_boot())
            for each in claim.assignments:
                self.cdi_devices(claim, each)
            await self._store.put(claim)
        finally:
            if claim.uid not in self._store.by_uid:
                self._node.observe(Unprepared(uid=claim.uid, orderly=not running))
        self._spec.sync(self.claims)
        if self._spec.problem:
            raise AllocationError(self._spec.problem)
        devices = dict.fromkeys(each.device for each in claim.assignments)
        log.info("prepared the claim %s: %s", claim, ", ".join(devices))
        return claim

    async def _hand_over(self, claim: PreparedClaim, running: bool) -> None:
        leases = [x for x in self._node.tenancy.leases if x.claim_uid == claim.uid]
        own = [lease for lease in leases if not (lease.watching or lease.superseded)]
        broken = {each.device for each in claim.assignments if each.repair}
        repairs = [lease for lease in own if lease.name and lease.name.device_id in broken]
        others = [lease for lease in own if lease not in repairs]
        try:
            await self._node.hand_over(others, sorted(claim.pods), as_it_is=running)
            await self._node.hand_over(repairs, as_it_is=True)
        except OperationError as error:
            raise AllocationError(str(error)) from None

    async def _loaded(
        self, claim: PreparedClaim, assignment: Assignment, running: bool
    ) -> Assignment:
        if assignment.admin or assignment.repair:
            return assignment
        (device,) = self._grant(claim, [evolve(assignment, function_id=None)]).devices
        card = self._cache.snapshot.inventory[device.card]
        # Its pods may be running, and the store may have another image under that name by now.
        if self._store.by_uid.get(claim.uid) == claim and claim.boot == this_boot():
            hidden = assignment.function and (card.whole or any(p.opaque for p in card.ports))
            loaded = loaded_function(device, card)
            if hidden or (loaded and loaded == assignment.function_id):
                return assignment

        def is_own(lease: Lease) -> bool:
            """Whoever has admin access to one of its devices has accepted what its holder does."""
            named = lease.name is not None and lease.name.device_id in claim.exclusive
            return named and (lease.claim_uid == claim.uid or lease.watching)

        async def never() -> None:
            raise AllocationError(f"{device.id} lacks its function, and a running pod has it")

        # A claim can outlive its pod, and keeps its UID for the next.
        is_new = not running and claim.uid not in self._store.by_uid
        prepare = partial(
            self._node.prepare,
            device.ports,
            assignment.function,
            claim.as_tenant(has_begun=running, is_new=is_new),
            is_own=is_own,
            confirm=never if running else None,
        )
        function_id = await load_function(self._node, device, assignment.function, prepare)
        return evolve(assignment, function_id=function_id)


def _asked(claim: PreparedClaim) -> list[Assignment]:
    return [evolve(each, function_id=None, repair=False) for each in claim.assignments]
