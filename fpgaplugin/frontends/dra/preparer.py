"""Prepares and unprepares claims. Either may be asked twice, or again after our restart.

A claim is recorded only once it is ready, and before the kubelet is told, so a kill at any point
leaves either nothing, or a record from which the same answer comes again.
"""

import asyncio
import logging
from collections import deque
from collections.abc import Collection, Iterable, Sequence
from functools import partial
from weakref import WeakValueDictionary

from attrs import evolve

from fpgaplugin.allocation.cdi import CdiSpecs
from fpgaplugin.allocation.grant import AllocationError, Grant, make_grant
from fpgaplugin.allocation.holds import Holds
from fpgaplugin.bitstreams import Confirm, disturbed_ports
from fpgaplugin.cache import Card, Device, DeviceCache, Port, Reason
from fpgaplugin.cache.naming import CLAIMED, claimed_name
from fpgaplugin.cache.offer import ports_by_name
from fpgaplugin.frontends.dra.attributes import loaded_function
from fpgaplugin.frontends.dra.claims import CLAIM, Assignment, assignments
from fpgaplugin.frontends.dra.functions import Functions
from fpgaplugin.frontends.dra.prepared import (
    PreparedClaim,
    PreparedClaims,
    devices_in_use,
    this_boot,
)
from fpgaplugin.frontends.dra.specs import ClaimSpec, devices_by_name, grant_for
from fpgaplugin.kube.answers import reading
from fpgaplugin.kube.api import ApiClient, ApiError
from fpgaplugin.tasks import all_of
from fpgaplugin.text import quoted

log = logging.getLogger(__name__)


class Preparer:
    def __init__(
        self,
        *,
        node: str,
        api: ApiClient,
        cache: DeviceCache,
        holds: Holds,
        cdi: CdiSpecs,
        spec: ClaimSpec,
        store: PreparedClaims,
        functions: Functions,
    ) -> None:
        self._node = node
        self._api = api
        self._cache = cache
        self._holds = holds
        self._cdi = cdi
        self._spec = spec
        self._store = store
        self._functions = functions
        self._preparing: dict[str, PreparedClaim] = {}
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
                return await self._make_ready(known, partial(self._confirm, known))
            # A device plugin's pods, from before a change of API, are known only to the kubelet.
            await self._holds.refresh()
            make_grant(self._cache, [self._on_offer(each.device) for each in claim.assignments])
            return await self._make_ready(claim, partial(self._confirm, claim))

    async def recover(self, namespace: str, name: str) -> None:
        """Record a claim again that the kubelet says is prepared."""
        claim = await self._read(namespace, name)
        async with self._locks.setdefault(claim.uid, asyncio.Lock()):
            if claim.uid not in (*self._store.by_uid, *self._just_unprepared):
                await self._make_ready(claim, _never)

    async def unprepare(self, uid: str) -> None:
        async with self._locks.setdefault(uid, asyncio.Lock()):
            self._just_unprepared.append(uid)
            if claim := await self._store.remove(uid):
                log.info("unprepared the claim %s", claim)

    def cdi_devices(self, claim: PreparedClaim, assignment: Assignment) -> list[str]:
        """The CDI devices that have the nodes of one of a claim's devices."""
        return self._cdi.names_for(self._grant(claim, [assignment]))

    async def _read(self, namespace: str, name: str) -> PreparedClaim:
        found = await self._api.get(CLAIM, name, namespace)
        with reading(CLAIM):
            uid, ours = found["metadata"]["uid"], assignments(found, self._node)
        if not ours:
            raise AllocationError(f"it has no device of {CLAIMED}")
        return PreparedClaim(
            uid=uid,
            namespace=namespace,
            name=name,
            mode=self._cache.policy.mode,
            assignments=tuple(ours),
            boot=this_boot(),
        )

    def _on_offer(self, name: str) -> Device:
        for device in self._cache.snapshot.offer.devices():
            if claimed_name(device.key) == name:
                return device
        raise AllocationError(
            f"{quoted(name)} is not offered, most likely because the card was removed or the mode "
            "changed; recreate the pod so that it is scheduled against the current devices"
        )

    def _grant(self, claim: PreparedClaim, some: Iterable[Assignment]) -> Grant:
        inventory = self._cache.snapshot.inventory
        return grant_for([*some], devices_by_name(inventory, claim.mode), inventory)

    async def _make_ready(self, claim: PreparedClaim, confirm: Confirm) -> PreparedClaim:
        self._require_free(claim)
        self._preparing[claim.uid] = claim
        try:
            loaded = await all_of(self._loaded(claim, each, confirm) for each in claim.assignments)
            claim = evolve(claim, assignments=tuple(loaded), boot=this_boot())
            grant = self._grant(claim, claim.assignments)
            self._cdi.names_for(grant)
            await self._store.put(claim)
        finally:
            del self._preparing[claim.uid]
        self._spec.sync(self.claims, self._cache.snapshot.inventory)
        if self._spec.problem:
            raise AllocationError(self._spec.problem)
        named = tuple(evolve(device, id=claimed_name(device.key)) for device in grant.devices)
        self._holds.granted(CLAIMED, Grant(named))
        log.info("prepared the claim %s: %s", claim, ", ".join(device.id for device in named))
        return claim

    async def _loaded(
        self, claim: PreparedClaim, assignment: Assignment, confirm: Confirm
    ) -> Assignment:
        if assignment.admin:
            return assignment
        (device,) = self._grant(claim, [evolve(assignment, function_id=None)]).devices
        loaded = loaded_function(device, self._cache.snapshot.inventory[device.card])
        # Its pods may be running, and the store may have another image under that name by now.
        if assignment.function_id and (assignment.function_id, claim.boot) == (loaded, this_boot()):
            return assignment
        function_id = await self._functions.load(
            device, assignment.function, claim.namespace, confirm
        )
        return evolve(assignment, function_id=function_id)

    async def _confirm(self, claim: PreparedClaim, card: Card, ports: Sequence[Port]) -> None:
        """Raise unless programming these ports would disturb nobody else."""
        await self._holds.refresh()
        snapshot = self._cache.snapshot
        keys = disturbed_ports(snapshot.inventory, card, ports)
        # A claim that outlasts a reboot is prepared again without being on offer.
        for device in snapshot.offer.devices():
            cordoned = device.fault and device.fault.reason is Reason.CORDONED
            if cordoned and any(port.key in device.ports for port in ports):
                raise AllocationError(f"{card.id} is not programmed while it is {device.fault}")
        own, named = set(claim.exclusive), ports_by_name(snapshot.inventory)
        starting = {a.device for other in self._preparing.values() for a in other.assignments}
        for name in sorted((devices_in_use(self.claims) | starting) - own):
            if not keys.isdisjoint(named.get(name, ())):
                raise AllocationError(
                    f"{card.id} was left as it is, since another claim has {name}, on the same card"
                )
        if objection := self._holds.objection_to_programming(
            keys, lambda entry: entry.hold.resource == CLAIMED and entry.hold.device_id in own
        ):
            raise AllocationError(f"cannot program {card.id}: {objection}")

    def _require_free(self, claim: PreparedClaim) -> None:
        """The scheduler hands a force-deleted pod's device on while that pod still runs."""
        named = ports_by_name(self._cache.snapshot.inventory)
        for rival in (*self.claims, *self._preparing.values()):
            if rival.uid != claim.uid:
                taken = {port for name in rival.exclusive for port in named.get(name, ())}
                for name in claim.exclusive:
                    if not taken.isdisjoint(named.get(name, ())):
                        raise AllocationError(
                            f"{name} is still in use by another claim; "
                            "this pod starts once that claim's pods have ended"
                        )


async def _never(card: Card, ports: Sequence[Port]) -> None:
    raise AllocationError(f"{ports[0].name} lacks its function, and a running pod has it")


def _asked(claim: PreparedClaim) -> list[Assignment]:
    return [evolve(assignment, function_id=None) for assignment in claim.assignments]
